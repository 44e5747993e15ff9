package dispatch

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// turnLasts is how long a place is kept for an operation that was woken for it. The library may drop one without a word.
const turnLasts = time.Second

// lanes keep a slow or dead node from taking all of the library's workers, which are first come, first served.
// Each node has lanes of limited width. What does not fit waits here without a worker, and gets its turn by rank.
type lanes struct {
	// wake is called with the lock held, so it may only queue the key.
	wake func(key string)

	mu     sync.Mutex
	byName map[string]*lane
}

// route is an operation's lane, and how many may be in it.
type route struct {
	lane  string
	width int
}

// rank orders the operations of a lane. due comes from the cluster, so that the order outlasts a restart,
// but has whole seconds only.
type rank struct{ due, seen time.Time }

func (r rank) compare(other rank) int {
	return cmp.Or(r.due.Compare(other.due), r.seen.Compare(other.seen))
}

// lane has nothing parked unless it is full.
type lane struct {
	route
	busy int
	// called have a place kept for them until their timers end, so that nobody overtakes them on the way back.
	called map[string]*time.Timer
	parked map[string]rank
}

func (l *lane) full() bool { return l.busy+len(l.called) >= l.width }

func (l *lane) uncall(key string) bool {
	timer, called := l.called[key]
	if called {
		timer.Stop()
		delete(l.called, key)
	}
	return called
}

func newLanes(wake func(string)) *lanes { return &lanes{wake: wake, byName: map[string]*lane{}} }

// offer reports whether the operation has a place now, and parks it if not.
func (ls *lanes) offer(key string, r route, at rank) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.fits(key, r, at)
}

func (ls *lanes) fits(key string, r route, at rank) bool {
	l := ls.byName[r.lane]
	if l == nil || !l.full() || l.called[key] != nil {
		return true
	}
	l.parked[key] = at
	return false
}

// enter is offer that also takes the place.
func (ls *lanes) enter(key string, r route, at rank) (leave func(), ok bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if !ls.fits(key, r, at) {
		return nil, false
	}
	l := ls.byName[r.lane]
	if l == nil {
		l = &lane{route: r, called: map[string]*time.Timer{}, parked: map[string]rank{}}
		ls.byName[r.lane] = l
	}
	l.uncall(key)
	l.busy++
	return func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		l.busy--
		ls.advance(l)
	}, true
}

// advance gives a lane's free places to the first that are parked, and forgets a lane that is empty.
func (ls *lanes) advance(l *lane) {
	for !l.full() && len(l.parked) > 0 {
		key := slices.MinFunc(slices.Collect(maps.Keys(l.parked)), func(a, b string) int { return l.parked[a].compare(l.parked[b]) })
		delete(l.parked, key)
		l.called[key] = time.AfterFunc(turnLasts, func() {
			ls.mu.Lock()
			defer ls.mu.Unlock()
			if l.uncall(key) {
				ls.advance(l)
			}
		})
		ls.wake(key)
	}
	if l.busy+len(l.called) == 0 {
		delete(ls.byName, l.lane)
	}
}

// withdraw gives up an operation's turn. It wakes the key once more, since a later object may have it by now.
func (ls *lanes) withdraw(key string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.byName {
		if _, parked := l.parked[key]; parked || l.uncall(key) {
			delete(l.parked, key)
			ls.advance(l)
			ls.wake(key)
		}
	}
}

func (ls *lanes) parked() int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	count := 0
	for _, l := range ls.byName {
		count += len(l.parked)
	}
	return count
}
