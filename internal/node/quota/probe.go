//go:build linux

package quota

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Obstacle says why no limit could be enforced on the filesystem of dir. It returns "" if one could, or if it cannot tell.
// It writes nothing, and needs no capability.
func Obstacle(dir *fstree.Dir) string {
	m, err := mechanismOf(dir)
	if errors.Is(err, errUnsupported) {
		return errUnsupported.Error()
	} else if err != nil {
		return ""
	}
	return m.obstacle(dir)
}

// obstacle falls back on the mount's options, since quotactl refuses a read-only mount and seccomp profiles refuse it altogether.
func (p projects) obstacle(dir *fstree.Dir) string {
	if p.enforced(dir) == nil {
		return ""
	}
	options, err := optionsOf(dir)
	if err != nil || slices.Contains(options, "prjquota") {
		return ""
	}
	return "project quotas are not enforced; " + p.fix
}

// optionsOf asks ext4 itself, since mountinfo leaves out the options that tune2fs has stored on the disk.
func optionsOf(dir *fstree.Dir) ([]string, error) {
	if fstree.FilesystemType(dir.FD()) != unix.EXT4_SUPER_MAGIC {
		return dir.MountOptions()
	}
	stat, err := dir.Stat()
	if err != nil {
		return nil, err
	}
	number := uint64(stat.Dev) //nolint:unconvert // Dev is narrower on some architectures.
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(path.Join("/proc/fs/ext4", path.Base(device), "options"))
	return strings.Fields(string(text)), err
}

// obstacle reads sysfs, where a filesystem has the folder qgroups while its quotas are on.
func (qgroups) obstacle(dir *fstree.Dir) string {
	id, err := BtrfsUUID(dir)
	if err != nil {
		return ""
	}
	return qgroupObstacle(os.DirFS(fmt.Sprint("/sys/fs/btrfs/", id)))
}

func qgroupObstacle(sysfs fs.FS) string {
	// This file is newer than that folder, so a kernel that has neither is not taken for one whose quotas are off.
	if _, err := fs.Stat(sysfs, "generation"); err != nil {
		return ""
	}
	if _, err := fs.Stat(sysfs, "qgroups"); errors.Is(err, fs.ErrNotExist) {
		return errQgroupsOff.Error()
	}
	if text, _ := fs.ReadFile(sysfs, "qgroups/inconsistent"); strings.TrimSpace(string(text)) == "1" {
		return errQgroupsInconsistent.Error()
	}
	return ""
}
