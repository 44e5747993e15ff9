//go:build linux

package quota

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

var (
	errQgroupsOff          = errors.New("btrfs quotas are off; run `btrfs quota enable` on this filesystem")
	errQgroupsInconsistent = errors.New("btrfs has lost count of its quotas; run `btrfs quota rescan -w` on this filesystem")
)

// qgroups limits directories on btrfs, by making them subvolumes.
type qgroups struct{}

func (qgroups) kind() string { return qgroupKind }

func (qgroups) enforced(dir *fstree.Dir) error {
	status, err := findItem(dir, itemKey{tree: quotaTree, kind: qgroupStatusItem})
	if errors.Is(err, fs.ErrNotExist) {
		return errQgroupsOff
	} else if err != nil {
		return err
	}
	if flags := binary.LittleEndian.Uint64(status[statusFlagsOffset:]); flags&statusInconsistent != 0 {
		return errQgroupsInconsistent
	}
	return nil
}

func (q qgroups) claim(parent *fstree.Dir, name string) (uint64, error) {
	// Against a second helper for the same volume, whose new subvolume the rmdir below could hit.
	if err := unix.Flock(parent.FD(), unix.LOCK_EX); err != nil {
		return 0, parent.Fail("lock", "", err)
	}
	defer unix.Flock(parent.FD(), unix.LOCK_UN) //nolint:errcheck // Closing unlocks too.
	if number, err := q.numberAt(parent, name); number != 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return number, err
	}
	if err := parent.Rmdir(name); errors.Is(err, unix.ENOTEMPTY) {
		return 0, parent.Fail("limit", name, errUnlimitedData)
	} else if err != nil {
		return 0, err
	}
	var args volumeArgs
	copy(args.name[:len(args.name)-1], name)
	if err := ioctl(parent, subvolumeCreate, &args); err != nil {
		return 0, parent.Fail("make the subvolume", name, err)
	}
	return q.numberAt(parent, name)
}

func (q qgroups) numberAt(parent *fstree.Dir, name string) (uint64, error) {
	dir, err := parent.Child(name)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	return q.number(parent, dir)
}

func (qgroups) number(_, dir *fstree.Dir) (uint64, error) {
	stat, err := dir.Stat()
	if err != nil || stat.Ino != subvolumeInode {
		return 0, err
	}
	args := inodeLookupArgs{inode: subvolumeInode}
	err = ioctl(dir, inodeLookup, &args)
	return args.subvolume, dir.Fail("identify the subvolume", "", err)
}

func (qgroups) limit(dir *fstree.Dir, number uint64) (int64, error) {
	item, err := findItem(dir, itemKey{tree: quotaTree, kind: qgroupLimitItem, minOffset: number, maxOffset: number})
	if err != nil || binary.LittleEndian.Uint64(item)&limitReferenced == 0 {
		return 0, err
	}
	return int64(binary.LittleEndian.Uint64(item[maxReferencedOffset:])), nil
}

func (qgroups) setLimit(dir *fstree.Dir, number uint64, bytes int64) error {
	args := qgroupLimitArgs{qgroup: number, flags: limitReferenced, maxReferenced: uint64(bytes)}
	return ioctl(dir, qgroupLimit, &args)
}

func (q qgroups) clear(dir *fstree.Dir, number uint64) error {
	// The subvolume may have been moved rather than removed, and after a remount btrfs gives ids out again.
	_, err := findItem(dir, itemKey{tree: rootTree, object: number, kind: rootBackrefItem, maxOffset: ^uint64(0)})
	if err == nil {
		return ErrInUse
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return settle(qgroupSettleTime, func() error {
		// The qgroup is busy until the cleaner has freed the subvolume and that is committed. This sync does both.
		if _, err := unix.IoctlRetInt(dir.FD(), filesystemSync); err != nil {
			return err
		}
		// The kernel lets a qgroup be destroyed a moment before its bytes are counted off, and then stops counting
		// for the whole filesystem. Where it has stopped already, they never will be.
		if counted(dir, number) && q.enforced(dir) == nil {
			return ErrInUse
		}
		switch err := ioctl(dir, qgroupCreate, &qgroupCreateArgs{qgroup: number}); {
		case errors.Is(err, unix.EBUSY):
			return ErrInUse
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTCONN): // It is gone, or quotas are off.
			return nil
		default:
			return err
		}
	})
}

// counted reports whether the qgroup had any bytes at the last commit.
func counted(dir *fstree.Dir, number uint64) bool {
	item, err := findItem(dir, itemKey{tree: quotaTree, kind: qgroupInfoItem, minOffset: number, maxOffset: number})
	return err == nil && binary.LittleEndian.Uint64(item[referencedOffset:])|binary.LittleEndian.Uint64(item[exclusiveOffset:]) != 0
}

// used reads sysfs, which needs no privileges and is as new as the last commit: by default 30 seconds at most.
func (qgroups) used(_, dir *fstree.Dir, number uint64) (int64, bool) {
	id, err := BtrfsUUID(dir)
	if err != nil {
		return 0, false
	}
	text, err := os.ReadFile(fmt.Sprintf("/sys/fs/btrfs/%s/qgroups/0_%d/referenced", id, number))
	if err != nil {
		return 0, false
	}
	bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return bytes, err == nil
}
