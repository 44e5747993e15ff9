//go:build linux

package snapshots

import (
	"errors"
	"fmt"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/instant"
)

// Taken is what the snapshots of one instant have in common.
type Taken struct {
	At     time.Time
	Moment wire.Moment
	// Dropped says what they lack, as wire.Progress.Dropped does.
	Dropped string
}

// TakenBefore reports whether an earlier try has made all of the snapshots. It fails if only some are there, since the others
// would be of another instant.
func TakenBefore(sources []wire.SnapshotSource) (taken Taken, all bool, err error) {
	places, err := placesOf(sources)
	if err != nil {
		return taken, false, err
	}
	var there int
	for _, source := range sources {
		s, err := Open(source.Base, source.Metadata.ID)
		if refusal, ok := errors.AsType[wire.RefusalError](err); ok && refusal.Kind == wire.Missing {
			continue
		} else if err != nil {
			return taken, false, err
		}
		s.Close()
		if there == 0 {
			taken = Taken{At: s.TakenAt, Moment: s.Moment}
		}
		if s.TakenAt.Equal(taken.At) {
			there++
		}
	}
	if there == 0 {
		return taken, false, nil
	}
	if there < len(sources) {
		return taken, false, fmt.Errorf("only %d of the group's %d snapshots are left from %s, and the others cannot be of that instant; delete the group, and make it again",
			there, len(sources), taken.At.Format(time.RFC3339))
	}
	// That try may have died before its sync, and before it removed the folder that it had emptied.
	for _, source := range sources {
		_ = unix.Rmdir(path.Join(source.Base, wire.SnapshotDir)) // It stays if another helper uses it.
	}
	return taken, true, syncStores(places)
}

// Take makes a snapshot of each of the volumes, which are those of the sources. subvolumes says that they may all be btrfs subvolumes.
func Take(volumes []*instant.Volume, sources []wire.SnapshotSource, subvolumes bool, pauser instant.Pauser) (Taken, error) {
	places, err := placesOf(sources)
	if err != nil {
		return Taken{}, err
	}
	for _, place := range places {
		// A restore of etcd can ask again for a snapshot whose removal was cut short.
		if err := finishRemoval(place); err != nil {
			return Taken{}, err
		}
	}
	var kept instant.Kept
	if subvolumes {
		kept, err = instant.KeepSubvolumes(volumes, pauser)
		subvolumes = !errors.Is(err, instant.ErrNoSubvolumes)
	}
	if !subvolumes {
		kept, err = keepTrees(volumes, pauser)
	}
	if err != nil {
		return Taken{}, err
	}
	taken := Taken{At: kept.At.UTC(), Moment: kept.Moment, Dropped: kept.Dropped}
	for i := 0; i < len(sources) && err == nil; i++ {
		m := sources[i].Metadata
		m.TakenAt, m.Moment, m.Subvolume, m.UsedBytes = taken.At, taken.Moment, subvolumes, volumes[i].Size.Bytes
		err = seal(kept.Folders[i], m)
	}
	if err == nil {
		err = publish(kept.Folders, places)
	}
	return taken, errors.Join(err, kept.Remove())
}

func keepTrees(volumes []*instant.Volume, pauser instant.Pauser) (instant.Kept, error) {
	earlier := make([]instant.Earlier, len(volumes))
	for i, v := range volumes {
		if s := newestOf(v); s != nil {
			defer s.Close()
			earlier[i] = instant.Earlier{Folder: s.Folder, At: s.TakenAt}
		}
	}
	return instant.KeepTrees(volumes, earlier, pauser)
}

// newestOf returns nil if the volume's base has no snapshot of it that can be read.
func newestOf(v *instant.Volume) *Snapshot {
	found, _ := List(v.Place.Base())
	var newest wire.FoundSnapshot
	for _, one := range found {
		if one.Volume.PV == v.PV && one.TakenAt.After(newest.TakenAt) {
			newest = one
		}
	}
	s, _ := Open(v.Place.Base(), newest.ID)
	return s
}
