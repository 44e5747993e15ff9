package node

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/instant"
	"local-path-provisioner/internal/node/snapshots"
	"local-path-provisioner/internal/node/volumedir"
)

// This file has the steps that take and remove snapshots, and what a step needs that reads one.

func (s step) takeSnapshots() error {
	if len(s.Snapshots) == 0 {
		return errors.New("the request describes no snapshot")
	}
	taken, done, err := snapshots.TakenBefore(s.Snapshots)
	if err == nil && !done {
		taken, err = s.takeNewSnapshots()
	}
	if errors.Is(err, aside.ErrNoSpace) {
		return fmt.Errorf("%w; delete some snapshots, or free some space", err)
	}
	s.result.TakenAt, s.result.Moment, s.result.Dropped = taken.At, taken.Moment, taken.Dropped
	return withAdvice(err)
}

func (s step) takeNewSnapshots() (snapshots.Taken, error) {
	var volumes []*instant.Volume
	for _, source := range s.Snapshots {
		place, err := provedPlace(source.Base, source.Path, source.Proof, source.Metadata.Volume.Claim.Name)
		if err != nil {
			return snapshots.Taken{}, err
		}
		v, err := s.openToRead(place, source.Proof.PV)
		if err != nil {
			return snapshots.Taken{}, err
		}
		defer v.Close()
		volumes = append(volumes, v)
	}
	return snapshots.Take(volumes, s.Snapshots, s.Snapshot, s.pauser())
}

func (s step) removeSnapshot() error {
	id, ok := wire.SnapshotAt(s.Path)
	if !ok || path.Dir(s.Path) != wire.SnapshotFolder(s.Base, id) {
		return fmt.Errorf("%q is not in a snapshot", s.Path)
	}
	// A helper that was to take this one may have been killed.
	s.sweep(s.Base)
	found, err := snapshots.Remove(s.Base, id)
	s.result.NothingFound = !found
	return withAdvice(err)
}

// holdSnapshot keeps the snapshot whose tree is at the place from being removed, until release is called. It fails if that is not whole.
// For any other place it does nothing.
func holdSnapshot(place volumedir.Place) (release func(), err error) {
	id, ok := snapshotAt(place)
	if !ok {
		return func() {}, nil
	}
	held, err := snapshots.Open(place.Base(), id)
	if err != nil {
		return nil, err
	}
	return held.Close, nil
}

// areSnapshots reports whether each of the volumes is the tree of a snapshot.
func areSnapshots(volumes []*instant.Volume) bool {
	return !slices.ContainsFunc(volumes, func(v *instant.Volume) bool {
		_, ok := snapshotAt(v.Place)
		return !ok
	})
}

// changesSnapshot reports whether a step that makes, changes or removes a volume has been given a path in a store of snapshots.
func (s step) changesSnapshot(verb wire.Verb) bool {
	changes := verb == wire.Receive || onArchivesToo[verb] != nil || onVolumes[verb] != nil && verb != wire.Export
	return changes && slices.Contains(wire.Names(s.Path+"/"+s.Target), wire.SnapshotStore)
}

func snapshotAt(place volumedir.Place) (id string, ok bool) {
	id, ok = wire.SnapshotAt(place.String())
	return id, ok && path.Dir(place.String()) == wire.SnapshotFolder(place.Base(), id)
}
