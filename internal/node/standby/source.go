//go:build linux

package standby

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/transfer"
)

const (
	// pausedAtMost is the inverse of the share of its time for which a workload is paused.
	pausedAtMost = 50
	// withoutStageFor is how long a group whose stage has come to fill its disk goes without one.
	withoutStageFor = 6 * time.Hour
)

// source decides when the volumes of one group are synced.
type source struct {
	*worker
	// arrived has the standby's latest connection, until run takes it.
	arrived chan link

	// These need the lock.
	status    wire.SourceStatus
	restUntil time.Time

	// These are run's own. They outlast a connection, so that a new one brings no more pauses.
	mayPauseAt, mayStageAt time.Time
}

func newSource(node *Node, duty wire.Duty) *source {
	s := &source{worker: newWorker(node, duty), arrived: make(chan link, 1)}
	s.problem = wire.SyncProblem{Message: "the standby's helper has not connected", Link: true}
	return s
}

func (s *source) report() wire.SourceStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.status
	status.Problem = s.problem
	return status
}

func (s *source) edit(change func(*wire.SourceStatus)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.status)
}

// bandwidth is 0 while a last sync is asked for, since the workload is down meanwhile.
func (s *source) bandwidth() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.duty.LastSync != "" && s.duty.LastSync != s.status.LastSync {
		return 0
	}
	return s.duty.Bandwidth
}

// whyNot returns the reason to refuse a standby's connection, or "".
func (s *source) whyNot(h hello) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case h.Format != format:
		return "the two nodes have different builds of the image"
	case !slices.Equal(h.Members, helloFor(s.duty).Members):
		return "the two nodes have not been told of the same volumes"
	case time.Now().Before(s.restUntil):
		return "the volume's node rests after a failure: " + s.problem.Message
	}
	return ""
}

// take has a connection take the place of the one in use.
func (s *source) take(l link) {
	s.use(l)
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.arrived:
	default:
	}
	s.arrived <- s.link
	s.wake()
}

func (s *source) run() {
	for {
		var l link
		select {
		case <-s.ctx.Done():
			return
		case l = <-s.arrived:
		}
		l.Conn = &paced{Conn: l.Conn, bandwidth: s.bandwidth}
		sending := &sending{node: s.node, link: l}
		err := s.serve(sending)
		l.hangUp()
		s.edit(func(status *wire.SourceStatus) { status.CaughtUp = false })
		if sending.staged() && isFull(err) {
			s.mayStageAt = time.Now().Add(withoutStageFor)
			err = fmt.Errorf("the volume's disk is filling up, so the syncs give up what they keep there, and pause the workload for longer; free some space: %w", err)
		} else if !errors.Is(err, transfer.ErrBroken) {
			s.mu.Lock()
			s.restUntil = time.Now().Add(restAfter(sending.firstTook))
			s.mu.Unlock()
		}
		s.note(err)
		if err := sending.close(); err != nil {
			s.node.say(s.group, "what was put aside stays: %v", err)
		}
	}
}

var errReplaced = broken(errors.New("the standby's helper has connected anew"))

// serve makes syncs until something fails.
func (s *source) serve(sending *sending) error {
	if err := sending.open(s.current().Members, time.Now().After(s.mayStageAt)); err != nil {
		return err
	}
	s.connected()
	stopWatching := sending.watchSpace(s.wake)
	err := s.keepSyncing(sending)
	if short := stopWatching(); short != nil {
		return short
	}
	return err
}

func (s *source) keepSyncing(sending *sending) error {
	var begun, restUntil time.Time
	for {
		duty := s.current()
		due := slices.MaxFunc([]time.Time{begun.Add(duty.Interval), s.mayPauseAt, restUntil}, time.Time.Compare)
		last := duty.LastSync != "" && duty.LastSync != s.report().LastSync
		switch {
		case s.ctx.Err() != nil, len(s.arrived) > 0, sending.short.Load():
			return errReplaced
		case last:
			if err := s.syncLast(sending, duty); err != nil {
				return err
			}
		case time.Now().Before(due):
			s.await(time.Until(due))
		default:
			begun = time.Now()
			rest, err := s.sync(sending, duty)
			if err != nil {
				return err
			}
			restUntil = time.Now().Add(rest)
		}
	}
}

// sync returns how long to rest after one whose work was in vain.
func (s *source) sync(sending *sending, duty wire.Duty) (rest time.Duration, err error) {
	begun := time.Now()
	result, err := sending.sync(s.ctx, duty)
	if result.Frozen > 0 {
		s.mayPauseAt = begun.Add(pausedAtMost * result.Frozen)
	}
	if err != nil {
		return 0, err
	}
	s.edit(func(status *wire.SourceStatus) {
		status.CaughtUp, status.Sent, status.Paused = true, result.sent, result.Frozen
	})
	if result.Consistency == wire.Changed {
		s.note(errors.New("the volume could not be read at one instant: " + result.Cause))
		return restAfter(result.wasted), nil
	}
	s.note(nil)
	if result.sent > 0 {
		s.node.say(s.group, "sent %d bytes in %s, with a pause of %s", result.sent, time.Since(begun).Round(time.Millisecond), result.Frozen.Round(time.Millisecond))
	}
	return 0, sending.checkSample(result.At)
}

// syncLast leaves the request open while a process has a volume mounted.
func (s *source) syncLast(sending *sending, duty wire.Duty) error {
	const lookEvery = 50 * time.Millisecond
	inUse := sending.checkUnused()
	s.note(inUse)
	if inUse != nil {
		s.await(lookEvery)
		return nil //nolint:nilerr // The connection stays, and the report has the cause.
	}
	sent, err := sending.syncLast(duty)
	if err != nil {
		return err
	}
	s.edit(func(status *wire.SourceStatus) {
		*status = wire.SourceStatus{CaughtUp: true, LastSync: duty.LastSync, Sent: sent}
	})
	return nil
}
