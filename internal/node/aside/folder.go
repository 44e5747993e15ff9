//go:build linux

// Package aside keeps what a copy puts aside on its source's disk: a snapshot, a staged tree, or what a move's next pass starts from.
//
// Each has a folder in wire.SnapshotDir, which its helper keeps locked. That is how others tell it from one that a killed helper has left.
package aside

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	// moveSuffix ends the name of the folder that a move's pre-copy leaves for its last pass.
	moveSuffix = ".move"
	// keptFor is how long that folder outlives its helper.
	keptFor = 24 * time.Hour
)

// Folder is open and locked.
type Folder struct {
	*fstree.Dir
	place volumedir.Place
}

// stem begins the name of each folder of a volume, and prefix adds the dot that follows it.
func stem(pv string) string   { return fmt.Sprintf("%.200s", strings.ReplaceAll(pv, "/", "_")) }
func prefix(pv string) string { return stem(pv) + "." }

func openParent(base string) (*fstree.Dir, error) {
	return fstree.Open(path.Join(base, wire.SnapshotDir))
}

func placeOf(base, name string) (volumedir.Place, error) {
	return volumedir.At(base, path.Join(base, wire.SnapshotDir, name))
}

func mkdir(parent *fstree.Dir, name string) error {
	return parent.Fail("make", name, unix.Mkdirat(parent.FD(), name, 0o700))
}

// New returns an empty folder for a copy of a volume.
func New(base, pv string) (*Folder, error) { return Make(base, pv, mkdir) }

// Make is New for a folder that a function creates, as for a snapshot.
func Make(base, pv string, create func(parent *fstree.Dir, name string) error) (*Folder, error) {
	return lock(base, prefix(pv)+rand.Text(), create)
}

// OfMove returns the folder that a volume's moves have in common, as the last one's helper has left it, or else empty.
func OfMove(base, pv string) (*Folder, error) {
	return lock(base, stem(pv)+moveSuffix, func(parent *fstree.Dir, name string) error {
		if err := mkdir(parent, name); !errors.Is(err, unix.EEXIST) {
			return err
		}
		return nil
	})
}

// IsOfMove reports whether a folder's name is one that OfMove gives. Such a folder is wanted also while no helper has it.
func IsOfMove(name string) bool { return strings.HasSuffix(name, moveSuffix) }

var errTaken = errors.New("another helper has it")

// lock holds the parent's lock for the moment between making a folder and locking that.
func lock(base, name string, create func(parent *fstree.Dir, name string) error) (*Folder, error) {
	place, err := placeOf(base, name)
	if err != nil {
		return nil, err
	}
	f := &Folder{place: place}
	err = place.WithParent(func(parent *fstree.Dir) (err error) {
		if err := unix.Flock(parent.FD(), unix.LOCK_EX); err != nil {
			return err
		}
		if err := create(parent, name); err != nil {
			return err
		}
		if f.Dir, err = parent.Child(name); err != nil {
			return err
		}
		if !f.TryLock() {
			f.Close()
			return parent.Fail("lock", name, errTaken)
		}
		return nil
	})
	switch {
	case err == nil:
		return f, nil
	case errors.Is(err, errTaken):
		return nil, err
	}
	return nil, errors.Join(err, volumedir.Delete(place))
}

// Remove removes the folder with all that is in it. What it cannot remove is left to the next sweep.
func (f *Folder) Remove() error {
	defer f.Close()
	return volumedir.Delete(f.place)
}

// MoveTo gives the folder a name in a directory of the same filesystem, where no sweep takes it. Remove then only lets go of it.
func (f *Folder) MoveTo(dir *fstree.Dir, name string) error {
	parent, err := f.place.Parent()
	if err != nil {
		return err
	}
	defer parent.Close()
	return dir.Fail("make", name, unix.Renameat(parent.FD(), f.place.Name(), dir.FD(), name))
}
