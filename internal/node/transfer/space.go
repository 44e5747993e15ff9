//go:build linux

package transfer

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// diskOf describes a directory's filesystem. One that does not tell its size gives zeros, which pass the checks below.
func diskOf(dir *fstree.Dir) (disk unix.Statfs_t) {
	_ = unix.Fstatfs(dir.FD(), &disk)
	return disk
}

func checkInodes(target *fstree.Dir, need fstree.Size) error {
	if disk := diskOf(target); disk.Files > 0 && uint64(need.Inodes) > disk.Ffree {
		return fmt.Errorf("the copy needs %d inodes, and %d are free: %w", need.Inodes, disk.Ffree, unix.ENOSPC)
	}
	return nil
}

// CheckBytes fails if so many bytes are not free for a copy.
func CheckBytes(target *fstree.Dir, need int64) error {
	disk := diskOf(target)
	if free := disk.Bavail * uint64(disk.Frsize); disk.Blocks > 0 && uint64(need) > free {
		return fmt.Errorf("the copy needs %s, and %s are free: %w", humanize.IBytes(uint64(need)), humanize.IBytes(free), unix.ENOSPC)
	}
	return nil
}
