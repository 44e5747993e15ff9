// Package slots bounds the helper pods on each node. They usually run at system-node-critical,
// and the kubelet evicts workloads to admit such a pod on a full node.
package slots

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/reconcile"
	"local-path-provisioner/internal/task"
)

// Slots counts pods, not operations, so that the bound also holds for helpers that an earlier controller started.
type Slots struct {
	// Freed tells, by node name, when Take is worth another try.
	Freed reconcile.Signals

	helpers cluster.Helpers
	perNode int

	mu sync.Mutex
	// starting names, by node, the pods that the cache may not show yet.
	starting map[string]sets.Set[string]
	// preferred names, by node, the pods for which the next free slots are kept.
	preferred map[string]sets.Set[string]
}

// New returns slots for perNode helpers on each node.
func New(helpers cluster.Helpers, perNode int) *Slots {
	s := &Slots{helpers: helpers, perNode: perNode, starting: map[string]sets.Set[string]{}, preferred: map[string]sets.Set[string]{}}
	helpers.OnChange(func(change cluster.Change[*corev1.Pod]) {
		if change.Gone || podspec.Terminal(change.Object) {
			s.Freed.Notify(change.Object.Spec.NodeName)
		}
	})
	return s
}

// Take holds a slot for a pod until release, which is due once the cache shows the pod or it was not created.
// It returns nil if none is free. A pod that is to be replaced by this one does not count.
func (s *Slots) Take(node, pod string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken, surveys := s.starting[node].Clone(), 0
	if !s.preferred[node].Has(pod) {
		taken = taken.Union(s.preferred[node])
	}
	for _, helper := range s.helpers.PodsOn(node) {
		if podspec.Terminal(helper) || helper.Name == pod {
			continue
		}
		taken.Insert(helper.Name)
		if helper.Labels[podspec.LabelAction] == string(task.Survey) {
			surveys++
		}
	}
	// A survey never takes the last slot from real work.
	if len(taken) >= max(s.perNode, surveys+1) {
		return nil
	}
	return s.enter(s.starting, node, pod)
}

// Prefer keeps the node's next free slot for the pod, until done.
func (s *Slots) Prefer(node, pod string) (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.enter(s.preferred, node, pod)
}

// enter needs the lock, and leave takes it.
func (s *Slots) enter(byNode map[string]sets.Set[string], node, pod string) (leave func()) {
	if byNode[node] == nil {
		byNode[node] = sets.New[string]()
	}
	byNode[node].Insert(pod)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if byNode[node].Delete(pod); len(byNode[node]) == 0 {
			delete(byNode, node)
		}
		s.Freed.Notify(node)
	}
}
