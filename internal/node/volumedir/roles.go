//go:build linux

package volumedir

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"local-path-provisioner/internal/api/wire"
)

// This file changes a copy's role. Each change is on disk when it returns.

// CheckIncoming fails unless the directory is the target that a move has prepared, and has not been promoted.
func CheckIncoming(p Place, move string) error {
	own, err := Metadata(p)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%q lacks the metadata file of the move's copy; is its disk mounted, and may helpers write to its base path?", p)
	} else if err != nil {
		return err
	}
	if own.MountPoint && !p.IsMountPoint() {
		return fmt.Errorf("%q was a mount point, and nothing is mounted there", p)
	}
	return checkIncoming(own, p.owner.Epoch, move)
}

func checkIncoming(own wire.Metadata, epoch int64, move string) error {
	switch {
	case own.Epoch > epoch:
		return ahead(own, epoch)
	case own.Role == "" && epoch == 0:
		// An earlier release began the move.
		return nil
	case own.Role != wire.Incoming || own.Move != move:
		return anotherCopy(own)
	}
	return nil
}

// checkPrepared fails unless the file that a move or a standby finds at its directory is from an earlier try.
func checkPrepared(own, m wire.Metadata) error {
	if m.Role == wire.Standby {
		return checkStandby(own, m.Epoch)
	}
	if own.Role == "" && !own.UnfinishedCopy {
		return anotherCopy(own)
	}
	return checkIncoming(own, m.Epoch, m.Move)
}

func anotherCopy(own wire.Metadata) error {
	return fmt.Errorf("the directory holds another copy of the volume, which is %s at epoch %d; `copies` lists it", own.CopyRole(), own.Epoch)
}

// Promote gives the directory the standing in m. Unless the admin has chosen it, it must hold the whole last pass of m's move.
func Promote(p Place, m wire.Metadata, how wire.Promotion) error {
	p = p.For(Owner{PV: m.PV, Epoch: m.Epoch})
	own, unread := Metadata(p)
	promoted := own.Role == wire.Current && own.Epoch == m.Epoch && own.Move == m.Move
	if own.Epoch >= m.Epoch && !promoted {
		return ahead(own, m.Epoch-1)
	}
	if how.Proof != nil && !promoted {
		if err := Prove(p, *how.Proof); err != nil {
			return err
		}
	}
	dir, err := p.OpenOrMount()
	if errors.Is(err, fs.ErrNotExist) {
		return missing("does not exist")
	} else if err != nil {
		return err
	}
	dir.Close()
	switch {
	case own.MountPoint && !p.IsMountPoint():
		return missing("was a mount point, and nothing is mounted there")
	case own.Partial():
		return missing("holds only a part of the volume")
	case how.Standby && !promoted && own.Role != wire.Standby:
		return missing("is not a standby")
	case !how.Chosen && !promoted && (own.Role != wire.Incoming || own.Move != m.Move || own.UnfinishedCopy):
		return missing("does not hold the move's last pass")
	}
	m.MountPoint, m.ReadAt, m.Copy = p.IsMountPoint(), p.ownFile().asOf(own), own.Copy
	if promoted {
		m.Sync = own.Sync
	}
	if unread != nil {
		return asUnwritable(Adopt(p, m))
	}
	// An earlier try is written again, since it may have died before its sync.
	m.Predecessors = own.Predecessors
	if err := asUnwritable(p.ownFile().rewrite(m)); err != nil {
		return err
	}
	p.ownFile().forgetStandby()
	return nil
}

// PromoteArchived is Promote for a chosen copy that must first leave the archive.
func PromoteArchived(archive, to Place, m wire.Metadata) error {
	// Epochs below the new one pass. The file moves as it is, so the copy keeps its role until it has arrived.
	archive = archive.For(Owner{PV: m.PV, Epoch: m.Epoch - 1})
	if err := Move(archive, to); err != nil && !errors.Is(err, ErrNothingToMove) {
		return err
	}
	return Promote(to, m, wire.Promotion{Chosen: true})
}

// Retire marks a copy as retired, and moves it into the archive. If it cannot be moved, as on a full disk or as a mount point, it stays in place.
func Retire(from, to Place) (inPlace bool, err error) {
	if _, err := from.checkOwner(); err != nil {
		return false, err
	}
	err = Update(from, func(m *wire.Metadata) {
		if m.CopyRole() == wire.Current {
			m.Role, m.RetiredAt = wire.Retired, time.Now().UTC().Truncate(time.Second)
		} else if m.Role == wire.Standby && !m.Partial() {
			m.ReadAt = from.ownFile().asOf(*m)
			m.Role, m.RetiredAt, m.UnfinishedCopy = wire.Retired, m.ReadAt.Truncate(time.Second), false
		}
	})
	// Its lower epoch ranks a copy whose disk takes no more writes.
	if err := unlessDenied(unlessFull(err)); err != nil {
		return false, err
	}
	if from.IsMountPoint() {
		return true, nil
	}
	err = Move(from, to)
	if stays, _ := from.Exists(); stays && (isUnwritable(err) || errors.Is(err, errOtherMount)) {
		return true, nil
	}
	return false, err
}

// MarkPartial comes before files are removed from a copy, so that what is left is never promoted.
func MarkPartial(p Place) error {
	if own, err := Metadata(p); err != nil || own.Partial() {
		return unlessMissing(err)
	}
	return Update(p, func(m *wire.Metadata) { m.UnfinishedCopy, m.ReadAt = true, time.Time{} })
}

func isUnwritable(err error) bool { return err != nil && unlessDenied(unlessFull(err)) == nil }

func asUnwritable(err error) error {
	if isUnwritable(err) {
		return errors.Join(err, wire.Refuse(wire.Unwritable, "%v", err))
	}
	return err
}

// Copies returns the base's directories that have a metadata file which wanted accepts.
func Copies(base string, wanted func(wire.Metadata) bool) (copies []wire.Metadata, err error) {
	files, err := Place{base: base}.filesWithin()
	for _, file := range files {
		// A file that cannot be read counts only by its name.
		m, _ := file.read()
		m = file.complete(m)
		if len(file.dir.names) > 0 && wanted(m) && file.dir.mayExist() {
			m.ReadAt = file.asOf(m)
			copies = append(copies, m)
		}
	}
	return copies, err
}
