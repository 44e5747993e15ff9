//go:build linux

package fstree

import (
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ZFSMagic is the type that statfs gives for OpenZFS.
const ZFSMagic = 0x2fc12fc1

// FilesystemType returns the magic number of the filesystem of an open file, or 0 if that is not known.
func FilesystemType(fd int) uint32 {
	var disk unix.Statfs_t
	if unix.Fstatfs(fd, &disk) != nil {
		return 0
	}
	return uint32(disk.Type)
}

// MountOptions returns the options of the directory's filesystem, which are the same for all of its mounts.
func (d *Dir) MountOptions() ([]string, error) {
	own, err := d.mount()
	return own.options(), err
}

// Compresses reports whether data in the directory may take less space than it has bytes.
func (d *Dir) Compresses() bool {
	switch FilesystemType(d.fd) {
	case ZFSMagic, unix.BCACHEFS_SUPER_MAGIC:
		return true
	case unix.BTRFS_SUPER_MAGIC:
		options, _ := d.MountOptions()
		mounted := slices.ContainsFunc(options, func(option string) bool { return strings.HasPrefix(option, "compress") })
		return mounted || d.attributes("")&unix.STATX_ATTR_COMPRESSED != 0
	}
	return false
}

// SameMount reports whether the two are known to have been reached through one mount.
func (d *Dir) SameMount(other *Dir) bool {
	one, errOne := mountID(d.fd)
	two, errTwo := mountID(other.fd)
	return errOne == nil && errTwo == nil && one == two
}

// attributes returns the STATX_ATTR bits of an entry, or for "" of d itself. It returns none if they cannot be read.
func (d *Dir) attributes(name string) uint64 {
	var stat unix.Statx_t
	if unix.Statx(d.fd, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, 0, &stat) != nil {
		return 0
	}
	return stat.Attributes
}

// mount returns the mount that the directory was reached through.
func (d *Dir) mount() (mount, error) {
	id, err := mountID(d.fd)
	if err != nil {
		return mount{}, err
	}
	mounts, err := readMounts("/proc/self")
	if err != nil {
		return mount{}, err
	}
	i := slices.IndexFunc(mounts, func(m mount) bool { return m.id == strings.TrimSpace(id) })
	if i < 0 {
		return mount{}, d.Fail("find the mount of", "", fs.ErrNotExist)
	}
	return mounts[i], nil
}
