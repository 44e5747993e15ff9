//go:build soak

package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"local-path-provisioner/test/kit"
)

// place is a path on a node or, without a node, on the shared filesystem.
type place struct{ node, dir string }

func (p place) String() string {
	if p.node == "" {
		return p.dir
	}
	return p.dir + " on " + p.node
}

func (p place) join(names ...string) place {
	return place{p.node, filepath.Join(p.dir, filepath.Join(names...))}
}

func within(parent, dir string) bool { return strings.HasPrefix(dir+"/", parent+"/") }

func (s *soak) placeOn(node, dir string) place {
	if within(s.Shared, dir) {
		return place{dir: dir}
	}
	return place{node, dir}
}

func (s *soak) baseOf(p place) place {
	for _, base := range s.bases() {
		if base.node == p.node && within(base.dir, p.dir) {
			return base
		}
	}
	return place{}
}

// disk is locked for writing while its node does not have it mounted.
type disk struct {
	*kit.Disk
	mounted sync.RWMutex
	// absences counts the times that its node has run without it, each once it is back.
	absences atomic.Int64
}

func (s *soak) absences(p place) int64 {
	if p.node == "" {
		return 0
	}
	return s.diskOf(p).absences.Load()
}

// diskOf returns the disk that a place on a node lies on.
func (s *soak) diskOf(p place) *disk {
	return s.disks[slices.IndexFunc(s.disks, func(d *disk) bool { return d.Node == p.node && within(d.Dir, p.dir) })]
}

func (s *soak) disksOn(node string) []*disk {
	return slices.DeleteFunc(slices.Clone(s.disks), func(d *disk) bool { return d.Node != node })
}

// withhold keeps this process away from disks until release is called, which may be done more than once.
func withhold(disks ...*disk) (release func()) {
	for _, d := range disks {
		d.mounted.Lock()
	}
	return sync.OnceFunc(func() {
		for _, d := range disks {
			d.mounted.Unlock()
		}
	})
}

// reach returns where this process finds a place, until it calls done. It waits for a fault that has taken
// the place's disk away to end, and holds the next one back.
func (s *soak) reach(p place) (local string, done func()) {
	if p.node == "" {
		return kit.SharedPath(p.dir), func() {}
	}
	d := s.diskOf(p)
	d.mounted.RLock()
	return s.NodePath(p.node, p.dir), d.mounted.RUnlock
}

func (s *soak) readFile(p place) ([]byte, error) {
	file, done := s.reach(p)
	defer done()
	return os.ReadFile(file)
}

func (s *soak) readDir(p place) ([]os.DirEntry, error) {
	dir, done := s.reach(p)
	defer done()
	return os.ReadDir(dir)
}

func (s *soak) exists(p place) bool {
	file, done := s.reach(p)
	defer done()
	_, err := os.Lstat(file)
	return !os.IsNotExist(err)
}

// content is a number of files that all hold one text.
type content struct {
	text  string
	files int
}

func randomText(random *rand.Rand) string {
	return fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
}

func fileName(number int) string { return fmt.Sprint("file-", number) }

// write syncs only what it writes. A sync of the filesystem would also save what the product has failed to sync.
func (s *soak) write(v volume) error {
	dir, done := s.reach(v.place)
	defer done()
	for i := range v.content.files {
		file := filepath.Join(dir, fileName(i))
		if err := os.WriteFile(file, []byte(v.content.text), 0o644); err != nil {
			return err
		}
		if err := syncFile(file); err != nil {
			return err
		}
	}
	return syncFile(dir)
}

// addFile gives a volume one more file, which has no name until it is whole. So at any instant the volume holds some content.
func (s *soak) addFile(v volume) error {
	dir, done := s.reach(v.place)
	defer done()
	file, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteString(v.content.text); err != nil {
		return err
	}
	unnamed, name := fmt.Sprint("/proc/self/fd/", file.Fd()), filepath.Join(dir, fileName(v.content.files))
	if err := unix.Linkat(unix.AT_FDCWD, unnamed, unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW); err != nil {
		return fmt.Errorf("naming %s: %w", name, err)
	}
	return errors.Join(file.Sync(), syncFile(dir))
}

func syncFile(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// verify sees that a volume holds its content and nothing else.
func (s *soak) verify(v volume) error {
	dir, done := s.reach(v.place)
	defer done()
	if err := v.content.compare(dir); err != nil {
		return fmt.Errorf("%s of claim %s has the wrong data at %s: %w", v.pv, v.claim, v.place, err)
	}
	return nil
}

func (c content) compare(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if len(entries) != c.files {
		return fmt.Errorf("it holds %d files, not %d; the first are %v", len(entries), c.files, entries[:min(len(entries), 3)])
	}
	for i := range c.files {
		text, err := os.ReadFile(filepath.Join(dir, fileName(i)))
		if err != nil {
			return err
		}
		if string(text) != c.text {
			return fmt.Errorf("%s holds %.40q, not %.40q", fileName(i), text, c.text)
		}
	}
	return nil
}
