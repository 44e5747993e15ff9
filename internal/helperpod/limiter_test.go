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
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

func storeOf(t *testing.T, helpers ...*Helper) *Store {
	t.Helper()
	store := NewStore(fake.NewSimpleClientset(), logrus.New(), "system", "example.test/local")
	for _, helper := range helpers {
		if err := store.Informer().GetStore().Add(helper); err != nil {
			t.Fatal(err)
		}
	}
	return store
}

func TestNextFreeSlotIsKeptForAPreferredPod(t *testing.T) {
	l := newLimiter(storeOf(t), 1)
	release := l.Take("n", "first", plainCreate)
	done := l.Prefer("n", "urgent", plainCreate)
	if l.Take("n", "urgent", plainCreate) != nil {
		t.Fatal("a preferred pod went past the bound")
	}
	release()
	if l.Take("n", "other", plainCreate) != nil {
		t.Fatal("another pod took the slot")
	}
	if l.Take("elsewhere", "other", plainCreate) == nil {
		t.Error("another node'l slot was kept too")
	}
	if release = l.Take("n", "urgent", plainCreate); release == nil {
		t.Fatal("the preferred pod did not get the slot")
	}
	done()
	release()
	if l.Take("n", "other", plainCreate) == nil {
		t.Error("the slot is still kept")
	}
}

func TestPreferredPodsDoNotHoldEachOtherUp(t *testing.T) {
	l := newLimiter(storeOf(t), 1)
	l.Prefer("n", "one", plainCreate)
	l.Prefer("n", "two", plainCreate)
	if l.Take("n", "two", plainCreate) == nil {
		t.Error("neither gets the free slot")
	}
}

func TestACreateAlwaysHasASlot(t *testing.T) {
	survey := &Helper{Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n"}}, Metadata: Metadata{Action: task.Survey, Steps: []Step{{Name: "survey"}}}}
	l := newLimiter(storeOf(t, survey), 6)
	for i := range 5 {
		if l.Take("n", fmt.Sprint("long-", i), longRunning) == nil {
			t.Fatalf("only %d long helpers got a slot", i)
		}
	}
	if l.Take("n", "first", plainCreate) == nil {
		t.Error("four teardowns, a clone and a survey left no slot for a create")
	}
	if l.Take("n", "second", plainCreate) != nil {
		t.Error("a second create went past the bound")
	}
}

func TestLongWorkLeavesTheLastSlot(t *testing.T) {
	l := newLimiter(storeOf(t), 2)
	l.Prefer("n", "second", longRunning)
	l.Prefer("n", "first", longRunning)
	if l.Take("n", "first", longRunning) == nil || l.Take("n", "second", longRunning) != nil || l.Take("n", "create", plainCreate) == nil {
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
			client := NewClient(storeOf(t), nodes, Install{}, nil, events.Recorder{}, 1)
			release := client.limiter.Take("n", "holder", plainCreate)
			waiting, resume := make(chan struct{}), make(chan struct{})
			// The attempt asks this when it has found no slot, and is held there while another tries.
			guard := &task.Guard{Wanted: func() error {
				close(waiting)
				<-resume
				return context.Canceled
			}}
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "ours"}, Spec: corev1.PodSpec{NodeName: "n"}}
			go func() { _ = client.Begin(nil, c.task, guard).awaitLimit(t.Context(), pod, "n") }()
			defer close(resume)
			<-waiting
			release()
			if overtaken := client.limiter.Take("n", "other", plainCreate) != nil; overtaken != c.overtaken {
				t.Errorf("another pod got the slot: %v", overtaken)
			}
		})
	}
}
