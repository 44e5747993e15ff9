package helperpod

import (
	"maps"
	"sync"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/helperpod/helper"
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

// byQueue holds, for each queue, some helpers' names and kinds.
type byQueue map[helper.Queue]map[string]helperKind

// limiter bounds the helper pods on each node. Some run at system-node-critical, and the kubelet evicts
// workloads to admit such a pod on a full node. It counts pods, not operations, so that the bound also holds for helpers that an earlier controller started.
type limiter struct {
	// Freed tells, by queue, when Take is worth another try.
	Freed helper.Signals[helper.Queue]

	store   *Store
	perNode int

	mu sync.Mutex
	// starting are the pods that the cache may not show yet, and preferred those that start next.
	starting, preferred byQueue
}

// newLimiter allows perNode helpers on each node.
func newLimiter(store *Store, perNode int) *limiter {
	l := &limiter{store: store, perNode: perNode, starting: byQueue{}, preferred: byQueue{}}
	store.Watch(func(op task.Operation, forgotten bool) {
		if forgotten || !op.Occupying {
			l.Freed.Notify(helper.Queue{Node: op.Node})
			l.Freed.Notify(helper.Queue{Node: op.Node, Base: op.Volume.Root()})
		}
	})
	return l
}

// Take counts a pod against its node's limit until release. Call that once the cache shows the pod, or it was not created.
// It returns nil if the node is at its limit. A pod that is to be replaced by this one does not count.
func (l *limiter) Take(queue helper.Queue, pod string, kind helperKind) (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := map[string]helperKind{}
	maps.Copy(taken, l.starting[queue])
	if _, preferred := l.preferred[queue][pod]; !preferred {
		maps.Copy(taken, l.preferred[queue])
	}
	for _, entry := range l.store.helpers(task.Filter{Node: queue.Node}) {
		if other := entry.Info(); other.Queue == queue && other.Name != pod && other.Occupying {
			taken[other.Name] = kindOf(other.Action, other.Volume)
		}
	}
	if !l.fits(kind, taken) {
		return nil
	}
	return l.enter(l.starting, queue, pod, kind)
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
func (l *limiter) Prefer(queue helper.Queue, pod string, kind helperKind) (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.enter(l.preferred, queue, pod, kind)
}

// enter needs the lock, and leave takes it.
func (l *limiter) enter(names byQueue, queue helper.Queue, pod string, kind helperKind) (leave func()) {
	if names[queue] == nil {
		names[queue] = map[string]helperKind{}
	}
	names[queue][pod] = kind
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(names[queue], pod)
		if len(names[queue]) == 0 {
			delete(names, queue)
		}
		l.Freed.Notify(queue)
	}
}
