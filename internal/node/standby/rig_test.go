//go:build linux

package standby

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	group    = "shop/db"
	patience = 2 * time.Minute
	mib      = 1 << 20
)

// network is loopback on any port. It counts what its connections carry, and can break one.
type network struct {
	address string
	// received counts bytes. The connection that takes it past breakAt, if that is set, is closed.
	received, breakAt atomic.Int64
	// onRead, if set, is called when bytes have come.
	onRead func()
}

func (n *network) Listen(string) (net.Listener, error) {
	listener, err := transfer.Listen("127.0.0.1:0")
	if err == nil {
		n.address = listener.Addr().String()
	}
	return listener, err
}

func (n *network) Dial(address string) (net.Conn, error) {
	conn, err := transfer.TCP.Dial(address)
	if err != nil {
		return nil, err
	}
	return counted{conn, n}, nil
}

type counted struct {
	net.Conn
	network *network
}

func (c counted) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n > 0 && c.network.onRead != nil {
		c.network.onRead()
	}
	if total, at := c.network.received.Add(int64(n)), c.network.breakAt.Load(); at > 0 && total > at {
		c.network.breakAt.Store(0)
		_ = c.Close()
		return 0, io.ErrClosedPipe
	}
	return n, err
}

// logbook keeps what a helper says.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// host is a node with one base, and its part in the syncs of one group.
type host struct {
	Node
	base    string
	network network
	log     logbook
	duty    wire.Duty
	agent   *Agent
}

func newHost(t *testing.T, base string) *host {
	t.Helper()
	h := &host{base: base, duty: wire.Duty{Group: group, Interval: 20 * time.Millisecond}}
	h.Node = Node{Network: &h.network, Bases: []string{base}, CheckBase: func(string) error { return nil }, Proc: t.TempDir(), Log: &h.log}
	tt.Must(t, os.Symlink("/proc/self", h.Proc+"/1"))
	t.Cleanup(func() {
		h.stop()
		if t.Failed() {
			t.Logf("the helper of %s said:\n%s", base, &h.log)
		}
	})
	return h
}

func (h *host) start(t *testing.T) {
	t.Helper()
	var err error
	h.Identity, err = wire.NewIdentity()
	tt.Must(t, err)
	h.agent, err = Start(h.Node)
	tt.Must(t, err)
}

func (h *host) stop() {
	if h.agent != nil {
		h.agent.Stop()
		h.agent.Wait()
		h.agent = nil
	}
}

func (h *host) peer() wire.Peer { return wire.Peer{Address: h.network.address, Key: h.Identity.Key} }

func (h *host) path(name string) string { return filepath.Join(h.base, name) }

func (h *host) place(t *testing.T, volume string) volumedir.Place {
	t.Helper()
	place, err := volumedir.At(h.base, h.path(volume))
	tt.Must(t, err)
	return place.For(volumedir.Owner{PV: "pv-" + volume})
}

func (h *host) metadata(t *testing.T, volume string) wire.Metadata {
	t.Helper()
	m, err := volumedir.Metadata(h.place(t, volume))
	tt.Must(t, err)
	return m
}

// add makes an empty copy of a volume, and a member of it.
func (h *host) add(t *testing.T, volume string, m wire.Metadata) {
	t.Helper()
	m.PV = "pv-" + volume
	tt.Add(t, h.base, volume+"/")
	tt.Must(t, volumedir.Adopt(h.place(t, volume), m))
	h.duty.Members = append(h.duty.Members, wire.SyncMember{Base: h.base, Path: h.path(volume), Proof: wire.Proof{PV: m.PV, Epoch: m.Epoch, HasMetadata: true}})
}

// describe returns the state of all members.
func (h *host) describe(t *testing.T) (state string) {
	t.Helper()
	for _, m := range h.duty.Members {
		state += describe(t, m.Path) + "\n"
	}
	return state
}

// rig is a group's two nodes.
type rig struct {
	t        *testing.T
	from, to *host
}

func newRig(t *testing.T, volumes ...string) *rig {
	t.Helper()
	return newRigOn(t, t.TempDir(), t.TempDir(), volumes...)
}

