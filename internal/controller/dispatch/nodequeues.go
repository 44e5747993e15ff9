package dispatch

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// wakeTimeout is how long an operation that was woken counts against its queue's limit without coming. The library may drop one silently.
const wakeTimeout = time.Second

// nodeQueues keep a slow or dead node from taking all of the library's workers, which are first come, first served.
// Each node has a limit for each kind of work. Operations past the limit wait here, without a worker.
type nodeQueues struct {
	// wake is called with the lock held, so it may only queue the key.
	wake func(key string)

	mu     sync.Mutex
	byName map[string]*nodeQueue
}

// route names an operation's queue, and says how many of its operations may be at work.
type route struct {
	queue string
	limit int
}

// rank sorts a queue. since comes from the cluster, so that the order outlasts a restart, but has whole seconds only.
type rank struct{ since, seen time.Time }

func (r rank) compare(other rank) int {
	return cmp.Or(r.since.Compare(other.since), r.seen.Compare(other.seen))
}

// nodeQueue has nothing waiting unless it is at its limit.
type nodeQueue struct {
	route
	busy int
	// woken count against the limit until their timers end, so that nobody overtakes them on the way back.
	woken   map[string]*time.Timer
	waiting map[string]rank
}

func (q *nodeQueue) full() bool { return q.busy+len(q.woken) >= q.limit }

func (q *nodeQueue) arrive(key string) bool {
	timer, woken := q.woken[key]
	if woken {
		timer.Stop()
		delete(q.woken, key)
	}
	return woken
}

func newNodeQueues(wake func(string)) *nodeQueues {
	return &nodeQueues{wake: wake, byName: map[string]*nodeQueue{}}
}

// offer reports whether the operation may start now, and queues it if not.
func (qs *nodeQueues) offer(key string, r route, at rank) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return qs.fits(key, r, at)
}

func (qs *nodeQueues) fits(key string, r route, at rank) bool {
	q := qs.byName[r.queue]
	if q == nil || !q.full() || q.woken[key] != nil {
		return true
	}
	q.waiting[key] = at
	return false
}

// enter is offer that also counts the operation as being at work.
func (qs *nodeQueues) enter(key string, r route, at rank) (leave func(), ok bool) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if !qs.fits(key, r, at) {
		return nil, false
	}
	q := qs.byName[r.queue]
	if q == nil {
		q = &nodeQueue{route: r, woken: map[string]*time.Timer{}, waiting: map[string]rank{}}
		qs.byName[r.queue] = q
	}
	q.arrive(key)
	q.busy++
	return func() {
		qs.mu.Lock()
		defer qs.mu.Unlock()
		q.busy--
		qs.advance(q)
	}, true
}

// advance wakes the first operations that wait, up to the limit, and forgets a queue that is empty.
func (qs *nodeQueues) advance(q *nodeQueue) {
	for !q.full() && len(q.waiting) > 0 {
		key := slices.MinFunc(slices.Collect(maps.Keys(q.waiting)), func(a, b string) int { return q.waiting[a].compare(q.waiting[b]) })
		delete(q.waiting, key)
		q.woken[key] = time.AfterFunc(wakeTimeout, func() {
			qs.mu.Lock()
			defer qs.mu.Unlock()
			if q.arrive(key) {
				qs.advance(q)
			}
		})
		qs.wake(key)
	}
	if q.busy+len(q.woken) == 0 {
		delete(qs.byName, q.queue)
	}
}

// withdraw takes an operation out of its queue. It wakes the key once more, since a later object may have it by now.
func (qs *nodeQueues) withdraw(key string) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for _, q := range qs.byName {
		if _, waiting := q.waiting[key]; waiting || q.arrive(key) {
			delete(q.waiting, key)
			qs.advance(q)
			qs.wake(key)
		}
	}
}

func (qs *nodeQueues) waiting() int {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	count := 0
	for _, q := range qs.byName {
		count += len(q.waiting)
	}
	return count
}
