//go:build linux

package standby

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/transfer"
)

const (
	// A connection begins with both nodes reading all of the group. One that fails on a disk is followed by a rest, so that this
	// takes only a small part of their time.
	restFactor   = 10
	shortestRest = 2 * time.Second
	longestRest  = 10 * time.Minute
)

func restAfter(wasted time.Duration) time.Duration {
	return min(max(restFactor*wasted, shortestRest), longestRest)
}

// worker is what the two sides of a duty have in common.
type worker struct {
	node  *Node
	group string
	ctx   context.Context
	stop  context.CancelFunc
	// changed gets a value when the duty has news that should not wait.
	changed chan struct{}

	mu   sync.Mutex
	duty wire.Duty
	// link is the connection in use, if any.
	link    link
	problem wire.SyncProblem
}

func newWorker(node *Node, duty wire.Duty) *worker {
	ctx, stop := context.WithCancel(context.Background())
	return &worker{node: node, group: duty.Group, ctx: ctx, stop: stop, changed: make(chan struct{}, 1), duty: duty}
}

func (w *worker) current() wire.Duty {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.duty
}

// continues reports whether a duty is about the same directories, at the same epochs.
func (w *worker) continues(duty wire.Duty) bool {
	return duty.Group == w.group && slices.EqualFunc(duty.Members, w.current().Members, func(a, b wire.SyncMember) bool {
		return a.Base == b.Base && a.Path == b.Path && a.Proof.PV == b.Proof.PV && a.Proof.Epoch == b.Proof.Epoch
	})
}

func (w *worker) update(duty wire.Duty) {
	w.mu.Lock()
	defer w.mu.Unlock()
	was := w.duty
	if duty.Peer == (wire.Peer{}) {
		duty.Peer = was.Peer
	}
	w.duty = duty
	if duty.Peer != was.Peer {
		w.link.hangUp()
	}
	if duty.Peer != was.Peer || duty.Interval != was.Interval || duty.LastSync != was.LastSync {
		w.wake()
	}
}

func (w *worker) wake() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *worker) callOff() {
	w.stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.link.hangUp()
}

// use makes a connection the one in use, and ends the one before.
func (w *worker) use(l link) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.link.hangUp()
	if w.link = l; w.ctx.Err() != nil {
		l.hangUp()
	}
}

// await returns after a time, or once there is news.
func (w *worker) await(period time.Duration) {
	timer := time.NewTimer(period)
	defer timer.Stop()
	select {
	case <-w.ctx.Done():
	case <-w.changed:
	case <-timer.C:
	}
}

// note records how the latest sync has ended.
func (w *worker) note(err error) {
	var problem wire.SyncProblem
	if err != nil {
		refusal, _ := errors.AsType[wire.RefusalError](err)
		problem = wire.SyncProblem{Message: wire.LastLines(err.Error()), Refusal: refusal.Kind, Link: errors.Is(err, transfer.ErrBroken)}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if problem == w.problem || w.ctx.Err() != nil {
		return
	}
	if err == nil {
		w.node.say(w.group, "the syncs work again")
	} else if !problem.Link || !w.problem.Link {
		w.node.say(w.group, "%s", problem.Message)
	}
	w.problem = problem
}

// connected forgets that there was no connection, since a first sync can take hours. Any other problem stands until a sync has succeeded.
func (w *worker) connected() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.problem.Link {
		w.problem = wire.SyncProblem{}
	}
}
