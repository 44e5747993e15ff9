package events_test

import (
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"

	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestEachEventIsLoggedWithItsObject(t *testing.T) {
	log, logged := logtest.NewNullLogger()
	sink := record.NewFakeRecorder(1)
	recorder, v := events.To(sink, log), kubetest.Volume("db", "n", "db")
	want := func(event string, level logrus.Level, fields logrus.Fields) {
		t.Helper()
		if got, line := <-sink.Events, logged.LastEntry(); got != event || line.Level != level || !maps.Equal(line.Data, fields) {
			t.Errorf("raised %q, and logged %v at level %v", got, line.Data, line.Level)
		}
	}

	recorder.Warn(kubetest.Claim(v), events.HelperSlow, "slow")
	want("Warning HelperSlow slow", logrus.WarnLevel, logrus.Fields{"reason": "HelperSlow", "kind": "PersistentVolumeClaim", "namespace": "ns", "name": "db"})
	recorder.Tell(v.Ref(), events.Moved, "100% done")
	want("Normal Moved 100% done", logrus.InfoLevel, logrus.Fields{"reason": "Moved", "kind": "PersistentVolume", "name": "pvc-db"})
}

func TestRepeatedMessageDoesNotHideALaterOne(t *testing.T) {
	// client-go allows an object a burst of 25 events.
	const repeats = 40
	client, created := kubetest.Client(), make(chan string, repeats+1)
	client.PrependReactor("*", "events", func(action clienttesting.Action) (bool, runtime.Object, error) {
		event := &corev1.Event{}
		if create, ok := action.(clienttesting.CreateAction); ok {
			event = create.GetObject().(*corev1.Event)
			created <- event.Message
		}
		return true, event, nil
	})
	recorder, claim := events.Start(t.Context(), client, "test", kubetest.Log()), kubetest.Volume("db", "n", "db").Claim.Ref()
	for range repeats {
		recorder.Warn(claim, events.ProvisioningFailed, "the node is not ready")
	}
	recorder.Warn(claim, events.ProvisioningFailed, "the disk is full")

	for _, want := range []string{"the node is not ready", "the disk is full"} {
		select {
		case got := <-created:
			if got != want {
				t.Fatalf("got the event %q, want %q", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("the event %q was not sent", want)
		}
	}
}

func TestNoEventThatTellsOfALossIsCombined(t *testing.T) {
	// client-go combines an object's events from the tenth message with one reason.
	const count = 15
	synctest.Test(t, func(t *testing.T) {
		client := kubetest.Client()
		recorder, claim := events.Start(t.Context(), client, "test", kubetest.Log()), kubetest.Volume("db", "n", "db").Claim.Ref()
		created := map[string]int{}
		client.PrependReactor("*", "events", func(action clienttesting.Action) (bool, runtime.Object, error) {
			event := &corev1.Event{}
			if create, ok := action.(clienttesting.CreateAction); ok {
				event = create.GetObject().(*corev1.Event)
				created[event.Reason]++
			}
			return true, event, nil
		})
		for i := range count {
			recorder.Warn(claim, events.FailedOver, fmt.Sprint(i, " seconds are lost"))
			recorder.Warn(claim, events.StandbyStale, fmt.Sprint("it is ", i, " seconds old"))
			synctest.Wait()
		}
		if created[events.FailedOver] != count || created[events.StandbyStale] == count {
			t.Errorf("created %v", created)
		}
	})
}
