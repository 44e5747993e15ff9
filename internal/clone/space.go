//go:build linux

package clone

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/tree"
	"local-path-provisioner/internal/usage"
)

// checkInodes and checkBytes pass on a filesystem that does not tell its size.

func checkInodes(target *tree.Dir, need usage.Size) error {
	var disk unix.Statfs_t
	if unix.Fstatfs(target.FD(), &disk) != nil || disk.Files == 0 || uint64(need.Inodes) <= disk.Ffree {
		return nil
	}
	return fmt.Errorf("the copy needs %d inodes, and %d are free: %w", need.Inodes, disk.Ffree, unix.ENOSPC)
}

func checkBytes(target *tree.Dir, need int64) error {
	var disk unix.Statfs_t
	if unix.Fstatfs(target.FD(), &disk) != nil || disk.Blocks == 0 {
		return nil
	}
	if free := disk.Bavail * uint64(disk.Frsize); uint64(need) > free {
		return fmt.Errorf("the copy needs %s, and %s are free: %w", humanize.IBytes(uint64(need)), humanize.IBytes(free), unix.ENOSPC)
	}
	return nil
}
