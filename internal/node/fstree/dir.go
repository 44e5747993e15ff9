//go:build linux

// Package fstree moves through directories by descriptor, one name at a time. So it follows no symlink,
// crosses no mount and knows no PATH_MAX, even while a workload changes the tree.
package fstree

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Reasons for not going on.
var (
	ErrMount   = errors.New("is a mount point")
	ErrSymlink = errors.New("is a symlink")
	ErrMoved   = errors.New("was moved meanwhile")
	// ErrSnapshot stands for a subvolume that is read-only on a filesystem that is not.
	ErrSnapshot = errors.New("is a read-only btrfs snapshot")
)

const (
	dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC
	closed   = -1
)

// Dir is an open directory that remembers the way to it.
type Dir struct {
	fd     int
	name   string
	parent *Dir
	parked FileID
}

// FileID tells one file from all others.
type FileID struct{ dev, ino uint64 }

// IDOf returns the identity of the file that stat describes.
func IDOf(stat *unix.Stat_t) FileID {
	return FileID{dev: uint64(stat.Dev), ino: stat.Ino} //nolint:unconvert // Dev is narrower on some architectures.
}

// Open opens a directory that an admin chose, so it follows symlinks.
func Open(name string) (*Dir, error) {
	fd, err := unix.Open(name, dirFlags, 0)
	dir := &Dir{fd: fd, name: name}
	if err != nil {
		return nil, dir.Fail("open", "", err)
	}
	return dir, nil
}

// Child opens a subdirectory that is neither a symlink nor a mount point.
func (d *Dir) Child(name string) (*Dir, error) {
	fd, err := openOnMount(d.fd, name, dirFlags)
	return d.adopt(name, fd, err)
}

// ChildOrMount is Child for a place where an admin may have mounted a disk.
func (d *Dir) ChildOrMount(name string) (*Dir, error) {
	fd, err := unix.Openat(d.fd, name, dirFlags|unix.O_NOFOLLOW, 0)
	return d.adopt(name, fd, err)
}

func (d *Dir) adopt(name string, fd int, err error) (*Dir, error) {
	if err == nil {
		return &Dir{fd: fd, name: name, parent: d}, nil
	}
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		if stat, statErr := d.Lstat(name); statErr == nil && stat.Mode&unix.S_IFMT == unix.S_IFLNK {
			err = ErrSymlink
		}
	}
	return nil, d.Fail("open", name, err)
}

// Descend opens the directory that names lead to, each as Child does. It leaves d open.
func (d *Dir) Descend(names []string) (*Dir, error) {
	fd, err := unix.Openat(d.fd, ".", dirFlags, 0)
	if err != nil {
		return nil, d.Fail("open", "", err)
	}
	dir := &Dir{fd: fd, name: d.name, parent: d.parent}
	for _, name := range names {
		child, err := dir.Child(name)
		dir.Close()
		if err != nil {
			return nil, err
		}
		dir = child
	}
	return dir, nil
}

// OpenEntry opens an entry of any type that is neither a symlink nor a mount point. The caller closes it.
func (d *Dir) OpenEntry(name string, flags int) (int, error) {
	fd, err := openOnMount(d.fd, name, flags|unix.O_CLOEXEC)
	return fd, d.Fail("open", name, err)
}

// Park gives up the descriptor until a child calls Up, so that depth costs no descriptors.
func (d *Dir) Park() error {
	stat, err := d.Stat()
	if err != nil {
		return err
	}
	d.parked = IDOf(&stat)
	d.Close()
	return nil
}

// Up returns the directory that d was opened from. It opens a parked one again, if d is still in it.
func (d *Dir) Up() (*Dir, error) {
	parent := d.parent
	if parent.fd != closed {
		return parent, nil
	}
	fd, err := unix.Openat(d.fd, "..", dirFlags, 0)
	if err != nil {
		return nil, parent.Fail("open", "", err)
	}
	parent.fd = fd
	if stat, err := parent.Stat(); err != nil || IDOf(&stat) != parent.parked {
		parent.Close()
		return nil, d.Fail("leave", "", ErrMoved)
	}
	return parent, nil
}

// FD returns the descriptor, for system calls on the directory and its entries.
func (d *Dir) FD() int { return d.fd }

// Name returns the directory's name in its parent.
func (d *Dir) Name() string { return d.name }

// Close may be called more than once.
func (d *Dir) Close() {
	if d.fd != closed {
		_ = unix.Close(d.fd) // Nothing is written through a directory's descriptor.
		d.fd = closed
	}
}

// Stat describes the directory.
func (d *Dir) Stat() (unix.Stat_t, error) {
	var stat unix.Stat_t
	err := unix.Fstat(d.fd, &stat)
	return stat, d.Fail("stat", "", err)
}

// Same reports whether the two are known to be one directory.
func (d *Dir) Same(other *Dir) bool {
	one, errOne := d.Stat()
	two, errTwo := other.Stat()
	return errOne == nil && errTwo == nil && IDOf(&one) == IDOf(&two)
}

// Lstat describes an entry.
func (d *Dir) Lstat(name string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(d.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, d.Fail("stat", name, err)
}

// Sync makes the directory's entries, mode and owner survive a power cut.
func (d *Dir) Sync() error {
	err := unix.Fsync(d.fd)
	if errors.Is(err, unix.EINVAL) { // Some network filesystems have no such call.
		return nil
	}
	return d.Fail("sync", "", err)
}

// SyncFilesystem makes everything on the directory's filesystem survive a power cut.
func (d *Dir) SyncFilesystem() error {
	return d.Fail("sync the filesystem of", "", unix.Syncfs(d.fd))
}

// TryLock locks the directory until it is closed, and reports false if another has. Some network filesystems lock nothing.
func (d *Dir) TryLock() bool {
	return !errors.Is(unix.Flock(d.fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// TempFile makes a file on the directory's filesystem that has no name, and so is gone when it is closed or its process dies.
func (d *Dir) TempFile() (*os.File, error) {
	fd, err := unix.Openat(d.fd, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) { // As on NFS.
		name := ".local-path-" + rand.Text()
		if fd, err = unix.Openat(d.fd, name, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC, 0o600); err == nil {
			_ = unix.Unlinkat(d.fd, name, 0) // What stays is an empty file.
		}
	}
	if err != nil {
		return nil, d.Fail("make a temporary file in", "", err)
	}
	return os.NewFile(uintptr(fd), "a temporary file"), nil
}

// NamesFrom returns the names that lead from an ancestor to d.
func (d *Dir) NamesFrom(ancestor *Dir) []string {
	var names []string
	for ; d != ancestor; d = d.parent {
		names = append(names, d.name)
	}
	slices.Reverse(names)
	return names
}

// Fail adds the action and the path of the named entry, or of d itself, to err. It returns nil for nil.
func (d *Dir) Fail(action, name string, err error) error {
	if err == nil {
		return nil
	}
	// Workloads choose these names: keep them short enough for an event, and harmless in a terminal.
	const keep = 200
	full := path.Join(strings.Join(d.NamesFrom(nil), "/"), name)
	if len(full) > 2*keep {
		full = full[:keep] + "..." + full[len(full)-keep:]
	}
	return fmt.Errorf("%s %q: %w", action, full, err)
}
