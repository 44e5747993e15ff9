//go:build linux

package standby

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// inMemory returns a directory that syncs at once, and whose times need not settle.
func inMemory(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "standby")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { tt.Must(t, os.RemoveAll(dir)) })
	return dir
}

// quickDir is in memory, unless a filesystem has been chosen for the tests.
func quickDir(t *testing.T) string {
	t.Helper()
	if os.Getenv("TMPDIR") != "" {
		return t.TempDir()
	}
	return inMemory(t)
}

func newQuickRig(t *testing.T, volumes ...string) *rig {
	t.Helper()
	return newRigOn(t, quickDir(t), quickDir(t), volumes...)
}

// session is one connection without agents, on which the test makes each sync.
type session struct {
	*rig
	*sending
	standby *receiving
	// end hangs up, and returns what the standby has ended with.
	end func() error
}

func (r *rig) connect() *session {
	r.t.Helper()
	return r.connectOn(func(work func() error) error { return work() })
}

// connectOn has run carry out the standby's side.
func (r *rig) connectOn(run func(work func() error) error) *session {
	r.t.Helper()
	listener, err := r.from.network.Listen("")
	tt.Must(r.t, err)
	defer listener.Close()
	far, err := r.to.network.Dial(r.from.network.address)
	tt.Must(r.t, err)
	near, err := listener.Accept()
	tt.Must(r.t, err)
	s := &session{
		rig: r, sending: &sending{node: &r.from.Node, link: link{Conn: near, raw: near}},
		standby: &receiving{standby: newStandby(&r.to.Node, r.to.duty), link: link{Conn: far, raw: far}},
	}
	served := make(chan error, 1)
	go func() {
		defer far.Close()
		served <- run(s.standby.serve)
	}()
	s.end = sync.OnceValue(func() error {
		s.link.hangUp()
		return errors.Join(<-served, s.close())
	})
	r.t.Cleanup(func() { _ = s.end() })
	tt.Must(r.t, s.open(r.from.duty.Members, true))
	return s
}

// syncAround makes a sync as under a workload: each of the changes comes before a pass, and the last pass is that of a pause.
func (s *session) syncAround(changes ...func()) (sent int64, err error) {
	o, err := s.begin(s.from.duty)
	if err != nil {
		return 0, err
	}
	copies := s.follow(o)
	for i, change := range changes {
		change()
		for _, c := range copies {
			pass := c.CatchUp
			if i > 0 && i == len(changes)-1 {
				pass = c.Capture
			}
			if _, err := pass(); err != nil {
				return 0, err
			}
			if err := c.Deliver(); err != nil {
				return 0, err
			}
		}
	}
	err = s.commit(o, s.from.duty, time.Now())
	return o.count.Sent.Load(), err
}

func (s *session) mustSync() (sent int64) {
	s.t.Helper()
	sent, err := s.syncAround(func() {})
	if err != nil {
		s.t.Fatal(errors.Join(err, s.end()))
	}
	return sent
}

// refused makes a sync that must fail, and returns the standby's reason.
func (s *session) refused() error {
	s.t.Helper()
	if _, err := s.syncAround(func() {}); err == nil {
		s.t.Fatal("the sync has succeeded")
	}
	return s.end()
}

// untilIdle makes syncs as an agent does, until the next would find nothing changed.
func (s *session) untilIdle() synced {
	s.t.Helper()
	for {
		result, err := s.sync(s.t.Context(), s.from.duty)
		tt.Must(s.t, err)
		if result.Consistency != wire.Unchanged {
			s.t.Fatalf("the sync of an idle volume gives %+v", result)
		}
		if idle, _ := s.unchanged(&opened{}); idle {
			return result
		}
	}
}

// scribbler changes trees at random. It has few names, so that each is used for every kind of file.
type scribbler struct {
	*rand.Rand
	t *testing.T
}

func newScribbler(t *testing.T, seed uint64) scribbler {
	t.Helper()
	return scribbler{Rand: rand.New(rand.NewPCG(seed, 0)), t: t}
}

func (s scribbler) changeAll(h *host) {
	for _, m := range h.duty.Members {
		for range 5 {
			s.change(m.Path)
		}
		writeAt(s.t, m.Path+"/version", 0, fmt.Append(nil, s.Uint64()))
	}
}

func (s scribbler) change(root string) {
	var dirs, files []string
	tt.Must(s.t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if entry.IsDir() {
			dirs = append(dirs, path)
		} else if entry.Type().IsRegular() && entry.Name() != "version" {
			files = append(files, path)
		}
		return err
	}))
	name := filepath.Join(dirs[s.IntN(len(dirs))], string(rune('a'+s.IntN(4))))
	if len(files) > 0 && s.IntN(2) == 0 {
		s.changeFile(files[s.IntN(len(files))])
		return
	}
	tt.Must(s.t, os.RemoveAll(name))
	all := slices.Concat(files, dirs[1:], []string{name})
	// A link or a rename fails if its file has just been removed, or would come to lie in itself.
	switch other := all[s.IntN(len(all))]; s.IntN(8) {
	case 0, 1:
		writeAt(s.t, name, 0, s.data())
	case 2:
		tt.Add(s.t, name, "a", "c/b")
	case 3, 4:
		_ = os.Link(other, name)
	case 5:
		_ = os.Rename(other, name)
	case 6:
		tt.Must(s.t, os.Symlink(fmt.Sprint(s.Int()), name))
	}
}

func (s scribbler) data() []byte { return noise(byte(s.Int()), s.IntN(100<<10)) }

func (s scribbler) changeFile(path string) {
	offset := s.Int64N(200 << 10)
	switch s.IntN(6) {
	case 0:
		tt.Must(s.t, os.Truncate(path, offset))
	case 1:
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		tt.Must(s.t, err)
		defer file.Close()
		tt.Must(s.t, unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset/2, 1+s.Int64N(64<<10)))
	case 2:
		// It ends with the length that it had.
		size := tt.Stat(s.t, path).Size
		tt.Must(s.t, errors.Join(os.Truncate(path, offset/4), os.Truncate(path, size)))
	case 3:
		writeAt(s.t, path, offset/4, noise(byte(s.Int()), 10))
	default:
		writeAt(s.t, path, offset, s.data())
	}
}
