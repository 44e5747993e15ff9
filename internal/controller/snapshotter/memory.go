package snapshotter

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// This file has what only this controller knows. Without it, the next one tries again sooner, and says a few things twice.

const (
	// remindEvery keeps a warning visible, since events expire after an hour.
	remindEvery = 30 * time.Minute
	// A try that has failed is made again after firstRetry, and then after twice as long each time, up to longestRetry.
	firstRetry   = 2 * time.Second
	longestRetry = 10 * time.Minute
)

// memory is by the UID of a VolumeSnapshot or a content. Its zero value is ready for use.
type memory struct {
	mu      sync.Mutex
	objects map[types.UID]*remembered
}

type remembered struct {
	// told is the last event's message, and shown the last error that was written to the status.
	told   string
	toldAt time.Time
	shown  *string

	failures int
	retryAt  time.Time

	// removed says that a helper has removed a content's data.
	removed bool
}

func (m *memory) with(uid types.UID, use func(*remembered)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.objects == nil {
		m.objects = map[types.UID]*remembered{}
	}
	if m.objects[uid] == nil {
		m.objects[uid] = &remembered{}
	}
	use(m.objects[uid])
}

func (m *memory) forget(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects, uid)
}

// noteTold reports whether a message is worth an event.
func (m *memory) noteTold(uid types.UID, message string) (news bool) {
	m.with(uid, func(r *remembered) {
		if news = r.told != message || time.Since(r.toldAt) >= remindEvery; news {
			r.told, r.toldAt = message, time.Now()
		}
	})
	return news
}

func (m *memory) hasShown(uid types.UID, failure string) (shown bool) {
	m.with(uid, func(r *remembered) { shown = r.shown != nil && *r.shown == failure })
	return shown
}

func (m *memory) noteShown(uid types.UID, failure string) {
	m.with(uid, func(r *remembered) { r.shown = &failure })
}

func (m *memory) noteRemoved(uid types.UID) {
	m.with(uid, func(r *remembered) { r.removed = true })
}

// hasRemoved is needed since Kubernetes' controller may change a content meanwhile, and a second helper would report the snapshot as missing.
func (m *memory) hasRemoved(uid types.UID) (removed bool) {
	m.with(uid, func(r *remembered) { removed = r.removed })
	return removed
}

// noteFailure returns the time until the next try.
func (m *memory) noteFailure(uid types.UID) (wait time.Duration) {
	m.with(uid, func(r *remembered) {
		wait = min(firstRetry<<min(r.failures, 10), longestRetry)
		r.failures, r.retryAt = r.failures+1, time.Now().Add(wait)
	})
	return wait
}

// untilRetry is needed since each failure changes the object's status, which queues it at once.
func (m *memory) untilRetry(uid types.UID) (wait time.Duration) {
	m.with(uid, func(r *remembered) { wait = time.Until(r.retryAt) })
	return wait
}

// volumeLocks lets one helper at a time take snapshots of a PV. Its zero value is ready for use.
type volumeLocks struct {
	mu   sync.Mutex
	busy sets.Set[string]
	// restUntil holds, by PV, when its pods may be paused again.
	restUntil map[string]time.Time
}

// tryLock takes all of the PVs, or says how long to wait.
func (l *volumeLocks) tryLock(pvs []string) (wait time.Duration, resting bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, pv := range pvs {
		wait = max(wait, time.Until(l.restUntil[pv]))
	}
	switch {
	case wait > 0:
		return wait, true
	case l.busy.HasAny(pvs...):
		return time.Second, false
	}
	l.busy = l.busy.Union(sets.New(pvs...))
	return 0, false
}

func (l *volumeLocks) unlock(pvs []string, rest time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.busy.Delete(pvs...)
	if l.restUntil == nil {
		l.restUntil = map[string]time.Time{}
	}
	for _, pv := range pvs {
		l.restUntil[pv] = time.Now().Add(rest)
	}
	maps.DeleteFunc(l.restUntil, func(_ string, until time.Time) bool { return time.Until(until) <= 0 })
}
