//go:build linux

package instant

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

// settles is enough where nothing is written with direct I/O.
const settles = 15 * time.Millisecond

func open(t *testing.T, path string) *fstree.Dir {
	t.Helper()
	tt.Must(t, os.MkdirAll(path, 0o755))
	dir, err := fstree.Open(path)
	tt.Must(t, err)
	t.Cleanup(dir.Close)
	return dir
}

func openVolume(t *testing.T, base, name string) *Volume {
	t.Helper()
	place, err := volumedir.At(base, base+"/"+name)
	tt.Must(t, err)
	v, err := Open(place, "pv-"+name)
	tt.Must(t, err)
	t.Cleanup(v.Close)
	v.Signs.Settles = min(v.Signs.Settles, settles)
	return v
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// mapFile makes a file, and maps it until the test ends.
func mapFile(t *testing.T, path string, size int) []byte {
	t.Helper()
	tt.Must(t, os.WriteFile(path, noise(byte(len(path)), size), 0o644))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	tt.Must(t, err)
	defer file.Close()
	mapped, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	tt.Must(t, err)
	t.Cleanup(func() { tt.Must(t, unix.Munmap(mapped)) })
	return mapped
}

// describe returns a line for each name, with a hash of all its content.
func describe(t *testing.T, root string) string {
	t.Helper()
	var lines []string
	tt.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		tt.Must(t, err)
		stat := tt.Stat(t, path)
		line := fmt.Sprintf("%s %o %d", strings.TrimPrefix(path, root), stat.Mode, stat.Mtim.Nano())
		if entry.Type().IsRegular() {
			data, err := os.ReadFile(path)
			tt.Must(t, err)
			line += fmt.Sprintf(" %d links %x", stat.Nlink, sha256.Sum256(data))
		}
		target, _ := os.Readlink(path)
		lines = append(lines, line+target)
		return nil
	}))
	return strings.Join(lines, "\n")
}

func wantTree(t *testing.T, root, want string) {
	t.Helper()
	if got := describe(t, root); got != want {
		t.Fatalf("the copy is\n%s\nand should be\n%s", got, want)
	}
}

func newLocal(t *testing.T, v *Volume, target string) Local {
	t.Helper()
	manifest := transfer.NewManifest(open(t, filepath.Dir(target)), nil)
	t.Cleanup(manifest.Forget)
	mirror, err := transfer.NewMirror(v.Tree, open(t, target), v.Size, manifest, new(transfer.Counters))
	tt.Must(t, err)
	return Local{mirror}
}

// connect returns a source whose receiver writes to the target. end hangs up.
func connect(t *testing.T, target string, count *transfer.Counters) (source *transfer.Source, end func()) {
	t.Helper()
	near, far := net.Pipe()
	dir, received := open(t, target), make(chan error, 1)
	go func() {
		_, err := transfer.Receive(dir, far, transfer.Hooks{})
		received <- err
	}()
	source = transfer.NewSource(near, 0, count)
	return source, func() {
		t.Helper()
		source.Manifest.Forget()
		tt.Must(t, errors.Join(source.End(nil), <-received))
	}
}

func newRemote(t *testing.T, v *Volume, target string) *Remote {
	t.Helper()
	source, end := connect(t, target, new(transfer.Counters))
	t.Cleanup(end)
	return NewRemote(v, source, source.Pass)
}

// unpack reads a view through a tar, as an export and its import do.
func unpack(t *testing.T, view *View, targets ...string) wire.Moment {
	t.Helper()
	var witnesses []*transfer.Witness
	for i, target := range targets {
		var archive bytes.Buffer
		_, witness, err := transfer.WriteTar(&archive, view.Trees[i], wire.ExportHeader{})
		tt.Must(t, errors.Join(err, transfer.EndTar(&archive)))
		_, err = transfer.ReadTar(&archive, open(t, target), 1<<40)
		tt.Must(t, err)
		witnesses = append(witnesses, witness)
	}
	moment, err := view.Conclude(witnesses)
	tt.Must(t, err)
	return moment
}

// busy is a copy whose workload writes after each pass, unless it is frozen.
type busy struct {
	Copy
	*workload
}

type workload struct {
	write func()
	// onFreeze is called as each pause begins, and duringPause after each pass in one. Both may be nil.
	onFreeze, duringPause func()
	// verdicts are what the first pauses end with.
	verdicts []error
	pauses   int
}

func (b busy) CatchUp() (*transfer.Witness, error) {
	defer b.write()
	return b.Copy.CatchUp()
}

func (b busy) Capture() (*transfer.Witness, error) {
	if b.duringPause != nil {
		defer b.duringPause()
	}
	return b.Copy.Capture()
}

func (w *workload) pauser() Pauser {
	return Pauser{Pause: wire.Pause{Pods: []string{"uid"}, Limit: time.Minute}, Freeze: func([]string, time.Duration) (Frozen, error) {
		w.pauses++
		if w.onFreeze != nil {
			w.onFreeze()
		}
		return w, nil
	}}
}

func (w *workload) End() (lasted time.Duration, err error) {
	if len(w.verdicts) > 0 {
		err, w.verdicts = w.verdicts[0], slices.Delete(w.verdicts, 0, 1)
	}
	w.write()
	return time.Millisecond, err
}
