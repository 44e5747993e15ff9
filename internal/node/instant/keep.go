//go:build linux

package instant

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
)

// Kept is a whole copy of each of some volumes on its own disk, all of one instant. Nothing of it is synced.
type Kept struct {
	// Folders have each copy as wire.SnapshotTree. They are the caller's to move or to remove.
	Folders []*aside.Folder
	Moment  wire.Moment
	At      time.Time
	// Dropped says what the copies lack, as wire.Progress.Dropped does.
	Dropped string
}

// Earlier is a folder that KeepTrees has made of the same volume before. The zero Earlier is none.
type Earlier struct {
	Folder *fstree.Dir
	At     time.Time
}

// ErrNoSubvolumes says that the volumes cannot all be snapshotted as btrfs subvolumes.
var ErrNoSubvolumes = errors.New("the volume is no btrfs subvolume, or has subvolumes in it")

// KeepSubvolumes makes btrfs snapshots.
func KeepSubvolumes(volumes []*Volume, pauser Pauser) (Kept, error) {
	for _, v := range volumes {
		if err := aside.SpaceOf(v.base).Check(bytesPerName); err != nil {
			return Kept{}, err
		}
	}
	view, snapshots, err := snapshotAll(volumes, pauser)
	if err != nil {
		return Kept{}, err
	}
	kept := Kept{Moment: view.Moment, At: changes.Now()}
	err = checkOneInstant(kept.Moment)
	for i := 0; i < len(volumes) && err == nil; i++ {
		err = volumes[i].CheckWhole()
	}
	for i := 0; i < len(volumes) && err == nil; i++ {
		var folder *aside.Folder
		if folder, err = aside.New(volumes[i].Place.Base(), volumes[i].PV); err == nil {
			kept.Folders = append(kept.Folders, folder)
			err = snapshots[i].latest.MoveTo(folder.Dir, wire.SnapshotTree)
		}
	}
	if err := errors.Join(err, view.Close()); err != nil {
		return Kept{}, errors.Join(err, kept.Remove())
	}
	return kept, nil
}

// KeepTrees makes copies that share their blocks with the volumes. Where a disk cannot do that, a copy shares each file that has not
// changed with its earlier one.
func KeepTrees(volumes []*Volume, earlier []Earlier, pauser Pauser) (kept Kept, err error) {
	var stages []*stage
	defer func() {
		for _, s := range stages {
			s.close()
		}
		if err != nil {
			kept, err = Kept{}, errors.Join(err, kept.Remove())
		}
	}()
	var copies []Copy
	taken := map[string]int64{}
	for i, v := range volumes {
		taken[v.Place.Base()] += v.leastToKeep(earlier[i])
		if err := aside.SpaceOf(v.base).Check(taken[v.Place.Base()]); err != nil {
			return kept, err
		}
		s, err := emptyStage(v)
		if err != nil {
			return kept, err
		}
		stages, copies, kept.Folders = append(stages, s), append(copies, Local{s.Mirror}), append(kept.Folders, s.folder)
		if err := s.inherit(v, earlier[i]); err != nil {
			return kept, err
		}
	}
	if kept.Moment, err = Take(copies, pauser); err != nil {
		return kept, err
	}
	kept.At = changes.Now()
	if err := checkOneInstant(kept.Moment); err != nil {
		return kept, err
	}
	for i, s := range stages {
		if err := s.finishKept(volumes[i]); err != nil {
			return kept, err
		}
		kept.Dropped = cmp.Or(kept.Dropped, s.Dropped())
	}
	return kept, nil
}

func checkOneInstant(moment wire.Moment) error {
	if moment.Consistency == wire.Changed {
		return fmt.Errorf("files changed while they were read: %s", moment.Cause)
	}
	return nil
}

// leastToKeep returns the bytes that a copy is sure to take. Its mirror checks each write besides.
func (v *Volume) leastToKeep(earlier Earlier) int64 {
	names := v.Size.Names * bytesPerName
	switch {
	case v.Signs.Reflinks:
		return names
	case earlier.Folder == nil:
		return v.Size.Bytes
	}
	return v.bytesWrittenSince(earlier.At)
}

func (s *stage) inherit(v *Volume, earlier Earlier) error {
	if v.Signs.Reflinks || earlier.Folder == nil {
		return nil
	}
	tree, err := earlier.Folder.Child(wire.SnapshotTree)
	if err != nil {
		return err
	}
	defer tree.Close()
	return s.Inherit(tree, earlier.Folder)
}

func (s *stage) finishKept(v *Volume) error {
	if err := v.CheckWhole(); err != nil || v.Signs.Reflinks {
		return err
	}
	return s.Bequeath(s.folder.Dir)
}

// Remove removes the folders that have not been moved away.
func (k Kept) Remove() (err error) {
	for _, folder := range k.Folders {
		err = errors.Join(err, folder.Remove())
	}
	return err
}
