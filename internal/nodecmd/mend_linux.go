package nodecmd

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/tree"
)

// withMend adds what to do about the faults that an admin can mend, since the error becomes an event.
func withMend(err error) error {
	var mend string
	switch {
	case errors.Is(err, tree.ErrMount):
		mend = "unmount it on the node"
	case errors.Is(err, tree.ErrSymlink):
		mend = "symlinks below the base path are not followed, so remove it or put a directory there"
	case errors.Is(err, tree.ErrSnapshot):
		mend = "move it out of the volume, or run `btrfs subvolume delete` on it on the node"
	case errors.Is(err, unix.ENOTDIR):
		mend = "move that file out of the way"
	case errors.Is(err, unix.EROFS):
		mend = "make the disk writable or choose another base path"
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		mend = "free some room on the disk, or ask for more if the volume has a size limit"
	case errors.Is(err, unix.EACCES):
		mend = "check the helper pod's user and SELinux level, and root_squash on NFS"
	default:
		return err
	}
	return fmt.Errorf("%w; %s", err, mend)
}
