package node

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// withAdvice adds what to do about the faults that an admin can fix, since the error becomes an event.
func withAdvice(err error) error {
	var fix string
	switch {
	case errors.Is(err, fstree.ErrMount):
		fix = "unmount it on the node"
	case errors.Is(err, fstree.ErrSymlink):
		fix = "symlinks below the base path are not followed, so remove it or put a directory there"
	case errors.Is(err, fstree.ErrSnapshot):
		fix = "move it out of the volume, or run `btrfs subvolume delete` on it on the node"
	case errors.Is(err, unix.ENOTDIR):
		fix = "move that file out of the way"
	case errors.Is(err, unix.EROFS):
		fix = "make the disk writable or choose another base path"
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		fix = "free some space on the disk, or ask for more if the volume has a size limit"
	case errors.Is(err, unix.EACCES):
		fix = "check the helper pod's user and SELinux level, and root_squash on NFS"
	default:
		return err
	}
	return fmt.Errorf("%w; %s", err, fix)
}
