package helperpod

import (
	"context"
	"fmt"
	"testing"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

var onN = helper.Queue{Node: "n"}

func storeOf(t *testing.T, helpers ...*pods.Helper) *Store {
	t.Helper()
	store := NewStore(fake.NewSimpleClientset(), logrus.New(), "system", "example.test/local")
	for _, pod := range helpers {
		if err := store.Informer().GetStore().Add(pod); err != nil {
			t.Fatal(err)
		}
	}
	return store
}

func TestNextFreeSlotIsKeptForAPreferredPod(t *testing.T) {
	l := newLimiter(storeOf(t), 1)
	release := l.Take(onN, "first", plainCreate)
	done := l.Prefer(onN, "urgent", plainCreate)
	if l.Take(onN, "urgent", plainCreate) != nil {
		t.Fatal("a preferred pod went past the bound")
	}
	release()
	if l.Take(onN, "other", plainCreate) != nil {
		t.Fatal("another pod took the slot")
	}
	if l.Take(helper.Queue{Node: "elsewhere"}, "other", plainCreate) == nil {
		t.Error("another node'l slot was kept too")
	}
	if release = l.Take(onN, "urgent", plainCreate); release == nil {
		t.Fatal("the preferred pod did not get the slot")
	}
	done()
	release()
	if l.Take(onN, "other", plainCreate) == nil {
		t.Error("the slot is still kept")
	}
}

func TestPreferredPodsDoNotHoldEachOtherUp(t *testing.T) {
	l := newLimiter(storeOf(t), 1)
	l.Prefer(onN, "one", plainCreate)
	l.Prefer(onN, "two", plainCreate)
	if l.Take(onN, "two", plainCreate) == nil {
		t.Error("neither gets the free slot")
	}
}

func TestACreateAlwaysHasASlot(t *testing.T) {
	survey := &pods.Helper{Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n"}}, Metadata: podspec.Metadata{Action: task.Survey, Steps: []podspec.Step{{Name: "survey"}}}}
	l := newLimiter(storeOf(t, survey), 6)
	for i := range 5 {
		if l.Take(onN, fmt.Sprint("long-", i), longRunning) == nil {
			t.Fatalf("only %d long helpers got a slot", i)
		}
	}
	if l.Take(onN, "first", plainCreate) == nil {
		t.Error("four teardowns, a clone and a survey left no slot for a create")
	}
	if l.Take(onN, "second", plainCreate) != nil {
		t.Error("a second create went past the bound")
	}
}

func TestLongWorkLeavesTheLastSlot(t *testing.T) {
	l := newLimiter(storeOf(t), 2)
	l.Prefer(onN, "second", longRunning)
	l.Prefer(onN, "first", longRunning)
	if l.Take(onN, "first", longRunning) == nil || l.Take(onN, "second", longRunning) != nil || l.Take(onN, "create", plainCreate) == nil {
		t.Error("want one slot for long work, and one for a create")
	}
}

func TestWorkOnADirectoryWithNoRecordGetsTheNextSlot(t *testing.T) {
	v := volume.Volume{PV: "pvc-db", Base: "/base", Path: "/base/pvc-db"}
	fresh := task.ForCreate(v, volume.Owner{})
	again := fresh
	again.Touched = true
	for name, c := range map[string]struct {
		task      task.Task
		overtaken bool
	}{
		"first try": {task: fresh, overtaken: true},
		"later try": {task: again},
		"rollback":  {task: task.On(task.Rollback, v, wire.Rollback)},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := kube.NewNodes(fake.NewSimpleClientset(), logrus.New())
			if err := nodes.Informer.GetStore().Add(&corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: "n"},
				Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
			}); err != nil {
				t.Fatal(err)
			}
			client := NewClient(storeOf(t), nodes, podspec.Install{}, nil, events.Recorder{}, 1)
			release := client.limiter.Take(onN, "holder", plainCreate)
			waiting, resume := make(chan struct{}), make(chan struct{})
			// The attempt asks this when it has found no slot, and is held there while another tries.
			guard := &task.Guard{Wanted: func() error {
				close(waiting)
				<-resume
				return context.Canceled
			}}
			go func() { _ = client.Begin(c.task, guard).awaitLimit(t.Context(), "ours", onN) }()
			defer close(resume)
			<-waiting
			release()
			if overtaken := client.limiter.Take(onN, "other", plainCreate) != nil; overtaken != c.overtaken {
				t.Errorf("another pod got the slot: %v", overtaken)
			}
		})
	}
}
