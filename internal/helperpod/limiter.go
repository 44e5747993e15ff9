package helperpod

import (
	"maps"
	"strings"
	"sync"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// helperKind sorts helpers by how long they can run.
type helperKind int

const (
	// plainCreate makes a volume that is no clone, and has a timeout.
	plainCreate helperKind = iota
	// longRunning is all other work that changes a disk. It may take hours.
	longRunning
	// readOnly only looks. It is never queued, and never keeps all other work off a node.
	readOnly
)

// kindOf returns the kind of an action on a volume.
func kindOf(action task.Action, v volume.Volume) helperKind {
	switch {
	case v.Path == "" || action.Serves():
		return readOnly
	case action == task.Create && !v.IsClone():
		return plainCreate
	}
	return longRunning
}

// byLane holds, for each lane, some helpers' names and kinds. The lane of a pod is its node's name. That of a job is
// followed by its base path, so that one slow disk holds up no other.
type byLane map[string]map[string]helperKind

// limiter bounds the helper pods on each node. Some run at system-node-critical, and the kubelet evicts
// workloads to admit such a pod on a full node. It counts pods, not operations, so that the bound also holds for helpers that an earlier controller started.
type limiter struct {
	// Freed tells, by lane, when Take is worth another try.
	Freed signals

	store   *Store
	perNode int

	mu sync.Mutex
	// starting are the pods that the cache may not show yet, and preferred those that start next.
	starting, preferred byLane
}

// newLimiter allows perNode helpers on each node.
func newLimiter(store *Store, perNode int) *limiter {
	l := &limiter{store: store, perNode: perNode, starting: byLane{}, preferred: byLane{}}
	store.Watch(func(op task.Operation, forgotten bool) {
		if forgotten || !op.Occupying {
			l.Freed.Notify(op.Node)
			l.Freed.Notify(op.Node + op.Volume.Root())
		}
	})
	return l
}

// Take counts a pod against its node's limit until release. Call that once the cache shows the pod, or it was not created.
// It returns nil if the node is at its limit. A pod that is to be replaced by this one does not count.
func (l *limiter) Take(lane, pod string, kind helperKind) (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := map[string]helperKind{}
	maps.Copy(taken, l.starting[lane])
	if _, preferred := l.preferred[lane][pod]; !preferred {
		maps.Copy(taken, l.preferred[lane])
	}
	node, _, _ := strings.Cut(lane, "/")
	for _, helper := range l.store.helpers(task.Filter{Node: node}) {
		if helper.lane() == lane && helper.Name != pod && !Terminal(helper.Pod) && helper.unfinished == nil {
			taken[helper.Name] = kindOf(helper.Action, helper.Volume)
		}
	}
	if !l.fits(kind, taken) {
		return nil
	}
	return l.enter(l.starting, lane, pod, kind)
}

// fits always allows one create, unless the limit is 1.
func (l *limiter) fits(kind helperKind, taken map[string]helperKind) bool {
	count := map[helperKind]int{}
	for _, other := range taken {
		count[other]++
	}
	free := len(taken) < l.perNode || count[readOnly] == len(taken)
	if kind == plainCreate {
		return free || l.perNode > 1 && count[plainCreate] == 0
	}
	return free && count[longRunning] < max(1, l.perNode-1)
}

// Prefer puts the pod ahead of others on its node, until done.
func (l *limiter) Prefer(lane, pod string, kind helperKind) (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.enter(l.preferred, lane, pod, kind)
}

// enter needs the lock, and leave takes it.
func (l *limiter) enter(pods byLane, lane, pod string, kind helperKind) (leave func()) {
	if pods[lane] == nil {
		pods[lane] = map[string]helperKind{}
	}
	pods[lane][pod] = kind
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if delete(pods[lane], pod); len(pods[lane]) == 0 {
			delete(pods, lane)
		}
		l.Freed.Notify(lane)
	}
}

func (h *Helper) lane() string {
	if h.job != nil {
		return h.Spec.NodeName + h.Volume.Root()
	}
	return h.Spec.NodeName
}
