//go:build linux

package clone

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/tree"
)

// diskOf describes a directory's filesystem. One that does not tell its size gives zeros, which pass the checks below.
func diskOf(dir *tree.Dir) (disk unix.Statfs_t) {
	_ = unix.Fstatfs(dir.FD(), &disk)
	return disk
}

func checkInodes(target *tree.Dir, need tree.Size) error {
	if disk := diskOf(target); disk.Files > 0 && uint64(need.Inodes) > disk.Ffree {
		return fmt.Errorf("the copy needs %d inodes, and %d are free: %w", need.Inodes, disk.Ffree, unix.ENOSPC)
	}
	return nil
}

func checkBytes(target *tree.Dir, need int64) error {
	disk := diskOf(target)
	if free := disk.Bavail * uint64(disk.Frsize); disk.Blocks > 0 && uint64(need) > free {
		return fmt.Errorf("the copy needs %s, and %s are free: %w", humanize.IBytes(uint64(need)), humanize.IBytes(free), unix.ENOSPC)
	}
	return nil
}
