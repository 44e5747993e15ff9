package dispatch

import (
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"local-path-provisioner/internal/reconcile"
)

// libraryEventAllowance is safely below the 25 events that client-go lets the library raise on one object in a row.
const libraryEventAllowance = 10

// afterGivingUp is how often an operation is still tried once its retries are used up, as the library's resync would.
const afterGivingUp = controller.DefaultResyncPeriod

// backlog holds the unfinished operations of one kind, by their objects' keys.
//
// The library's workers are first come, first served. So that a slow or dead node cannot take them all,
// each node has a lane of limited width, and what does not fit waits here without a worker.
//
// The backoff is kept here too, since the library forgets its own whenever an operation is turned away.
type backlog struct {
	wake func(key string)
	// retries, unless 0, is how many times in a row a failure is tried again on the usual schedule.
	retries int

	mu      sync.Mutex
	entries map[string]*entry
	lanes   map[string]*lane
}

type entry struct {
	since     time.Time
	failures  int
	lastError string
	notBefore time.Time
	// causes are the nodes and PVs whose change may end the failure.
	causes []string
}

type lane struct {
	busy   int
	parked map[string]time.Time
}

// route is an operation's lane, and how many may be in it.
type route struct {
	lane  string
	width int
}

func newBacklog(wake func(string), retries int) *backlog {
	return &backlog{wake: wake, retries: retries, entries: map[string]*entry{}, lanes: map[string]*lane{}}
}

// offer notes the operation, and reports whether it may be tried now. It parks it if its lane is full.
func (b *backlog) offer(key string, r route) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.fits(key, r)
}

func (b *backlog) fits(key string, r route) bool {
	if b.entries[key] == nil {
		b.entries[key] = &entry{since: time.Now()}
	}
	if time.Now().Before(b.entries[key].notBefore) {
		return false
	}
	l := b.lanes[r.lane]
	if l == nil || l.busy < r.width {
		return true
	}
	l.parked[key] = b.entries[key].since
	return false
}

// enter is offer that also takes a place in the lane.
func (b *backlog) enter(key string, r route) (leave func(), ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.fits(key, r) {
		return nil, false
	}
	if b.lanes[r.lane] == nil {
		b.lanes[r.lane] = &lane{parked: map[string]time.Time{}}
	}
	b.lanes[r.lane].busy++
	return func() { b.leave(r.lane) }, true
}

// leave wakes all that are parked, oldest first: one alone might no longer want its turn, and the lane would stand still.
func (b *backlog) leave(name string) {
	b.mu.Lock()
	l := b.lanes[name]
	parked := l.parked
	l.parked = map[string]time.Time{}
	if l.busy--; l.busy == 0 {
		delete(b.lanes, name)
	}
	b.mu.Unlock()
	for _, key := range slices.SortedFunc(maps.Keys(parked), func(x, y string) int { return parked[x].Compare(parked[y]) }) {
		b.wake(key)
	}
}

// fail notes a failure and times the next try. It reports whether the error is news that the library's event may
// no longer bring, and whether the retries are used up.
func (b *backlog) fail(key string, err error, causes ...string) (news, exhausted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[key]
	if e == nil {
		return false, false
	}
	news = e.failures >= libraryEventAllowance && e.lastError != err.Error()
	delay := reconcile.Delay(e.failures)
	if exhausted = b.retries > 0 && e.failures >= b.retries; exhausted {
		delay = afterGivingUp
	}
	e.failures, e.lastError, e.causes, e.notBefore = e.failures+1, err.Error(), causes, time.Now().Add(delay)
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

func (b *backlog) drop(key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.entries, key)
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

func (b *backlog) parked() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	count := 0
	for _, l := range b.lanes {
		count += len(l.parked)
	}
	return count
}

// oldest also drops the entries that a worker made just as their objects went.
func (b *backlog) oldest(unfinished func(key string) bool) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.entries, func(key string, _ *entry) bool { return !unfinished(key) })
	var oldest time.Duration
	for _, e := range b.entries {
		oldest = max(oldest, time.Since(e.since))
	}
	return oldest
}
