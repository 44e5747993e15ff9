//go:build linux

package fstree

import (
	"errors"
	"io/fs"
	"math"

	"golang.org/x/sys/unix"
)

const (
	// openLevels bounds a walk's descriptors, whatever the tree's depth.
	openLevels = 32
	// batchEntries bounds its memory, whatever a directory's size.
	batchEntries = 16 << 10
)

// Visitor is told what lies below a walk's root. An error from it ends the walk.
type Visitor interface {
	// Files is given a batch of entries that were not directories when they were listed.
	Files(dir *Dir, names []string) error
	// Enter opens a subdirectory, as a rule with parent.Child. It returns nil to pass it over.
	Enter(parent *Dir, name string) (*Dir, error)
	// Leave follows everything in dir.
	Leave(parent, dir *Dir) error
}

type level struct {
	dir *Dir
	listing
}

type walk struct {
	visitor Visitor
	levels  []*level
	buffer  []byte
}

// Walk visits everything below root, depth first. Directories that vanish meanwhile are passed over.
func Walk(root *Dir, visitor Visitor) error {
	if _, err := unix.Seek(root.fd, 0, unix.SEEK_SET); err != nil {
		return root.Fail("read", "", err)
	}
	w := walk{visitor: visitor, levels: []*level{{dir: root}}, buffer: make([]byte, readBufferBytes)}
	defer func() {
		for _, l := range w.levels[1:] {
			l.dir.Close()
		}
	}()
	for {
		var err error
		switch top := w.levels[len(w.levels)-1]; {
		case len(top.files) > 0:
			err = visitor.Files(top.dir, top.files)
			top.files = nil
		case len(top.dirs) > 0:
			err = w.enter(top)
		case !top.complete:
			err = top.read(top.dir, w.buffer, batchEntries)
		case top.dir == root:
			return nil
		default:
			err = w.leave(top.dir)
		}
		if err != nil {
			return err
		}
	}
}

func (w *walk) enter(top *level) error {
	name := top.dirs[0]
	top.dirs = top.dirs[1:]
	child, err := w.visitor.Enter(top.dir, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, ErrSymlink), errors.Is(err, unix.ENOTDIR):
		top.files = append(top.files, name)
		return nil
	case child == nil:
		return err
	}
	w.levels = append(w.levels, &level{dir: child})
	return w.parkDistantLevel()
}

func (w *walk) parkDistantLevel() error {
	index := len(w.levels) - openLevels
	if index < 1 || w.levels[index].dir.fd == closed {
		return nil
	}
	// A position in a directory does not outlive its descriptor.
	distant := w.levels[index]
	if err := distant.read(distant.dir, w.buffer, math.MaxInt); err != nil {
		return err
	}
	return distant.dir.Park()
}

func (w *walk) leave(dir *Dir) error {
	defer dir.Close()
	w.levels = w.levels[:len(w.levels)-1]
	parent, err := dir.Up()
	if err != nil {
		return err
	}
	return w.visitor.Leave(parent, dir)
}
