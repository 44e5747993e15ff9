//go:build linux

// Package transfer copies a volume with its owners, modes, times, extended attributes, links and holes.
//
// It works by descriptor because the source may be in use: a copy by path would follow a symlink
// that a workload puts in a directory's place, into the volumes of others.
package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

// Copy makes target a synced copy of source, discarding what it held. It adds the bytes it has copied to progress.
// Files that vanish from the source meanwhile are left out. It fails early if the source's size cannot fit.
func Copy(source, target *fstree.Dir, size fstree.Size, progress *atomic.Int64) error {
	if err := checkApart(source, target); err != nil {
		return err
	}
	if err := fstree.Clear(target); err != nil {
		return err
	}
	// What the target inherited would pass on to every file made in it.
	if err := removeAttributes(target); err != nil {
		return err
	}
	if err := checkInodes(target, size); err != nil {
		return err
	}
	c := &copier{root: target, target: target, unchecked: size.FileBytes, progress: progress, linked: map[fstree.FileID]firstLink{}}
	err := fstree.Walk(source, c)
	if c.target != target {
		c.target.Close()
	}
	if err != nil {
		return err
	}
	if err := copyDirMetadata(source, target); err != nil {
		return err
	}
	return target.SyncFilesystem()
}

// Discard frees the space of a copy that has failed.
func Discard(source, target *fstree.Dir) error {
	if checkApart(source, target) != nil {
		return nil //nolint:nilerr // Then nothing was copied, and what the target holds is the source's.
	}
	return fstree.Clear(target)
}

// checkApart compares files rather than paths, since the source is reached through a mount of its own.
func checkApart(source, target *fstree.Dir) error {
	if within(source, target) || within(target, source) {
		return target.Fail("copy to", "", errors.New("it overlaps the source"))
	}
	return nil
}

func within(inner, outer *fstree.Dir) bool {
	wanted, err := outer.Stat()
	var last fstree.FileID
	for up := "."; err == nil; up += "/.." {
		var stat unix.Stat_t
		if stat, err = inner.Lstat(up); err != nil || fstree.IDOf(&stat) == last {
			break
		}
		if last = fstree.IDOf(&stat); last == fstree.IDOf(&wanted) {
			return true
		}
	}
	return false
}

// copier follows a walk of the source with target, the matching directory of the copy.
type copier struct {
	root, target *fstree.Dir
	progress     *atomic.Int64
	linked       map[fstree.FileID]firstLink
	// unchecked is the size of the data until the first file shows whether it takes any space, and then 0.
	unchecked int64
}

func (c *copier) Enter(parent *fstree.Dir, name string) (*fstree.Dir, error) {
	source, err := parent.Child(name)
	if err != nil {
		return nil, err
	}
	if c.has(name) {
		source.Close()
		return nil, nil
	}
	target, err := volumedir.MakeChild(c.target, name)
	if err == nil && c.target != c.root {
		err = c.target.Park()
	}
	if err != nil {
		source.Close()
		return nil, targetFailed(err)
	}
	c.target = target
	return source, nil
}

// has is needed because a directory that is written to can list a name twice.
func (c *copier) has(name string) bool {
	_, err := c.target.Lstat(name)
	return err == nil
}

func (c *copier) Leave(_, source *fstree.Dir) error {
	done := c.target
	defer done.Close()
	parent, err := done.Up()
	if err != nil {
		return err
	}
	c.target = parent
	return copyDirMetadata(source, done)
}

func (c *copier) Files(source *fstree.Dir, names []string) error {
	for _, name := range names {
		// O_PATH pins the file without opening it, which a device or a FIFO would notice.
		fd, err := source.OpenEntry(name, unix.O_PATH)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		err = c.copyEntry(fd, name)
		_ = unix.Close(fd)
		if err != nil {
			return source.Fail("copy", name, err)
		}
	}
	return nil
}

// targetFailed keeps a walk from taking a fault in the copy for a directory that vanished from the source.
func targetFailed(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the copy was removed meanwhile: %s", err.Error())
	}
	return err
}
