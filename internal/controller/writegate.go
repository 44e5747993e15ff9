package controller

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// trustedFor is how long after a renewal the leader may write. The rest of the lease is for the write to arrive.
const trustedFor = leaseDuration - 2*time.Second

var errLeaseLapsed = errors.New("this replica's lease has lapsed, so another may have done the work")

// writeGate stops a leader that was frozen past its lease from acting on what it knew before. client-go would let it
// work on until its renewals have failed for a while, or for good if the lease happens to be free again.
type writeGate struct {
	// held is the lease while this replica leads, and else nil.
	held atomic.Pointer[timedLease]
}

// wrap refuses the writes of a leader whose lease has lapsed.
func (g *writeGate) wrap(next http.RoundTripper) http.RoundTripper {
	return promhttp.RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
		if lease := g.held.Load(); lease != nil && request.Method != http.MethodGet {
			if lease.lapsed() {
				return nil, errLeaseLapsed
			}
			lease.used.Store(true)
		}
		return next.RoundTrip(request)
	})
}

// timedLease is a lease that knows when it was last written.
type timedLease struct {
	resourcelock.Interface
	// resign ends the leadership, so that the next one starts from fresh caches.
	resign  context.CancelFunc
	written atomic.Pointer[time.Time]
	// used says that the leader has sent a write since the last renewal.
	used atomic.Bool
}

func (l *timedLease) Create(ctx context.Context, r resourcelock.LeaderElectionRecord) error {
	return l.noteWrite(time.Now(), l.Interface.Create(ctx, r))
}

// Update passes over most renewals of an idle leader. A busy one makes them all, so that it has the most time in hand when
// the API server is slow.
func (l *timedLease) Update(ctx context.Context, r resourcelock.LeaderElectionRecord) error {
	if at := l.written.Load(); at != nil && !l.used.Swap(false) && time.Since(*at) < idleRenewal && !l.lapsed() {
		return nil
	}
	return l.noteWrite(time.Now(), l.Interface.Update(ctx, r))
}

func (l *timedLease) noteWrite(sent time.Time, err error) error {
	if !l.lapsed() && err == nil {
		l.written.Store(&sent)
	}
	return err
}

// lapsed resigns if it reports true. It also reads the wall clock, since the monotonic one stops while a machine is suspended.
func (l *timedLease) lapsed() bool {
	at := l.written.Load()
	if at == nil || max(time.Since(*at), time.Since(at.Round(0))) < trustedFor {
		return false
	}
	l.resign()
	return true
}
