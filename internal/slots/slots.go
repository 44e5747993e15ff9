// Package slots bounds the helper pods on each node. They usually run at system-node-critical,
// and the kubelet evicts workloads to admit such a pod on a full node.
package slots

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/reconcile"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// Kind sorts helpers by how long they can hold a slot.
type Kind int

const (
	// Create makes a volume that is no clone, and has a timeout.
	Create Kind = iota
	// Long is all other work that changes a disk. It may take hours.
	Long
	// Reading only looks. It does not wait for a slot, and never keeps the last one from other work.
	Reading
)

// KindOf returns the kind of an action on a volume.
func KindOf(action task.Action, v record.Volume) Kind {
	switch {
	case v.Path == "":
		return Reading
	case action == task.Create && !v.IsClone():
		return Create
	}
	return Long
}

// byNode holds, for each node, some pods' names and kinds.
type byNode map[string]map[string]Kind

// Slots counts pods, not operations, so that the bound also holds for helpers that an earlier controller started.
type Slots struct {
	// Freed tells, by node name, when Take is worth another try.
	Freed reconcile.Signals

	helpers cluster.Helpers
	perNode int

	mu sync.Mutex
	// starting are the pods that the cache may not show yet, and preferred those for which the next free slots are kept.
	starting, preferred byNode
}

// New returns slots for perNode helpers on each node.
func New(helpers cluster.Helpers, perNode int) *Slots {
	s := &Slots{helpers: helpers, perNode: perNode, starting: byNode{}, preferred: byNode{}}
	helpers.OnChange(func(change cluster.Change[*corev1.Pod]) {
		if change.Gone || podspec.Terminal(change.Object) {
			s.Freed.Notify(change.Object.Spec.NodeName)
		}
	})
	return s
}

// Take holds a slot for a pod until release, which is due once the cache shows the pod or it was not created.
// It returns nil if none is free. A pod that is to be replaced by this one does not count.
func (s *Slots) Take(node, pod string, kind Kind) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := map[string]Kind{}
	maps.Copy(taken, s.starting[node])
	if _, preferred := s.preferred[node][pod]; !preferred {
		maps.Copy(taken, s.preferred[node])
	}
	for _, helper := range s.helpers.UnfinishedOn(node) {
		if helper.Pod.Name != pod {
			taken[helper.Pod.Name] = KindOf(helper.Action, helper.Volume)
		}
	}
	if !s.fits(kind, taken) {
		return nil
	}
	return s.enter(s.starting, node, pod, kind)
}

// fits keeps one of a node's slots for creates, if it has more than one.
func (s *Slots) fits(kind Kind, taken map[string]Kind) bool {
	count := map[Kind]int{}
	for _, other := range taken {
		count[other]++
	}
	free := len(taken) < s.perNode || count[Reading] == len(taken)
	if kind == Create {
		return free || s.perNode > 1 && count[Create] == 0
	}
	return free && count[Long] < max(1, s.perNode-1)
}

// Prefer keeps the node's next free slot for the pod, until done.
func (s *Slots) Prefer(node, pod string, kind Kind) (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.enter(s.preferred, node, pod, kind)
}

// enter needs the lock, and leave takes it.
func (s *Slots) enter(pods byNode, node, pod string, kind Kind) (leave func()) {
	if pods[node] == nil {
		pods[node] = map[string]Kind{}
	}
	pods[node][pod] = kind
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(pods[node], pod); len(pods[node]) == 0 {
			delete(pods, node)
		}
		s.Freed.Notify(node)
	}
}