// newRigOn makes empty volumes, and their standbys as the controller prepares them.
func newRigOn(t *testing.T, from, to string, volumes ...string) *rig {
	t.Helper()
	r := &rig{t: t, from: newHost(t, from), to: newHost(t, to)}
	for _, volume := range volumes {
		r.from.add(t, volume, wire.Metadata{})
		r.to.add(t, volume, wire.Metadata{Standing: wire.Standing{Role: wire.Standby}, UnfinishedCopy: true})
	}
	return r
}

func (r *rig) start() {
	r.t.Helper()
	r.introduce()
	r.assign()
}

// introduce starts the helpers that do not run, and names each in the other's duty.
func (r *rig) introduce() {
	r.t.Helper()
	for _, h := range []*host{r.from, r.to} {
		if h.agent == nil {
			h.start(r.t)
		}
	}
	r.from.duty.Peer, r.to.duty.Peer = r.to.peer(), r.from.peer()
}

func (r *rig) stop() {
	r.to.stop()
	r.from.stop()
}

// status is what the controller hears.
type status struct {
	source  wire.SourceStatus
	standby wire.StandbyStatus
}

func (r *rig) assign() (s status) {
	if r.from.agent != nil {
		s.source = r.from.agent.Assign(wire.Duties{Sources: []wire.Duty{r.from.duty}}).Sources[group]
	}
	if r.to.agent != nil {
		s.standby = r.to.agent.Assign(wire.Duties{Standbys: []wire.Duty{r.to.duty}}).Standbys[group]
	}
	return s
}

func (r *rig) await(what string, done func(status) bool) status {
	r.t.Helper()
	for since := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		s := r.assign()
		if done(s) {
			return s
		}
		if time.Since(since) > patience {
			r.t.Fatalf("waited in vain for %s: %+v", what, s)
		}
	}
}

// awaitSync returns once the standby holds an instant that is later than the call.
func (r *rig) awaitSync() {
	r.t.Helper()
	since := time.Now()
	r.await("a sync", func(status) bool {
		passed := time.Since(since)
		s := r.assign()
		return s.standby.Whole && s.standby.Age < passed
	})
}

// awaitProblem returns the first problem of either node that has the text.
func (r *rig) awaitProblem(text string) wire.SyncProblem {
	r.t.Helper()
	s := r.await(text, func(s status) bool { return strings.Contains(s.source.Problem.Message+s.standby.Problem.Message, text) })
	if strings.Contains(s.source.Problem.Message, text) {
		return s.source.Problem
	}
	return s.standby.Problem
}

// hold settles the standbys, as a failover would, and keeps syncs away from them.
func (r *rig) hold() (release func()) {
	r.t.Helper()
	var releases []func()
	for _, m := range r.to.duty.Members {
		release, err := Settle(r.to.place(r.t, filepath.Base(m.Path)), "/")
		tt.Must(r.t, err)
		releases = append(releases, release)
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

func (r *rig) settled() string {
	r.t.Helper()
	defer r.hold()()
	return r.to.describe(r.t)
}

func (r *rig) wantStandby(want string) {
	r.t.Helper()
	if got := r.settled(); got != want {
		r.t.Fatalf("the standby is\n%s\nand should be\n%s", got, want)
	}
}

func (r *rig) wantEqual() {
	r.t.Helper()
	r.wantStandby(r.from.describe(r.t))
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func writeAt(t *testing.T, path string, offset int64, data []byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	tt.Must(t, err)
	defer file.Close()
	_, err = file.WriteAt(data, offset)
	tt.Must(t, err)
}

// describe returns a line for each name, with a hash of its content and the first name of its inode.
func describe(t *testing.T, root string) string {
	t.Helper()
	var lines []string
	firstNames := map[uint64]string{}
	tt.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		tt.Must(t, err)
		stat, name := tt.Stat(t, path), "."+strings.TrimPrefix(path, root)
		firstNames[stat.Ino] = cmp.Or(firstNames[stat.Ino], name)
		line := fmt.Sprintf("%s (%s) %o %d", name, firstNames[stat.Ino], stat.Mode, stat.Mtim.Nano())
		if entry.Type().IsRegular() {
			data, err := os.ReadFile(path)
			tt.Must(t, err)
			line += fmt.Sprintf(" %d bytes %.8x", len(data), sha256.Sum256(data))
		}
		target, _ := os.Readlink(path)
		lines = append(lines, line+" "+target)
		return nil
	}))
	return strings.Join(lines, "\n")
}
