//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/node/freezer"
	"local-path-provisioner/internal/node/standby"
)

// resident is the helper that keeps a machine's standbys, with the node's real agent in it. It has no pod, and takes no jobs.
// It starts when a controller first needs it, outlives that controller, and ends with its machine.
type resident struct {
	machine *machine

	// mu is there because the controller's goroutines call it.
	mu sync.Mutex
	// unreachable says that the controller cannot reach the machine.
	unreachable bool
	// running is nil while there is no helper. peer stays until the controller could learn of its end.
	running    *residentProcess
	peer       wire.Peer
	starts     int
	holdsDrain bool
}

type residentProcess struct {
	*standby.Agent
	sockets      *sockets
	stopWatchdog context.CancelFunc
}

var errUnreachable = errors.New("the resident helper cannot be reached")

// reach starts the helper if none runs.
func (r *resident) reach() (*residentProcess, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unreachable {
		return nil, errUnreachable
	}
	if r.running != nil {
		return r.running, nil
	}
	if err := r.start(); err != nil {
		r.machine.t.Errorf("the resident helper on %s cannot start: %v", r.machine.name, err)
		return nil, err
	}
	return r.running, nil
}

// start needs the lock.
func (r *resident) start() error {
	m := r.machine
	identity, err := wire.NewIdentity()
	if err != nil {
		return err
	}
	r.starts++
	p := &residentProcess{sockets: &sockets{network: m.network, node: m.name, ip: fmt.Sprintf("2001:db8:%s::%x", m.name[1:], r.starts), syncs: true}}
	node := standby.Node{
		Identity: identity, Network: p.sockets, Proc: m.root + "/proc", Log: r,
		Freezer: freezer.Node{Cgroups: m.root + cgroupsDir, Run: m.root + wire.RunDir, Helper: "resident"},
		CheckBase: func(base string) error {
			_, err := os.Stat(base)
			return err
		},
	}
	for _, point := range m.mountPoints {
		node.Bases = append(node.Bases, m.root+point.data.base)
	}
	if err := os.MkdirAll(node.Freezer.Run, 0o755); err != nil {
		return err
	}
	if p.Agent, err = standby.Start(node); err != nil {
		return err
	}
	var watching context.Context
	watching, p.stopWatchdog = context.WithCancel(context.Background())
	m.background.Go(func() {
		if err := node.Freezer.Watch(watching, func([]string, error) {}); err != nil {
			m.t.Errorf("the watchdog on %s: %v", m.name, err)
		}
	})
	r.running, r.peer = p, wire.Peer{Address: net.JoinHostPort(p.sockets.ip, strconv.Itoa(wire.TransferPort)), Key: identity.Key}
	return nil
}

// Write takes the agent's log. A line tells of a change, so the world wakes up and looks at the disks.
func (r *resident) Write(line []byte) (int, error) {
	m := r.machine
	m.detail("%s: %s", m.name, strings.ReplaceAll(strings.TrimSpace(string(line)), m.root, ""))
	m.network.synced.Store(true)
	kube.Offer(m.api.written, struct{}{})
	return len(line), nil
}

func (r *resident) setUnreachable(unreachable bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unreachable = unreachable
}

func (r *resident) process() *residentProcess {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running
}

func (r *resident) holds() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holdsDrain
}

// kill reports whether a helper ran. A goroutine discards its journal as it ends, which a killed process cannot, so that is put back.
func (r *resident) kill() bool {
	p, m := r.process(), r.machine
	if p == nil {
		return false
	}
	journals := map[string][]byte{}
	for _, file := range m.journalFiles() {
		if content, err := os.ReadFile(file); err == nil {
			journals[file] = content
		}
	}
	p.sockets.kill()
	p.Stop()
	p.Wait()
	p.stopWatchdog()
	for file, content := range journals {
		m.check(unlessMissing(os.WriteFile(file, content, 0o600)))
	}
	if len(journals) > 0 {
		m.count("a sync was cut short in its journal")
	}
	m.network.synced.Store(true)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running, r.holdsDrain = nil, false
	return true
}

func (m *machine) journalFiles() (files []string) {
	for _, point := range m.mountPoints {
		found, err := filepath.Glob(filepath.Join(m.root, point.data.base, wire.MetadataDir, "*", "*"+besideStandby+"journal.*"))
		m.check(err)
		files = append(files, found...)
	}
	return files
}

// scanAfterSyncs looks at the disks that resident helpers may have changed.
func (w *world) scanAfterSyncs() {
	if w.network.synced.Swap(false) {
		for _, m := range w.machines {
			m.scan()
			m.syncStandbys()
		}
	}
}

// reroot stands for the helper's mounts of base paths under their own names.
func (m *machine) reroot(duties []wire.Duty) []wire.Duty {
	duties = slices.Clone(duties)
	for i := range duties {
		duties[i].Members = slices.Clone(duties[i].Members)
		for j := range duties[i].Members {
			member := &duties[i].Members[j]
			m.shiftProof(&member.Proof, member.Path)
			member.Base, member.Path = m.root+member.Base, m.root+member.Path
		}
	}
	return duties
}

// syncers implements task.Syncers for one controller. No call waits, since the controller holds a mutex meanwhile.
type syncers struct {
	// alive ends with the controller.
	alive    context.Context
	machines []*machine
}

func (s syncers) on(node string) *resident {
	return s.machines[slices.IndexFunc(s.machines, func(m *machine) bool { return m.name == node })].resident
}

func (s syncers) reach(node string) (*residentProcess, error) {
	if s.alive.Err() != nil {
		return nil, errCutOff
	}
	return s.on(node).reach()
}

func (s syncers) Assign(_ context.Context, node string, duties wire.Duties) (wire.DutyReport, error) {
	p, err := s.reach(node)
	if err != nil {
		return wire.DutyReport{}, err
	}
	m := s.on(node).machine
	return p.Assign(wire.Duties{Sources: m.reroot(duties.Sources), Standbys: m.reroot(duties.Standbys)}), nil
}

func (s syncers) Peer(node string) wire.Peer {
	_, _ = s.reach(node) // If that fails, the controller still has the pod of the last helper.
	r := s.on(node)
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peer
}

func (s syncers) Reaches(_ context.Context, node string, addresses []string) (bool, error) {
	p, err := s.reach(node)
	if err != nil {
		return false, err
	}
	return p.Reaches(addresses), nil
}

func (s syncers) HoldDrain(_ context.Context, node string, hold bool) error {
	if s.alive.Err() != nil {
		return errCutOff
	}
	r := s.on(node)
	r.mu.Lock()
	defer r.mu.Unlock()
	if hold = hold && r.running != nil; hold != r.holdsDrain {
		r.holdsDrain = hold
		kube.Offer(r.machine.api.written, struct{}{})
	}
	return nil
}
