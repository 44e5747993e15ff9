//go:build linux

// Package standby keeps a copy of a group of volumes on another node, as they were at one recent instant. It runs in resident helpers.
//
// The standby's helper connects to the source's, which then makes one sync after another. Until the standby has been whole once, a sync
// writes to it directly. From then on a sync goes to a journal, and is applied only once the whole group's is on the disk.
// So after a power cut on either side, Settle finds either the last instant or the one before.
package standby

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/freezer"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	// mostHandshakes bounds the memory that strangers can take.
	mostHandshakes = 32
	// reachWithin lets one lost packet be sent again.
	reachWithin = 1500 * time.Millisecond
)

// Node is what a helper has of its node.
type Node struct {
	Identity wire.Identity
	Network  wire.Network
	// Bases are mounted under their own names. CheckBase fails unless one still is what the node has at that path.
	Bases     []string
	CheckBase func(base string) error
	// Proc is the node's /proc.
	Proc    string
	Freezer freezer.Node
	Log     io.Writer
}

func (n *Node) say(group, format string, args ...any) {
	_, _ = fmt.Fprintf(n.Log, "standby of %s: %s\n", group, fmt.Sprintf(format, args...))
}

func (n *Node) place(m wire.SyncMember) (volumedir.Place, error) {
	if err := n.CheckBase(m.Base); err != nil {
		return volumedir.Place{}, err
	}
	place, err := volumedir.At(m.Base, m.Path)
	return place.For(volumedir.Owner{PV: m.Proof.PV, Epoch: m.Proof.Epoch}), err
}

// sweep removes the stages that a killed helper has left, whose volumes may be gone. What stays, the verifier tidies.
func (n *Node) sweep(base string) {
	if n.CheckBase(base) == nil {
		_ = aside.Sweep(base)
	}
}

// Agent carries out a node's duties.
type Agent struct {
	node     *Node
	listener net.Listener
	working  sync.WaitGroup

	mu       sync.Mutex
	sources  map[string]*source
	standbys map[string]*standby
	stopped  bool
}

// Start returns an agent that has no duties yet.
func Start(node Node) (*Agent, error) {
	listener, err := node.Network.Listen(fmt.Sprint(":", wire.TransferPort))
	if err != nil {
		return nil, err
	}
	a := &Agent{node: &node, listener: listener, sources: map[string]*source{}, standbys: map[string]*standby{}}
	a.working.Go(a.accept)
	for _, base := range node.Bases {
		a.working.Go(func() { node.sweep(base) })
	}
	return a, nil
}

// Stop calls every duty off. Wait returns once they have ended, which a disk that hangs can put off for ever.
func (a *Agent) Stop() {
	_ = a.listener.Close() // Nothing is written to it.
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	keepOnly(a.sources, nil)
	keepOnly(a.standbys, nil)
}

// Wait follows Stop.
func (a *Agent) Wait() { a.working.Wait() }

// Assign takes the place of the earlier duties. It waits for no disk.
func (a *Agent) Assign(duties wire.Duties) wire.DutyReport {
	a.mu.Lock()
	defer a.mu.Unlock()
	report := wire.DutyReport{Sources: map[string]wire.SourceStatus{}, Standbys: map[string]wire.StandbyStatus{}}
	if a.stopped {
		return report
	}
	keepOnly(a.sources, duties.Sources)
	keepOnly(a.standbys, duties.Standbys)
	for _, duty := range duties.Sources {
		if a.sources[duty.Group] == nil {
			a.sources[duty.Group] = newSource(a.node, duty)
			a.working.Go(a.sources[duty.Group].run)
		}
		a.sources[duty.Group].update(duty)
		report.Sources[duty.Group] = a.sources[duty.Group].report()
	}
	for _, duty := range duties.Standbys {
		if a.standbys[duty.Group] == nil {
			a.standbys[duty.Group] = newStandby(a.node, duty)
			a.working.Go(a.standbys[duty.Group].run)
		}
		a.standbys[duty.Group].update(duty)
		report.Standbys[duty.Group] = a.standbys[duty.Group].report()
	}
	return report
}

// keepOnly calls off the workers whose duty is not among these, or has come to have other directories.
func keepOnly[W interface {
	continues(wire.Duty) bool
	callOff()
}](workers map[string]W, duties []wire.Duty) {
	for group, w := range workers {
		if !slices.ContainsFunc(duties, w.continues) {
			w.callOff()
			delete(workers, group)
		}
	}
}

func (a *Agent) accept() {
	handshakes := make(chan struct{}, mostHandshakes)
	for {
		raw, err := a.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(time.Second) // Descriptors have run out.
			continue
		}
		handshakes <- struct{}{}
		a.working.Go(func() {
			defer func() { <-handshakes }()
			a.admit(raw)
		})
	}
}

// admit hands a standby's connection to the source whose peer that is.
func (a *Agent) admit(raw net.Conn) {
	var key string
	l := link{raw: raw, Conn: tls.Server(raw, a.node.Identity.TLS(func(offered string) bool {
		key = offered
		return a.sourceWhere(func(duty wire.Duty) bool { return duty.Peer.Key == key }) != nil
	}))}
	var s *source
	err := transfer.Greet(l, func(net.Conn) error {
		var h hello
		if err := l.receive(&h); err != nil {
			return err
		}
		s = a.sourceWhere(func(duty wire.Duty) bool { return duty.Peer.Key == key && duty.Group == h.Group })
		var answer welcome
		if s == nil {
			answer.Refusal = "the volume's node has not been told of this standby"
		} else {
			answer.Refusal = s.whyNot(h)
		}
		if err := l.send(answer); err != nil || answer.Refusal == "" {
			return err
		}
		return errors.New(answer.Refusal)
	})
	if err == nil {
		s.take(l)
	}
}

func (a *Agent) sourceWhere(wanted func(wire.Duty) bool) *source {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.sources {
		if wanted(s.current()) {
			return s
		}
	}
	return nil
}

// Reaches reports whether a machine answers at any of the addresses, if only to say that nothing listens there.
func (a *Agent) Reaches(addresses []string) bool {
	answers := make(chan bool, len(addresses))
	for _, address := range addresses {
		go func() {
			conn, err := a.node.Network.Dial(address)
			if err == nil {
				_ = conn.Close() // Nothing has been written.
			}
			answers <- err == nil || errors.Is(err, unix.ECONNREFUSED)
		}()
	}
	ctx, cancel := context.WithTimeout(context.Background(), reachWithin)
	defer cancel()
	for range addresses {
		select {
		case answered := <-answers:
			if answered {
				return true
			}
		case <-ctx.Done():
			return false
		}
	}
	return false
}
