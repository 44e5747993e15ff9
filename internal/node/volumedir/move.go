//go:build linux

package volumedir

import (
	"errors"
	"fmt"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// ErrNothingToMove says that neither end of a move exists.
var ErrNothingToMove = errors.New("does not exist")

var errOtherMount = errors.New("it is on another mount or in another quota project")

// Move renames a directory, never over anything, and prunes the parents that it leaves empty.
// It succeeds if the move has happened already. The metadata file follows.
func Move(from, to Place) error {
	if err := rename(from, to); err != nil {
		return err
	}
	return carryMetadata(from, to)
}

// Restore is Move for an archive that becomes the volume m. Nobody repeats a restore that is cut short, so the new
// metadata file comes first: the directory has one at either place. A full disk does not stop it.
func Restore(archive, to Place, m wire.Metadata) error {
	m.RestoredFrom = path.Join(archive.names...)
	if !to.mayExist() {
		if err := unlessFull(Adopt(to, m)); err != nil {
			return err
		}
	}
	if err := rename(archive, to); err != nil {
		if !to.mayExist() {
			err = errors.Join(err, Disown(to.For(Owner{PV: m.PV})))
		}
		return err
	}
	return archive.forget()
}

// RestoreOrphan gives a directory to the volume m. If it was an archive whose Restore was cut short, that one's file goes now.
func RestoreOrphan(p Place, m wire.Metadata) error {
	if seen, _ := Inspect(p); seen.Last != nil { // Adopt reports what keeps this from looking.
		archive, err := AtOrArchived(p.base, path.Join(p.base, seen.Last.RestoredFrom))
		if err == nil && archive.names[0] == wire.ArchiveDir && !archive.mayExist() {
			if err := Surrender(archive); err != nil {
				return err
			}
		}
	}
	return Adopt(p, m)
}

func rename(from, to Place) error {
	present, err := from.Exists()
	if err != nil {
		return err
	}
	moved, _ := to.Exists() // Whatever else has the name, the rename refuses it.
	if !present && !moved {
		if err := from.forget(); err != nil {
			return err
		}
		return fmt.Errorf("%q %w", from, ErrNothingToMove)
	}
	if err := to.WithParent(func(target *fstree.Dir) error { return moveInto(from, target, to.Name()) }); err != nil {
		return errors.Join(err, to.prune())
	}
	source, err := from.Nearest()
	if err != nil {
		return err
	}
	defer source.Close()
	if err := source.Sync(); err != nil {
		return err
	}
	return from.prune()
}

func moveInto(from Place, target *fstree.Dir, name string) error {
	source, err := from.Parent()
	if err == nil {
		defer source.Close()
		_, err = source.Lstat(from.Name())
	}
	if errors.Is(err, fs.ErrNotExist) { // An earlier or overlapping try moved it.
		_, err = target.Lstat(name)
		return err
	}
	if err == nil {
		_, err = from.checkOwner()
	}
	if err != nil {
		return err
	}
	switch err = renameNoReplace(source, from.Name(), target, name); {
	case errors.Is(err, unix.EEXIST):
		err = errors.New("it exists already; move one of the two away")
	case errors.Is(err, unix.EXDEV):
		err = errOtherMount
	}
	return target.Fail(fmt.Sprintf("move %q to", from), name, err)
}

func renameNoReplace(source *fstree.Dir, oldName string, target *fstree.Dir, newName string) error {
	err := unix.Renameat2(source.FD(), oldName, target.FD(), newName, unix.RENAME_NOREPLACE)
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOSYS) {
		return err
	}
	// NFS lacks the flag. Looking first loses no data, since a directory can replace only an empty one.
	if _, err := target.Lstat(newName); err == nil {
		return unix.EEXIST
	}
	return unix.Renameat(source.FD(), oldName, target.FD(), newName)
}
