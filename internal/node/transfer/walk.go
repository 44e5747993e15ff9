//go:build linux

package transfer

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

const (
	// blockBytes is the unit in which files are compared. A database's scattered 8 KiB pages cost twice their size.
	blockBytes = 16 << 10
	// chunkBytes is the most that is read, or sent, at once.
	chunkBytes = 16 * blockBytes

	statBlockBytes = fstree.StatBlockBytes
)

// visitor is told of a tree's entries in the order of their names. The root is left, but not entered.
type visitor interface {
	enter(dir *fstree.Dir) error
	leave(dir *fstree.Dir) error
	file(f *entry) error
}

// skipper is a visitor that can be done with a file by its stat alone, which saves opening it.
type skipper interface {
	maySkip() bool
	// skip is given an entry that has no descriptor.
	skip(f *entry) (bool, error)
}

// entry is anything but a directory.
type entry struct {
	dir  *fstree.Dir
	name string
	// fd is an O_PATH descriptor. It pins the file without opening it, which a device or a FIFO would notice.
	fd   int
	stat unix.Stat_t
}

func (e *entry) kind() uint32 { return e.stat.Mode & unix.S_IFMT }

// allocated returns the bytes that the file takes on its disk.
func (e *entry) allocated() int64 { return e.stat.Blocks * statBlockBytes }

// walk passes over what vanishes meanwhile.
func walk(dir *fstree.Dir, depth int, v visitor) error {
	names, err := dir.Sorted()
	if err != nil {
		return err
	}
	for name := range names {
		if err := visit(&entry{dir: dir, name: name}, depth, v); err != nil {
			return err
		}
	}
	return v.leave(dir)
}

func visit(e *entry, depth int, v visitor) (err error) {
	if s, ok := v.(skipper); ok && s.maySkip() {
		if e.stat, err = e.dir.Lstat(e.name); err != nil {
			return unlessVanished(err)
		}
		if done, err := s.skip(e); done || err != nil {
			return e.dir.Fail("copy", e.name, err)
		}
	}
	if e.fd, err = e.dir.OpenEntry(e.name, unix.O_PATH); err != nil {
		return unlessVanished(err)
	}
	if err = unix.Fstat(e.fd, &e.stat); err == nil && e.kind() != unix.S_IFDIR {
		err = v.file(e)
	}
	_ = unix.Close(e.fd)
	if err != nil || e.kind() != unix.S_IFDIR {
		return e.dir.Fail("copy", e.name, err)
	}
	child, err := e.dir.Child(e.name)
	if err != nil {
		return unlessVanished(err)
	}
	return e.dir.Within(child, depth, func() error {
		if err := v.enter(child); err != nil {
			return err
		}
		return walk(child, depth+1, v)
	})
}

// unlessVanished also passes a directory whose name something else has taken.
func unlessVanished(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fstree.ErrSymlink) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}
