package node

import (
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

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
