//go:build linux

package quota

import (
	"io/fs"

	"github.com/google/uuid"

	"local-path-provisioner/internal/node/fstree"
)

// From linux/btrfs.h and linux/btrfs_tree.h.
const (
	btrfsIoctl      = 0x94 << 8
	snapshotCreate  = writes | btrfsIoctl | 1
	filesystemSync  = noData | btrfsIoctl | 8
	subvolumeCreate = writes | btrfsIoctl | 14
	treeSearch      = reads | writes | btrfsIoctl | 17
	inodeLookup     = reads | writes | btrfsIoctl | 18
	filesystemInfo  = reads | btrfsIoctl | 31
	qgroupCreate    = writes | btrfsIoctl | 42
	qgroupLimit     = reads | btrfsIoctl | 43
	innerSubvolumes = reads | writes | btrfsIoctl | 61

	rootTree       = 1
	quotaTree      = 8
	firstSubvolume = 256
	subvolumeInode = 256

	rootBackrefItem  = 144
	qgroupStatusItem = 240
	qgroupInfoItem   = 242
	qgroupLimitItem  = 244

	statusFlagsOffset   = 16
	statusInconsistent  = 1 << 2
	referencedOffset    = 8
	exclusiveOffset     = 24
	maxReferencedOffset = 8
	limitReferenced     = 1
)

type volumeArgs struct {
	source int64
	name   [4088]byte
}

type innerSubvolumesArgs struct {
	_     [1 + 2*255]uint64
	count uint8
	_     [7]byte
}

type inodeLookupArgs struct {
	subvolume, inode uint64
	_                [4080]byte
}

type filesystemInfoArgs struct {
	_  [2]uint64
	id uuid.UUID
	_  [992]byte
}

// qgroupCreateArgs asks to destroy the qgroup, since its first field is 0.
type qgroupCreateArgs struct{ _, qgroup uint64 }

type qgroupLimitArgs struct {
	qgroup, flags, maxReferenced uint64
	_                            [3]uint64
}

type searchArgs struct {
	tree, minObject, maxObject, minOffset, maxOffset uint64
	_, maxTransaction                                uint64
	minKind, maxKind, items                          uint32
	_                                                [36]byte
	_                                                [32]byte // The header of the first item found.
	item                                             [3960]byte
}

type itemKey struct {
	tree, object         uint64
	kind                 uint32
	minOffset, maxOffset uint64
}

// findItem returns the first matching item of the filesystem's metadata, padded with zeros.
func findItem(dir *fstree.Dir, key itemKey) ([]byte, error) {
	args := searchArgs{
		tree: key.tree, minObject: key.object, maxObject: key.object, minKind: key.kind, maxKind: key.kind,
		minOffset: key.minOffset, maxOffset: key.maxOffset, maxTransaction: ^uint64(0), items: 1,
	}
	if err := ioctl(dir, treeSearch, &args); err != nil {
		return nil, err
	}
	if args.items == 0 {
		return nil, fs.ErrNotExist
	}
	return args.item[:], nil
}

// BtrfsUUID identifies the btrfs filesystem of dir, whose subvolumes each have a device number of their own.
func BtrfsUUID(dir *fstree.Dir) (uuid.UUID, error) {
	var info filesystemInfoArgs
	err := ioctl(dir, filesystemInfo, &info)
	return info.id, err
}
