//go:build linux

package quota

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

// Our project ids lie far from those that admins, the kubelet and container runtimes count up from.
// The range is no wider because XFS keeps a record of every id ever used.
const (
	firstProject  = 1 << 30
	projectCount  = 1 << 18
	claimAttempts = 1000
)

func isOurProject(number uint64) bool {
	return number >= firstProject && number < firstProject+projectCount
}

// From linux/fs.h, linux/quota.h and linux/dqblk_xfs.h.
const (
	fsGetXattr         = reads | 'X'<<8 | 31
	fsSetXattr         = writes | 'X'<<8 | 32
	flagProjectInherit = 0x200

	quotaGet         = 0x800007
	quotaSet         = 0x800008
	quotaState       = 'X'<<8 | 8
	validBlockLimits = 1
	projectsEnforced = 1 << 5
	quotaBlockBytes  = 1024
)

type fsxattr struct {
	flags   uint32
	_       [2]uint32 // Go passes these back as the kernel filled them.
	project uint32
	_       [3]uint32
}

//nolint:unused // Comparing a whole record reads every named field.
type dqblk struct {
	hardBlocks, softBlocks, usedBytes  uint64
	hardInodes, softInodes, usedInodes uint64
	_                                  [2]uint64
	valid                              uint32
	_                                  uint32
}

type quotaStatV struct {
	version, _ uint8
	flags      uint16
	_          [156]byte
}

// projects limits directories on XFS and ext4.
type projects struct{ fix string }

func (projects) kind() string { return projectKind }

// enforced asks for the state, because ext4 without prjquota accepts every limit and enforces none.
func (p projects) enforced(dir *fstree.Dir) error {
	state := quotaStatV{version: 1}
	err := quotactl(dir, quotaState, 0, &state)
	switch {
	case errors.Is(err, unix.ENOSYS):
		return fmt.Errorf("project quotas are off, or the kernel is older than 5.14 or lacks them; %s", p.fix)
	case err != nil && !quotasOff(err):
		return err
	case state.flags&projectsEnforced == 0:
		return fmt.Errorf("project quotas are not enforced; %s", p.fix)
	}
	return nil
}

func quotasOff(err error) bool {
	return errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EINVAL)
}

func (p projects) claim(parent *fstree.Dir, name string) (uint64, error) {
	dir, err := volumedir.MakeChild(parent, name)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	// Against a second helper for the same volume. Closing unlocks.
	if err := unix.Flock(dir.FD(), unix.LOCK_EX); err != nil {
		return 0, dir.Fail("lock", "", err)
	}
	if number, err := p.number(parent, dir); number != 0 || err != nil {
		return number, err
	}
	if empty, err := dir.Empty(); err != nil {
		return 0, err
	} else if !empty {
		return 0, dir.Fail("limit", "", errUnlimitedData)
	}
	number, err := takeAny(dir, func() uint64 { return firstProject + rand.Uint64N(projectCount) })
	return number, dir.Fail("give a project id to", "", err)
}

func takeAny(dir *fstree.Dir, candidate func() uint64) (uint64, error) {
	for range claimAttempts {
		number := candidate()
		if taken, err := take(dir, number); taken || err != nil {
			return number, err
		}
	}
	return 0, errors.New("none is free")
}

// take gives dir the project unless something else has it. Helpers with different bases on one filesystem share
// no lock, so the kernel's count of the project's inodes decides: of two that join at once, the later sees both.
// Only the winner sets the inherit flag, so a helper that dies in between has not taken the id.
func take(dir *fstree.Dir, number uint64) (bool, error) {
	if before, err := readQuota(dir, number); err != nil || before != (dqblk{}) {
		return false, err
	}
	if err := setProject(dir, number, 0); err != nil {
		return false, err
	}
	if after, err := readQuota(dir, number); err != nil || after.usedInodes != 1 {
		return false, err
	}
	return true, setProject(dir, number, flagProjectInherit)
}

func setProject(dir *fstree.Dir, number uint64, inherit uint32) error {
	var attr fsxattr
	if err := ioctl(dir, fsGetXattr, &attr); err != nil {
		return err
	}
	attr.project = uint32(number)
	attr.flags = attr.flags&^flagProjectInherit | inherit
	return ioctl(dir, fsSetXattr, &attr)
}

func readQuota(dir *fstree.Dir, number uint64) (dqblk, error) {
	var quota dqblk
	err := quotactl(dir, quotaGet, number, &quota)
	if errors.Is(err, unix.ENOENT) { // XFS, for an id that is not in use.
		return dqblk{}, nil
	}
	quota.valid = 0
	return quota, err
}

func (projects) number(parent, dir *fstree.Dir) (uint64, error) {
	var inherited, own fsxattr
	if err := errors.Join(ioctl(parent, fsGetXattr, &inherited), ioctl(dir, fsGetXattr, &own)); err != nil {
		return 0, dir.Fail("read the project of", "", err)
	}
	if own.flags&flagProjectInherit == 0 || own.project == inherited.project || !isOurProject(uint64(own.project)) {
		return 0, nil
	}
	return uint64(own.project), nil
}

func (projects) limit(dir *fstree.Dir, number uint64) (int64, error) {
	quota, err := readQuota(dir, number)
	return int64(quota.hardBlocks * quotaBlockBytes), err
}

func (projects) setLimit(dir *fstree.Dir, number uint64, bytes int64) error {
	blocks := (uint64(bytes) + quotaBlockBytes - 1) / quotaBlockBytes
	return quotactl(dir, quotaSet, number, &dqblk{hardBlocks: blocks, valid: validBlockLimits})
}

// clear cannot hit a newer owner: take chooses only ids without a limit, and has an inode in them before it sets one.
func (p projects) clear(dir *fstree.Dir, number uint64) error {
	return settle(projectSettleTime, func() error {
		quota, err := readQuota(dir, number)
		switch {
		case quotasOff(err):
			return nil
		case err != nil || quota.hardBlocks == 0:
			return err
		case quota.usedInodes > 0:
			return ErrInUse
		}
		return p.setLimit(dir, number, 0)
	})
}

// used asks statfs, which answers for the project and needs no privileges. Newer kernels cap that answer
// at the space left on the disk, so it counts only while the disk has clearly more than the project.
func (projects) used(parent, dir *fstree.Dir, _ uint64) (int64, bool) {
	var disk, project unix.Statfs_t
	if unix.Fstatfs(parent.FD(), &disk) != nil || unix.Fstatfs(dir.FD(), &project) != nil {
		return 0, false
	}
	if project.Blocks >= disk.Blocks || project.Bfree >= disk.Bavail-disk.Bavail/10 {
		return 0, false
	}
	return int64(project.Blocks-project.Bfree) * int64(project.Bsize), true //nolint:unconvert // The width differs between architectures.
}
