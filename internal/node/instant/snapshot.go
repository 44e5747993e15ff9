//go:build linux

package instant

import (
	"errors"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/transfer"
)

// Snapshot returns the view of btrfs subvolumes. One alone takes no pause. Several take one that does not depend on their data.
func Snapshot(volumes []*Volume, pauser Pauser) (*View, error) {
	view, _, err := snapshotAll(volumes, pauser)
	return view, err
}

func snapshotAll(volumes []*Volume, pauser Pauser) (view *View, snapshots []*snapshot, err error) {
	view = &View{Moment: wire.Moment{Consistency: wire.FromSnapshot}}
	var copies []Copy
	for _, v := range volumes {
		s := &snapshot{volume: v}
		snapshots, copies, view.removals = append(snapshots, s), append(copies, s), append(view.removals, s.remove)
		// A disk that is nearly full already is the one whose data is most wanted elsewhere.
		view.spaces = append(view.spaces, aside.SpaceOf(v.base).OrHalfOfTheRest())
	}
	if len(volumes) == 1 {
		err = snapshots[0].take()
	} else {
		view.Moment, err = Take(copies, pauser)
	}
	if err != nil {
		return nil, nil, errors.Join(err, view.Close())
	}
	for _, s := range snapshots {
		view.Trees = append(view.Trees, transfer.Tree{Dir: s.latest.Dir, AtRest: true})
	}
	return view, snapshots, nil
}

// snapshot is the Copy each of whose passes is a new snapshot.
type snapshot struct {
	volume *Volume
	// earlier is removed once the workload runs, since that takes time.
	latest, earlier *aside.Folder
}

func (s *snapshot) take() error {
	v := s.volume
	folder, err := aside.Make(v.Place.Base(), v.PV, func(parent *fstree.Dir, name string) error {
		if !quota.CanSnapshot(v.Dir, parent) {
			return ErrNoSubvolumes
		}
		return quota.Snapshot(v.Dir, parent, name)
	})
	if err == nil {
		s.latest, s.earlier = folder, s.latest
	}
	return err
}

// CatchUp implements Copy.
func (s *snapshot) CatchUp() (*transfer.Witness, error) {
	witness, err := s.Capture()
	if err != nil {
		return nil, err
	}
	return witness, s.Deliver()
}

// Capture implements Copy. A snapshot flushes every file, as a pass would after noting it.
func (s *snapshot) Capture() (*transfer.Witness, error) {
	witness, err := transfer.Observe(s.volume.Tree)
	if err != nil {
		return nil, err
	}
	return witness, s.take()
}

// Deliver implements Copy.
func (s *snapshot) Deliver() error {
	earlier := s.earlier
	if earlier == nil {
		return nil
	}
	s.earlier = nil
	return earlier.Remove()
}

func (s *snapshot) remove() error {
	err := s.Deliver()
	if s.latest != nil {
		err = errors.Join(err, s.latest.Remove())
	}
	return err
}
