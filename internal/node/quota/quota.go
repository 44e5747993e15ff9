//go:build linux

// Package quota puts a hard limit on a volume: a project quota on XFS and ext4, a subvolume's qgroup on btrfs.
// Setting and clearing one takes CAP_SYS_ADMIN; Find and Used do not. It also makes subvolumes and their snapshots.
package quota

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

// ErrInUse says that Clear left a limit alone because files still count against it.
var ErrInUse = errors.New("still applies to files")

var errUnlimitedData = errors.New("it already holds data that has no limit; move the data away or use a class without enforceSize")

const maxBlockBytes = 64 << 10

// Kernels release what a removed directory held a moment later.
const (
	projectSettleTime = 3 * time.Second
	qgroupSettleTime  = 45 * time.Second
)

// mechanism is one filesystem's way to limit a directory. A number is a project or subvolume id, and never 0.
type mechanism interface {
	kind() string
	// enforced says what keeps the filesystem of dir from enforcing limits.
	enforced(dir *fstree.Dir) error
	// obstacle is enforced for a helper without privileges. It returns "" unless it has seen a cause.
	obstacle(dir *fstree.Dir) string
	// claim makes the named directory, if need be, and gives it a number of its own.
	claim(parent *fstree.Dir, name string) (uint64, error)
	// number returns the number that dir has of its own, or 0.
	number(parent, dir *fstree.Dir) (uint64, error)
	limit(dir *fstree.Dir, number uint64) (int64, error)
	setLimit(dir *fstree.Dir, number uint64, bytes int64) error
	// clear removes a limit that nothing counts against. dir is any directory of the filesystem.
	clear(dir *fstree.Dir, number uint64) error
	used(parent, dir *fstree.Dir, number uint64) (int64, bool)
}

var errUnsupported = errors.New("its filesystem has no size limits; use XFS, ext4 or btrfs, or a class without enforceSize")

func mechanismOf(dir *fstree.Dir) (mechanism, error) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(dir.FD(), &stat); err != nil {
		return nil, dir.Fail("stat the filesystem of", "", err)
	}
	switch uint32(stat.Type) {
	case unix.XFS_SUPER_MAGIC:
		return projects{fix: "mount this XFS filesystem with the option prjquota (for the root filesystem: rootflags=prjquota)"}, nil
	case unix.EXT4_SUPER_MAGIC:
		return projects{fix: "mount this ext4 filesystem with the option prjquota, after `tune2fs -O quota,project DEVICE` if it lacks those features"}, nil
	case unix.BTRFS_SUPER_MAGIC:
		return qgroups{}, nil
	}
	return nil, dir.Fail("limit", "", errUnsupported)
}

// Set makes the directory if need be and limits it to bytes. If it fails, it leaves no new directory or empty parent.
func Set(place volumedir.Place, bytes int64) (ID, error) {
	existed, err := place.Exists()
	if err != nil {
		return ID{}, err
	}
	id, err := set(place, bytes)
	if err != nil && !existed {
		err = errors.Join(err, volumedir.Rollback(place, nil))
	}
	return id, err
}

func set(place volumedir.Place, bytes int64) (ID, error) {
	if bytes <= 0 {
		return ID{}, fmt.Errorf("cannot limit %q to %d bytes", place, bytes)
	}
	m, err := enforcingMechanism(place)
	if err != nil {
		return ID{}, err
	}
	id := ID{kind: m.kind()}
	err = place.WithParent(func(parent *fstree.Dir) (err error) {
		id.number, err = m.claim(parent, place.Name())
		return err
	})
	if err != nil {
		return ID{}, err
	}
	// A script's `mkdir -p -m 0777` leaves the mode of a directory that is already there.
	if err := volumedir.Create(place, volumedir.DefaultAccess()); err != nil {
		return ID{}, err
	}
	dir, err := place.Open()
	if err != nil {
		return ID{}, err
	}
	defer dir.Close()
	return id, apply(m, dir, id.number, bytes)
}

