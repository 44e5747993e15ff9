//go:build linux

package fstree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// clearPasses is how often Clear starts over when entries appear or move under it.
	clearPasses = 10
	// The kernel frees a file after it has let go of the directory's lock, so unlinks gain from overlapping.
	unlinkWorkers   = 4
	minWorkerUnlink = 16
)

// Clear removes everything in root. It stops at the first mount point, and touches nothing beyond it.
func Clear(root *Dir) error { return ClearUntil(nil, root) }

// ClearUntil is Clear that gives up, with context.Canceled, once stop is closed.
func ClearUntil(stop <-chan struct{}, root *Dir) error {
	makeWritable(root)
	for range clearPasses {
		if err := Walk(root, remover{stop}); err != nil && !errors.Is(err, ErrMoved) {
			return err
		}
		if empty, err := root.Empty(); empty || err != nil {
			return err
		}
	}
	return root.Fail("empty", "", errors.New("files keep appearing; stop whatever writes there"))
}

// ChildToClear is Child, but first gives a directory that shuts its owner out a mode that does not.
func (d *Dir) ChildToClear(name string) (*Dir, error) {
	child, err := d.Child(name)
	if err == nil && d.holdsSnapshot(child) {
		child.Close()
		return nil, d.Fail("empty", name, ErrSnapshot)
	}
	if !errors.Is(err, unix.EACCES) {
		return child, err
	}
	// A chmod by name would follow a symlink that took the directory's place.
	fd, err := d.OpenEntry(name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	_ = unix.Chmod(FDPath(fd), unix.S_IRWXU) // If this fails, opening says why.
	_ = unix.Close(fd)
	return d.Child(name)
}

// holdsSnapshot reports whether child is a read-only subvolume with something in it. An empty one can be removed.
func (d *Dir) holdsSnapshot(child *Dir) bool {
	const subvolumeInode = 256
	readOnly := func(dir *Dir) bool { return errors.Is(unix.Access(FDPath(dir.fd), unix.W_OK), unix.EROFS) }
	if stat, err := child.Stat(); err != nil || stat.Ino != subvolumeInode || !readOnly(child) || readOnly(d) {
		return false
	}
	empty, _ := child.Empty()
	return !empty
}

// makeWritable serves helpers without CAP_DAC_OVERRIDE. If it fails and that matters, unlinking says so.
func makeWritable(dir *Dir) {
	if stat, err := dir.Stat(); err == nil && stat.Mode&unix.S_IRWXU != unix.S_IRWXU {
		_ = unix.Fchmod(dir.fd, stat.Mode&^unix.S_IFMT|unix.S_IRWXU)
	}
}

// Rmdir removes an empty subdirectory, unless it is gone already.
func (d *Dir) Rmdir(name string) error {
	return d.unlink(name, unix.AT_REMOVEDIR)
}

// Unlink removes an entry that is no directory, unless it is gone already.
func (d *Dir) Unlink(name string) error { return d.unlink(name, 0) }

func (d *Dir) unlink(name string, flags int) error {
	err := unix.Unlinkat(d.fd, name, flags)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, unix.EBUSY):
		fd, openErr := d.OpenEntry(name, unix.O_PATH)
		if openErr == nil {
			_ = unix.Close(fd)
		} else if errors.Is(openErr, ErrMount) {
			err = ErrMount
		}
	case errors.Is(err, unix.EPERM):
		err = fmt.Errorf("%w (%s)", err, d.lockOn(name))
	}
	return d.Fail("remove", name, err)
}

// lockOn names the flag that keeps an entry from being removed. No helper may clear one.
func (d *Dir) lockOn(name string) string {
	own, parent := d.attributes(name), d.attributes("")
	switch {
	case own&unix.STATX_ATTR_IMMUTABLE != 0:
		return "it is immutable; run chattr -i on it on the node"
	case own&unix.STATX_ATTR_APPEND != 0:
		return "it is append-only; run chattr -a on it on the node"
	case parent&unix.STATX_ATTR_IMMUTABLE != 0:
		return "its directory is immutable; run chattr -i on that on the node"
	case parent&unix.STATX_ATTR_APPEND != 0:
		return "its directory is append-only; run chattr -a on that on the node"
	}
	return "if it or its directory is immutable or append-only, run chattr -i -a on that"
}

// remover leaves what changed its type or got new entries to the next pass.
type remover struct{ stop <-chan struct{} }

func (r remover) stopped() error {
	select {
	case <-r.stop:
		return context.Canceled
	default:
		return nil
	}
}

func (r remover) Files(dir *Dir, names []string) error {
	if len(names) <= minWorkerUnlink {
		return r.unlinkFiles(dir, names)
	}
	var workers errgroup.Group
	for share := range slices.Chunk(names, max(minWorkerUnlink, len(names)/unlinkWorkers+1)) {
		workers.Go(func() error { return r.unlinkFiles(dir, share) })
	}
	return workers.Wait()
}

func (r remover) unlinkFiles(dir *Dir, names []string) error {
	for _, name := range names {
		if err := r.stopped(); err != nil {
			return err
		}
		if err := dir.Unlink(name); err != nil && !errors.Is(err, unix.EISDIR) {
			return err
		}
	}
	return nil
}

func (r remover) Enter(parent *Dir, name string) (*Dir, error) {
	if err := r.stopped(); err != nil {
		return nil, err
	}
	dir, err := parent.ChildToClear(name)
	if err == nil {
		makeWritable(dir)
	}
	return dir, err
}

func (remover) Leave(parent, dir *Dir) error {
	err := parent.Rmdir(dir.name)
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}
