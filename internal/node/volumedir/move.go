//go:build linux

package volumedir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// ErrNothingToMove says that neither end of a move exists.
var ErrNothingToMove = errors.New("does not exist")

// Move renames a directory, never over anything, and prunes the parents that it leaves empty.
// It succeeds if the move has happened already. The metadata file follows, unless next describes a new volume.
func Move(from, to Place, next *wire.Metadata) error {
	present, err := from.Exists()
	if err != nil {
		return err
	}
	moved, _ := to.Exists() // Whatever else has the name, the rename refuses it.
	if !present && !moved {
		return cmp.Or(from.forget(), fmt.Errorf("%q %w", from, ErrNothingToMove))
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
	if err := from.prune(); err != nil {
		return err
	}
	return carryMetadata(from, to, next)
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
		err = errors.New("it is on another mount or in another quota project")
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
