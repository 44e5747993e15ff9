//go:build linux

// Package resident is the helper that stays on a node, and runs the jobs that controllers send it.
package resident

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"slices"
	"strings"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/standby"
)

const (
	handshakeTime = 5 * time.Second
	// mostHandshakes bounds the memory that strangers can take.
	mostHandshakes = 32
)

// Settings say where a helper finds things.
type Settings struct {
	// Bases are mounted under their own names, and the node's root at HostRoot.
	Bases                     []string
	HostRoot, ControllersFile string
	// Scratch is a folder for the files of running jobs.
	Scratch string
	Log     io.Writer
	// Standbys, if set, has the helper take duties. Serve fills in what only it knows.
	Standbys *standby.Node
	// Builtin runs a step that has a verb, and gives up when ctx ends.
	Builtin func(ctx context.Context, verb wire.Verb, getenv func(string) string, out io.Writer) error
}

// Serve works until the mount of one of its base paths has changed.
func Serve(listener net.Listener, settings Settings) error {
	defer listener.Close()
	identity, err := wire.NewIdentity()
	if err != nil {
		return err
	}
	disks := newDisks(settings.HostRoot, settings.Bases)
	if err := disks.watch(); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(settings.Log, wire.KeyPrefix+identity.Key); err != nil {
		return err
	}
	s := &server{Settings: settings, identity: identity, disks: disks, jobs: newJobs(settings, disks)}
	if settings.Standbys != nil {
		node := *settings.Standbys
		node.Identity, node.Bases, node.CheckBase = identity, settings.Bases, disks.check
		if s.standbys, err = standby.Start(node); err != nil {
			return err
		}
		defer s.standbys.Stop()
	}
	go s.accept(listener)
	changed := <-disks.changed
	s.jobs.windDown(changed)
	_, err = fmt.Fprintf(settings.Log, "the mount of %q has changed, so another helper takes over\n", changed)
	return err
}

type server struct {
	Settings
	identity wire.Identity
	disks    *disks
	jobs     *jobs
	standbys *standby.Agent
}

func (s *server) accept(listener net.Listener) {
	handshakes := make(chan struct{}, mostHandshakes)
	for {
		raw, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(time.Second) // Descriptors have run out.
			continue
		}
		handshakes <- struct{}{}
		go func() {
			defer raw.Close()
			conn, key, err := s.admit(raw)
			<-handshakes
			if err == nil {
				s.answer(conn, key)
			}
		}()
	}
}

func (s *server) admit(raw net.Conn) (conn *tls.Conn, key string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTime)
	defer cancel()
	conn = tls.Server(raw, s.identity.TLS(func(offered string) bool {
		key = offered
		return s.trusts(key)
	}))
	err = conn.HandshakeContext(ctx)
	return conn, key, err
}

// trusts reads the file each time, since the kubelet rewrites it when another controller takes over.
func (s *server) trusts(key string) bool {
	keys, _ := os.ReadFile(s.ControllersFile)
	return slices.Contains(strings.Fields(string(keys)), key)
}

func (s *server) answer(conn net.Conn, key string) {
	gone, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	calls := rpc.NewServer()
	if calls.RegisterName(wire.ResidentService, session{s, gone.Done()}) == nil {
		calls.ServeCodec(guardedCodec{jsonrpc.NewServerCodec(conn), func() bool { return s.trusts(key) }, hangUp})
	}
}

// guardedCodec ends a connection at the first call after its controller has been replaced.
type guardedCodec struct {
	rpc.ServerCodec
	trusted func() bool
	hangUp  func()
}

func (c guardedCodec) ReadRequestHeader(request *rpc.Request) error {
	if c.ServerCodec.ReadRequestHeader(request) != nil || !c.trusted() {
		c.hangUp()
		_ = c.Close()
		return io.EOF
	}
	return nil
}

// session has the methods that package wire describes.
type session struct {
	server *server
	gone   <-chan struct{}
}

func (s session) Start(job wire.Job, _ *struct{}) error { return s.server.jobs.start(job) }

func (s session) Stop(id string, _ *struct{}) error {
	s.server.jobs.stop(id)
	return nil
}

func (s session) Forget(id string, _ *struct{}) error {
	s.server.jobs.forget(id)
	return nil
}

func (s session) Output(id string, output *string) (err error) {
	*output, err = s.server.jobs.output(id)
	return err
}

func (s session) Watch(since int64, jobs *wire.Jobs) error {
	*jobs = s.server.jobs.after(since, s.gone)
	return nil
}

func (s session) Look(bases []string, seen *wire.Bases) error {
	*seen = s.server.disks.look(bases)
	return nil
}

func (s session) Mark(u wire.Unfinished, _ *struct{}) error { return s.server.disks.mark(u) }

func (s session) Unmark(u wire.Unfinished, _ *struct{}) error { return s.server.disks.unmark(u) }

var errNoStandbys = errors.New("the resident helper was started without standbys")

func (s session) Assign(duties wire.Duties, report *wire.DutyReport) error {
	if s.server.standbys == nil {
		return errNoStandbys
	}
	*report = s.server.standbys.Assign(duties)
	return nil
}

func (s session) Reach(addresses []string, answers *bool) error {
	if s.server.standbys == nil {
		return errNoStandbys
	}
	*answers = s.server.standbys.Reaches(addresses)
	return nil
}
