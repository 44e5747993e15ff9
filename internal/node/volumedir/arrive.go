//go:build linux

package volumedir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// Arrival is what the controller knows of the directory to which a new volume comes.
type Arrival struct {
	// RequireEmpty refuses a directory that holds anything.
	RequireEmpty bool
	// InUse says that another PV has the directory, so that nothing in it is a leftover.
	InUse bool
	// Shared says that the filesystem is shared, where a helper may run long after another node did its work.
	Shared bool
}

// Arrive writes a new volume's metadata file, unless an earlier try has. It comes before the directory is made,
// and first discards an unfinished copy that another volume left there.
func Arrive(p Place, m wire.Metadata, arrival Arrival) error {
	own := metadataFile{dir: p, pv: m.PV}
	switch was, err := own.read(); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil || m.Role != wire.Incoming && m.Role != wire.Standby:
		return err
	case was.Epoch > m.Epoch || p.mayExist():
		return checkPrepared(was, m)
	}
	if err := Check(p); err != nil {
		return err
	}
	files, err := p.overlappingFiles()
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := p.succeed(file, m, arrival); err != nil {
			return err
		}
	}
	if arrival.RequireEmpty {
		if err := checkEmpty(p); err != nil {
			return err
		}
	}
	// A helper may be allowed to write only to some folders of the base. Its volume then goes without a file.
	return unlessDenied(Adopt(p, m))
}

// succeed deals with another volume's file that a new volume finds.
func (p Place) succeed(file metadataFile, m wire.Metadata, arrival Arrival) error {
	// A file that cannot be read says nothing, which keeps the data.
	other, _ := file.read()
	switch {
	case file.pv == m.PV:
		return nil
	case arrival.Shared && other.Claim.Namespace == m.Claim.Namespace && other.Claim.Name == m.Claim.Name && other.Claim.Created.After(m.Claim.Created):
		return fmt.Errorf("%q was given to a later claim of this name, with the volume %.100q; if that claim is gone, remove %q", file.dir, file.pv, file.place())
	case !file.dir.mayExist() && len(file.dir.names) > len(p.names), other.UnfinishedCopy && arrival.InUse:
		// Either would mislead later: the new volume's workload may make such a directory, and has taken over such a copy.
		return file.remove()
	case other.Role != "" && other.Role != wire.Current && !other.Partial() && !arrival.InUse && file.dir.mayExist():
		return fmt.Errorf("%q holds a copy of volume %.100q, which may be all that is left of it; `orphans` lists it, and `orphans remove` removes it", file.dir, file.pv)
	case !other.UnfinishedCopy:
		return nil
	}
	if err := file.checkUntouched(); err != nil {
		return err
	}
	if err := Delete(file.dir.For(Owner{PV: file.pv, Epoch: other.Epoch})); !errors.Is(err, ErrOtherVolume) {
		return err
	}
	return nil
}

// touchedAfter is how much later than its copy's last sign of life a change must be to count as someone else's.
const touchedAfter = time.Minute

// checkUntouched fails if an unfinished copy has changed since its helper ended, as when an admin has put a backup there.
func (f metadataFile) checkUntouched() error {
	dir, err := f.dir.Open()
	if err != nil {
		return unlessMissing(err)
	}
	defer dir.Close()
	size, err := fstree.Measure(context.Background(), dir)
	if err != nil {
		return err
	}
	info, err := os.Lstat(f.place().String())
	if err != nil || size.Inodes == 1 || size.Changed.Sub(info.ModTime()) < touchedAfter {
		return unlessMissing(err)
	}
	return fmt.Errorf("%q holds an unfinished copy that was changed later; remove the directory to start afresh, or remove %q to keep what it holds", f.dir, f.place())
}

// MarkCopying gives the owner's metadata file the present time, as a sign of life from its copy.
func MarkCopying(p Place) {
	// Without the sign, a leftover is kept and not discarded.
	_ = unix.UtimesNanoAt(unix.AT_FDCWD, p.ownFile().place().String(), nil, unix.AT_SYMLINK_NOFOLLOW)
}

// Adopt writes the volume's metadata file, with every volume that has one there as its predecessor.
func Adopt(p Place, m wire.Metadata) error {
	files, err := p.overlappingFiles()
	if err != nil {
		return err
	}
	m.Predecessors = nil
	for _, file := range files {
		if file.pv != m.PV && len(file.dir.names) <= len(p.names) {
			m.Predecessors = append(m.Predecessors, file.pv)
		}
	}
	slices.Sort(m.Predecessors)
	return metadataFile{dir: p, pv: m.PV}.write(m)
}

// Metadata returns the content of the owner's file. The error is fs.ErrNotExist if it has none.
func Metadata(p Place) (wire.Metadata, error) { return p.ownFile().read() }

// Update changes the owner's metadata file, if it has one.
func Update(p Place, change func(*wire.Metadata)) error {
	m, err := Metadata(p)
	if err != nil {
		return unlessMissing(err)
	}
	change(&m)
	return p.ownFile().rewrite(m)
}

// Refresh writes the metadata file of a volume that is in use, whether it has one, a damaged one or none.
func Refresh(p Place, m wire.Metadata) error {
	dir, err := p.OpenOrMount()
	if err != nil {
		return err
	}
	dir.Close()
	m.MountPoint = p.IsMountPoint()
	if own, unreadable := Metadata(p); unreadable != nil {
		err = Adopt(p, m)
	} else if err = checkCurrent(own, m.Epoch); err == nil {
		m.Predecessors, m.Copy = own.Predecessors, own.Copy
		if own.Epoch >= m.Epoch {
			m.Standing = own.Standing
		}
		err = p.ownFile().rewrite(m)
	}
	if err == nil && !p.mayExist() {
		// The volume was deleted meanwhile.
		return Disown(p)
	}
	return asUnwritable(err)
}

// carryMetadata follows the move of a directory.
// A full disk does not stop a move: the file is then renamed as it is or, failing that, left out.
func carryMetadata(from, to Place) error {
	if own, unreadable := Metadata(from); unreadable == nil {
		own.ReadAt = from.ownFile().asOf(own)
		err := Adopt(to, own)
		if isFull(err) {
			err = metadataFile{dir: to, pv: from.owner.PV}.renameFrom(from.ownFile())
		}
		if unlessFull(err) != nil {
			return err
		}
	}
	return from.forget()
}
