//go:build linux

package quota

import (
	"errors"

	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

// MakeSubvolume makes the directory a btrfs subvolume, unless it is one. It needs no CAP_SYS_ADMIN.
func MakeSubvolume(place volumedir.Place) error {
	err := place.WithParent(func(parent *fstree.Dir) error {
		if _, err := BtrfsUUID(parent); err != nil {
			return parent.Fail("make a subvolume in", "", errors.New("its filesystem is not btrfs; use a class without the parameter subvolume"))
		}
		_, err := qgroups{}.claim(parent, place.Name())
		if errors.Is(err, errUnlimitedData) {
			return parent.Fail("make a subvolume of", place.Name(), errors.New("it already holds data; move that away, or use a class without the parameter subvolume"))
		}
		return err
	})
	if err != nil {
		return err
	}
	return volumedir.Create(place, volumedir.DefaultAccess())
}

// CanSnapshot reports whether a snapshot in parent would hold all of source. It would show a subvolume inside it as empty.
func CanSnapshot(source, parent *fstree.Dir) bool {
	from, errFrom := BtrfsUUID(source)
	to, errTo := BtrfsUUID(parent)
	stat, errStat := source.Stat()
	if errors.Join(errFrom, errTo, errStat) != nil || from != to || stat.Ino != subvolumeInode {
		return false
	}
	var inner innerSubvolumesArgs
	return ioctl(source, innerSubvolumes, &inner) == nil && inner.count == 0
}

// Snapshot makes a writable snapshot, which is on disk when it returns. Unlike a read-only one, that can be removed as any directory can.
func Snapshot(source, parent *fstree.Dir, name string) error {
	args := volumeArgs{source: int64(source.FD())}
	copy(args.name[:len(args.name)-1], name)
	return parent.Fail("make the snapshot", name, ioctl(parent, snapshotCreate, &args))
}
