package dispatch

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/events"
)

// libraryEventAllowance is safely below the 25 events that client-go lets the library raise on one object in a row.
const libraryEventAllowance = 10

// afterGivingUp is how often an operation is still tried once its retries are used up, as the library's resync would.
const afterGivingUp = controller.DefaultResyncPeriod

// comesBackWithin is longer than the five minutes after which the scheduler tries any pod again.
const comesBackWithin = 6 * time.Minute

// backlog holds the unfinished operations of one kind, by their objects' keys.
//
// The backoff is kept here, since the library forgets its own whenever an operation is skipped.
type backlog struct {
	wake func(key string)
	// retries, unless 0, is how many times in a row a failure is tried again on the usual schedule.
	retries int
	queues  *nodeQueues
	events  events.Recorder

	mu      sync.Mutex
	entries map[string]*entry
}

type entry struct {
	since     time.Time
	failures  int
	failedAt  time.Time
	lastError string
	notBefore time.Time
	// causes are the nodes and PVs whose change may end the failure.
	causes []string
	// toldQueued says that its object has been told that it is queued.
	toldQueued bool
}

// ticket is an operation as it asks for a worker.
type ticket struct {
	key   string
	route route
	// made is when its object was created.
	made time.Time
	// object gets an event, once, that it is waiting for what is ahead, if that has taken quietFor.
	object   runtime.Object
	ahead    string
	quietFor time.Duration
}

func newBacklog(wake func(string), retries int, recorder events.Recorder) *backlog {
	return &backlog{wake: wake, retries: retries, queues: newNodeQueues(wake), events: recorder, entries: map[string]*entry{}}
}

// offer records the operation, and reports whether it may be tried now. It queues it if its node is at its limit.
func (b *backlog) offer(t ticket) bool {
	at, ready := b.add(t)
	if !ready {
		return false
	}
	ok := b.queues.offer(t.key, t.route, at)
	if !ok {
		b.tellQueued(t)
	}
	return ok
}

// enter is offer that also counts the operation against its node's limit.
func (b *backlog) enter(t ticket) (leave func(), ok bool) {
	at, ready := b.add(t)
	if !ready {
		return nil, false
	}
	if leave, ok = b.queues.enter(t.key, t.route, at); !ok {
		b.tellQueued(t)
	}
	return leave, ok
}

func (b *backlog) tellQueued(t ticket) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.entries[t.key]; e != nil && t.object != nil && !e.toldQueued && time.Since(e.since) >= t.quietFor {
		e.toldQueued = true
		b.events.Tell(t.object, events.Queued, "waiting for "+t.ahead)
	}
}

// add returns the operation's rank, and whether its backoff has ended. A failure sends it to the back of its queue.
func (b *backlog) add(t ticket) (at rank, ready bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[t.key]
	if e == nil {
		e = &entry{since: time.Now()}
		b.entries[t.key] = e
	}
	return rank{since: cmp.Or(e.failedAt, t.made), seen: e.since}, !time.Now().Before(e.notBefore)
}

// fail records a failure and times the next try. It reports whether the error is news that the library's event may
// no longer bring, and whether the retries are used up.
func (b *backlog) fail(key string, err error, causes ...string) (news, exhausted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[key]
	if e == nil {
		return false, false
	}
	news = e.failures >= libraryEventAllowance && e.lastError != err.Error()
	delay := loop.Delay(e.failures)
	if exhausted = b.retries > 0 && e.failures >= b.retries; exhausted {
		delay = afterGivingUp
	}
	e.failures, e.lastError, e.causes, e.notBefore = e.failures+1, err.Error(), causes, time.Now().Add(delay)
	e.failedAt = time.Now()
	time.AfterFunc(delay, func() { b.wake(key) })
	return news, exhausted
}

// hurry ends an operation's backoff, and wakes it.
func (b *backlog) hurry(key string) {
	b.mu.Lock()
	if e := b.entries[key]; e != nil {
		e.notBefore = time.Time{}
	}
	b.mu.Unlock()
	b.wake(key)
}

// setAside is drop for an operation that may come back. One that has failed keeps its age for a while, so that a claim
// which goes to and fro between us and the scheduler counts as stuck.
func (b *backlog) setAside(key string) {
	b.mu.Lock()
	if e := b.entries[key]; e != nil && time.Since(e.failedAt) > comesBackWithin {
		delete(b.entries, key)
	}
	b.mu.Unlock()
	b.queues.withdraw(key)
}

func (b *backlog) drop(key string) {
	b.mu.Lock()
	delete(b.entries, key)
	b.mu.Unlock()
	b.queues.withdraw(key)
}

// retry wakes the failed operations that have this cause, or all of them for "".
func (b *backlog) retry(cause string) {
	var keys []string
	b.mu.Lock()
	for key, e := range b.entries {
		if e.failures > 0 && (cause == "" || slices.Contains(e.causes, cause)) {
			keys = append(keys, key)
		}
	}
	b.mu.Unlock()
	for _, key := range keys {
		b.hurry(key)
	}
}

func (b *backlog) prune(unfinished func(key string) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.entries, func(key string, _ *entry) bool { return !unfinished(key) })
}

func (b *backlog) oldest() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	var oldest time.Duration
	for _, e := range b.entries {
		oldest = max(oldest, time.Since(e.since))
	}
	return oldest
}
