package node

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

// readWhole has pass read a volume that may be in use: once from a snapshot or, failing that, up to so many times from the volume itself.
func (s step) readWhole(place volumedir.Place, dir *fstree.Dir, passes int, pass transfer.Pass) (wire.Consistency, error) {
	if !s.Snapshot {
		return transfer.UntilUnchanged(place, dir, passes, pass)
	}
	s.sweepSnapshots(place.Base())
	at, snapshot, err := takeSnapshot(place.Base(), dir)
	if err != nil {
		// A disk that is full or has gone read-only is the one whose data is most wanted elsewhere.
		s.say("reading without a snapshot: %v", err)
		return transfer.UntilUnchanged(place, dir, passes, pass)
	}
	defer s.dropSnapshot(at, snapshot)
	return wire.FromSnapshot, transfer.Once(snapshot, pass)
}

func (s step) say(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format+"\n", args...) }

func snapshotPlace(base, name string) (volumedir.Place, error) {
	return volumedir.At(base, path.Join(base, wire.SnapshotDir, name))
}

// takeSnapshot returns the snapshot locked, which is how others tell it from one that a killed helper has left.
// The folder's own lock covers the moment before.
func takeSnapshot(base string, source *fstree.Dir) (at volumedir.Place, snapshot *fstree.Dir, err error) {
	if at, err = snapshotPlace(base, rand.Text()); err != nil {
		return at, nil, err
	}
	err = at.WithParent(func(folder *fstree.Dir) (err error) {
		if !quota.CanSnapshot(source, folder) {
			return errors.New("the volume is no btrfs subvolume, or has subvolumes in it")
		}
		if err := unix.Flock(folder.FD(), unix.LOCK_EX); err != nil {
			return err
		}
		if err := quota.Snapshot(source, folder, at.Name()); err != nil {
			return err
		}
		if snapshot, err = folder.Child(at.Name()); err != nil {
			return err
		}
		return unix.Flock(snapshot.FD(), unix.LOCK_EX)
	})
	if err != nil {
		return at, nil, errors.Join(err, volumedir.Delete(at))
	}
	return at, snapshot, nil
}

// dropSnapshot leaves what it cannot remove to the next sweep, since the copy is good all the same.
func (s step) dropSnapshot(at volumedir.Place, snapshot *fstree.Dir) {
	defer snapshot.Close()
	if err := volumedir.Delete(at); err != nil {
		s.say("a snapshot stays: %v", err)
	}
}

// sweepSnapshots removes those that no helper has locked.
func (s step) sweepSnapshots(base string) {
	folder, err := fstree.Open(path.Join(base, wire.SnapshotDir))
	if err != nil {
		return
	}
	left := map[string]*fstree.Dir{}
	if unix.Flock(folder.FD(), unix.LOCK_EX) == nil {
		_, names, _ := folder.Entries()
		for _, name := range names {
			if snapshot, err := folder.Child(name); err == nil && snapshot.TryLock() {
				left[name] = snapshot
			} else if err == nil {
				snapshot.Close()
			}
		}
	}
	folder.Close()
	for name, snapshot := range left {
		if at, err := snapshotPlace(base, name); err == nil {
			s.dropSnapshot(at, snapshot)
		}
	}
}

// snapshotsInPlace reports whether a clone can itself be a snapshot of its source. Only a class that asks for subvolumes gets one.
func (s step) snapshotsInPlace(place volumedir.Place) bool {
	if !s.Snapshot || s.Source == "" || !s.Subvolume && !s.Limited {
		return false
	}
	_, source, err := s.openSource()
	if err != nil {
		return false
	}
	defer source.Close()
	parent, err := place.Nearest()
	if err != nil {
		return false
	}
	defer parent.Close()
	return quota.CanSnapshot(source, parent)
}

// replaceBySnapshot discards what the setup script or an earlier try has made.
func replaceBySnapshot(place volumedir.Place, source, target *fstree.Dir) error {
	parent, err := place.Parent()
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := transfer.Discard(source, target); err != nil {
		return err
	}
	if err := parent.Rmdir(place.Name()); err != nil {
		return err
	}
	return quota.Snapshot(source, parent, place.Name())
}