// Raise lifts the directory's limit to bytes. It never lowers it, so a late try cannot undo a newer one.
func Raise(place volumedir.Place, id ID, bytes int64) error {
	found, err := Find(place)
	if err != nil {
		return err
	}
	if found != id {
		return fmt.Errorf("%q no longer has the size limit %s; was it copied or its project changed?", place, id)
	}
	m, err := enforcingMechanism(place)
	if err != nil {
		return err
	}
	dir, err := place.Open()
	if err != nil {
		return err
	}
	defer dir.Close()
	current, err := m.limit(dir, id.number)
	if err != nil {
		return dir.Fail("read the limit of", "", err)
	}
	return apply(m, dir, id.number, max(current, bytes))
}

func enforcingMechanism(place volumedir.Place) (mechanism, error) {
	dir, err := place.Nearest()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	m, err := mechanismOf(dir)
	if err != nil {
		return nil, err
	}
	return m, dir.Fail("limit volumes in", "", m.enforced(dir))
}

func apply(m mechanism, dir *fstree.Dir, number uint64, bytes int64) error {
	if err := m.setLimit(dir, number, bytes); err != nil {
		return dir.Fail("limit", "", err)
	}
	// Limits lie in the filesystem's own files, which a sync of the directory does not reach.
	if err := dir.SyncFilesystem(); err != nil {
		return err
	}
	got, err := m.limit(dir, number)
	// Filesystems round up to their block size.
	if err == nil && (got < bytes || got-bytes > maxBlockBytes) {
		err = fmt.Errorf("asked for %d bytes, but the filesystem reports %d", bytes, got)
	}
	return dir.Fail("limit", "", err)
}

// Find returns the ID of the limit that the directory has of its own, or the zero ID.
func Find(place volumedir.Place) (ID, error) {
	parent, err := place.Parent()
	if err != nil {
		return ID{}, err
	}
	defer parent.Close()
	dir, err := parent.Child(place.Name())
	if err != nil {
		return ID{}, err
	}
	defer dir.Close()
	return FindIn(parent, dir)
}

// FindIn is Find for a directory that is open.
func FindIn(parent, dir *fstree.Dir) (ID, error) {
	m, err := mechanismOf(dir)
	if errors.Is(err, errUnsupported) {
		return ID{}, nil
	} else if err != nil {
		return ID{}, err
	}
	number, err := m.number(parent, dir)
	if number == 0 || err != nil {
		return ID{}, err
	}
	return ID{kind: m.kind(), number: number}, nil
}

// Used returns the bytes that count against the directory's own limit, if the filesystem will tell.
func Used(parent, dir *fstree.Dir) (int64, bool) {
	m, err := mechanismOf(dir)
	if err != nil {
		return 0, false
	}
	number, err := m.number(parent, dir)
	if number == 0 || err != nil {
		return 0, false
	}
	return m.used(parent, dir, number)
}

// Clear removes the limit that the directory had, and the directory if it was only emptied. It returns ErrInUse
// if any file counts against the ID: then the data was kept, or the ID has since gone to someone else.
func Clear(place volumedir.Place, id ID) error {
	found, err := Find(place)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if found == id {
		if err := volumedir.Rollback(place, nil); errors.Is(err, volumedir.ErrHoldsData) {
			return ErrInUse
		} else if err != nil {
			return err
		}
	}
	dir, err := place.Nearest()
	if err != nil {
		return err
	}
	defer dir.Close()
	m, err := mechanismOf(dir)
	if errors.Is(err, errUnsupported) || err == nil && m.kind() != id.kind {
		return nil // The disk was replaced, and the limit went with it.
	} else if err != nil {
		return err
	}
	if err := m.clear(dir, id.number); err != nil {
		return dir.Fail("clear the limit "+id.String()+" in", "", err)
	}
	return dir.SyncFilesystem()
}

// settle repeats try while it fails with ErrInUse, until patience runs out.
func settle(patience time.Duration, try func() error) error {
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		if err := try(); !errors.Is(err, ErrInUse) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}
