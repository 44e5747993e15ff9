//go:build linux

package standby

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/transfer"
)

// A source that cannot be reached is tried again after firstRedial, doubling up to longestRedial.
const (
	firstRedial   = 250 * time.Millisecond
	longestRedial = 4 * time.Second
)

// standby keeps one group's standbys connected to their source.
type standby struct {
	*worker
	// asOf is the instant of the oldest member, or zero unless all are whole. It needs the lock.
	asOf time.Time
	// checkedAt is when the members last had their outlines. It is run's own.
	checkedAt time.Time
}

func newStandby(node *Node, duty wire.Duty) *standby { return &standby{worker: newWorker(node, duty)} }

func (s *standby) report() wire.StandbyStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asOf.IsZero() {
		return wire.StandbyStatus{Problem: s.problem}
	}
	return wire.StandbyStatus{Whole: true, Age: max(0, time.Since(s.asOf)), Problem: s.problem}
}

func (s *standby) holds(instant time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asOf = instant
}

func (s *standby) run() {
	for redial := firstRedial; s.ctx.Err() == nil; redial = min(2*redial, longestRedial) {
		r := &receiving{standby: s}
		begun := time.Now()
		err := r.look()
		looked := time.Since(begun)
		if err == nil {
			err = s.connect(r)
		}
		s.note(err)
		if r.firstTook > 0 {
			redial = firstRedial
		}
		if errors.Is(err, transfer.ErrBroken) {
			s.await(redial)
		} else {
			s.await(restAfter(cmp.Or(r.firstTook, looked)))
		}
	}
}

// connect serves the source until something fails.
func (s *standby) connect(r *receiving) error {
	duty := s.current()
	if duty.Peer.Address == "" {
		return broken(errors.New("the volume's node has no helper"))
	}
	raw, err := s.node.Network.Dial(duty.Peer.Address)
	if err != nil {
		return broken(fmt.Errorf("%w; if the volume's node is up, allow TCP port %d between helper pods", err, wire.TransferPort))
	}
	r.link = link{raw: raw, Conn: tls.Client(raw, s.node.Identity.TLS(func(key string) bool { return key == duty.Peer.Key }))}
	s.use(r.link)
	defer r.link.hangUp()
	if err := transfer.Greet(r.link, func(net.Conn) error { return greet(r.link, duty) }); err != nil {
		return err
	}
	s.connected()
	return r.serve()
}

func greet(l link, duty wire.Duty) error {
	if err := l.send(helloFor(duty)); err != nil {
		return err
	}
	var answer welcome
	if err := l.receive(&answer); err != nil || answer.Refusal == "" {
		return err
	}
	return broken(fmt.Errorf("%.700s", answer.Refusal))
}
