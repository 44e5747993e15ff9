package node

import (
	"errors"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/standby"
	"local-path-provisioner/internal/node/volumedir"
)

// settled returns the work with this before it, if its directory is a standby: the last sync is completed or dropped, and no other can begin.
func settled(work func(step, volumedir.Place) error) func(step, volumedir.Place) error {
	return func(s step, place volumedir.Place) error {
		// Whatever keeps this from looking, the work reports.
		seen, _ := volumedir.Inspect(place)
		if seen.Last == nil || seen.Last.Role != wire.Standby || volumedir.IsMissing(place) {
			return work(s, place)
		}
		if s.Metadata != nil && !s.Settle {
			return errors.New("the directory is a standby, which this command was not made for; use this release's `failover`, `promote` or `restore`")
		}
		asStandby := place.For(volumedir.Owner{PV: seen.Last.PV, Epoch: seen.Last.Epoch})
		release, err := standby.Settle(asStandby, s.hostRoot)
		if err != nil {
			return err
		}
		defer release()
		if s.Metadata == nil {
			return work(s, place)
		}
		return s.makeVolume(work, place, asStandby)
	}
}

// makeVolume does work that gives a standby the metadata file of a volume.
func (s step) makeVolume(work func(step, volumedir.Place) error, place, asStandby volumedir.Place) error {
	was, err := volumedir.Metadata(asStandby)
	if err != nil {
		return err
	}
	if was.Partial() {
		return wire.Refuse(wire.Missing, "the standby holds only a part of the volume")
	}
	// The group's other standbys may still have to see that this one has had their last sync.
	metadata := *s.Metadata
	metadata.Sync, s.Metadata = was.Sync, &metadata
	if err := work(s, place); err != nil || was.PV == metadata.PV {
		return err
	}
	// By that file, a sync of the earlier volume would overwrite the directory.
	return volumedir.Disown(asStandby)
}
