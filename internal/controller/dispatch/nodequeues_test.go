package dispatch

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"local-path-provisioner/internal/kube/events"
)

// wakeLog is a backlog with one place, which is taken, and with operations queued behind it.
type wakeLog struct {
	*backlog
	t     *testing.T
	wakes chan string
	made  map[string]time.Time
	leave func()
}

// newQueue queues keys in the order given. Their objects were made in the order of the alphabet.
func newQueue(t *testing.T, keys ...string) *wakeLog {
	t.Helper()
	q := &wakeLog{t: t, wakes: make(chan string, 100), made: map[string]time.Time{}}
	q.backlog = newBacklog(func(key string) { q.wakes <- key }, 0, events.Recorder{})
	for i, key := range slices.Sorted(slices.Values(keys)) {
		q.made[key] = time.Now().Add(time.Duration(i)*time.Second - time.Hour)
	}
	q.take("running")
	for _, key := range keys {
		time.Sleep(time.Millisecond)
		q.wantQueued(key)
	}
	return q
}

func (q *wakeLog) ticket(key string) ticket {
	return ticket{key: key, route: route{queue: "n", limit: 1}, made: q.made[key]}
}

func (q *wakeLog) take(key string) {
	q.t.Helper()
	var ok bool
	if q.leave, ok = q.enter(q.ticket(key)); !ok {
		q.t.Fatalf("%s was turned away", key)
	}
}

func (q *wakeLog) wantQueued(key string) {
	q.t.Helper()
	if q.offer(q.ticket(key)) {
		q.t.Fatalf("%s jumped the queue", key)
	}
}

func (q *wakeLog) wantWoken(want ...string) {
	q.t.Helper()
	synctest.Wait()
	var got []string
	for len(q.wakes) > 0 {
		got = append(got, <-q.wakes)
	}
	if !slices.Equal(got, want) {
		q.t.Fatalf("woken: %q, want %q", got, want)
	}
}

// A restarted controller sees objects in the order of the API server's list.
func TestOldestObjectGoesFirstWheneverItWasSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, "c", "a", "b")
		for _, next := range []string{"a", "b", "c"} {
			q.leave()
			q.wantWoken(next)
			q.take(next)
		}
		if q.leave(); len(q.queues.byName) != 0 {
			t.Error("the empty queue is kept")
		}
	})
}

func TestNobodyOvertakesAnOperationThatWasWoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, "a", "b")
		q.leave()
		q.wantQueued("b")
		q.wantQueued("newcomer")
		q.take("a")
	})
}

func TestNextIsWokenIfOneDoesNotCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, "a", "b", "c", "d")
		q.drop("c")
		q.wantWoken("c")
		q.leave()
		q.wantWoken("a")
		time.Sleep(wakeTimeout)
		q.wantWoken("b")
		q.drop("b")
		q.wantWoken("d", "b")
		q.take("d")
	})
}

// Otherwise a few old claims whose setup runs into its timeout would keep a queue for ever.
func TestFailedOperationGoesToTheBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, "a", "b", "c")
		q.leave()
		q.take("a")
		q.fail("a", errors.New("no"))
		q.leave()
		q.take("b")
		time.Sleep(time.Minute)
		q.wantWoken("a", "b", "a")
		q.wantQueued("a")
		q.leave()
		q.wantWoken("c")
	})
}
