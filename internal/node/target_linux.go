package node

import (
	"errors"
	"io/fs"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

// This file keeps the metadata file of a transfer's target true at every moment.

// checkTarget fails if the directory is not this transfer's to overwrite. It reports true for a clone that is finished already.
func (t *transferStep) checkTarget(place volumedir.Place) (done bool, err error) {
	if t.Transfer.Kind != wire.Clone {
		return false, volumedir.CheckIncoming(place, t.Move)
	}
	if err := t.admitCopy(place); err != nil {
		return false, err
	}
	own, err := volumedir.Metadata(place)
	if errors.Is(err, fs.ErrNotExist) || err == nil && own.UnfinishedCopy && (own.Role == "" || t.Move != "") {
		return false, nil
	}
	// A workload may have a finished clone by now, so a late helper does not start it over.
	t.result.Copied = wire.Copied{Moment: wire.Moment{Consistency: own.Copy}}
	return true, err
}

// lockTarget opens the directory, and locks it until it is closed. A helper whose pod was deleted can outlive the start of the next.
func lockTarget(place volumedir.Place) (*fstree.Dir, error) {
	target, err := place.OpenOrMount()
	if err != nil {
		return nil, err
	}
	if !target.TryLock() {
		target.Close()
		return nil, target.Fail("write to", "", errors.New("an earlier helper is still at work there"))
	}
	return target, nil
}

// beginFilling comes before the first write. It looks again, since the wait for the sender has no limit.
func (t *transferStep) beginFilling(place volumedir.Place) error {
	if t.Transfer.Kind == wire.Clone && t.Move == "" {
		return nil
	}
	if err := volumedir.CheckIncoming(place, t.Move); err != nil || t.Transfer.Kind == wire.Clone {
		return err
	}
	return volumedir.Update(place, func(m *wire.Metadata) {
		m.Role, m.Move, m.UnfinishedCopy, m.Copy = wire.Incoming, t.Move, true, wire.Changed
		m.MountPoint = place.IsMountPoint()
	})
}

// passEnded records how old a move's copy is, in case its source is lost.
func (t *transferStep) passEnded(place volumedir.Place, begun time.Time) error {
	if t.Transfer.Kind == wire.Clone {
		return nil
	}
	return volumedir.Update(place, func(m *wire.Metadata) { m.ReadAt = begun.UTC().Truncate(time.Second) })
}

// emptyTarget frees what a copy has taken, once its file says that it is no longer whole.
func emptyTarget(place volumedir.Place, target *fstree.Dir) error {
	if err := volumedir.MarkPartial(place); err != nil {
		return err
	}
	return fstree.Clear(target)
}
