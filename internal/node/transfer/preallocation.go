//go:build linux

package transfer

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
)

// From linux/fs.h.
const (
	// The bits for an ioctl's direction differ between architectures.
	ioctlGetXattr     = unix.FS_IOC_GETFLAGS&0xe0000000 | 0x1c581f
	xflagPreallocated = 0x2
)

// allocatedExtents visits the extents that a file has in a range, of which the first and the last may reach beyond it.
func allocatedExtents(fd int, within extent, flush bool, visit func(e extent, unwritten bool)) error {
	extents := changes.ExtentsOf(fd, changes.Range{Offset: within.offset, Length: within.length}, flush)
	for {
		next, ok, err := extents.Next()
		if !ok {
			return err
		}
		visit(extent{next.Offset, next.Length}, next.Unwritten())
	}
}

func unwrittenExtents(fd int, flush bool) (found []extent, err error) {
	err = allocatedExtents(fd, extent{0, math.MaxInt64}, flush, func(e extent, unwritten bool) {
		switch last := len(found) - 1; {
		case !unwritten:
		case last >= 0 && found[last].offset+found[last].length == e.offset:
			found[last].length += e.length
		default:
			found = append(found, e)
		}
	})
	return found, err
}

// preallocated returns, in order, the space that fallocate has given an open regular file and that nothing has been written to.
// It may lie past the file's end. It says nothing about content: only a hole is sure to read as zeros.
func preallocated(fd int, stat *unix.Stat_t) ([]extent, error) {
	if stat.Blocks == 0 || onlySpeculative(fd) {
		return nil, nil
	}
	found, err := unwrittenExtents(fd, false)
	if err != nil {
		return allocatedHoles(fd, stat), nil //nolint:nilerr // Filesystems without a map of extents refuse in many ways.
	}
	if len(found) == 0 {
		return nil, nil
	}
	// Data that is on its way to the disk also lies in unwritten extents.
	if found, err = unwrittenExtents(fd, true); err != nil {
		return nil, fmt.Errorf("find its preallocated space: %w", err)
	}
	return found, nil
}

// onlySpeculative reports whether a file is on XFS and has never seen fallocate. XFS allocates ahead of a growing file by itself.
func onlySpeculative(fd int) bool {
	if fstree.FilesystemType(fd) != unix.XFS_SUPER_MAGIC {
		return false
	}
	var fsxattr [7]uint32
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), ioctlGetXattr, uintptr(unsafe.Pointer(&fsxattr)))
	return errno == 0 && fsxattr[0]&xflagPreallocated == 0
}

// allocatedHoles serves tmpfs and NFS, which show preallocated space as a hole in a file that takes its full size.
func allocatedHoles(fd int, stat *unix.Stat_t) []extent {
	if stat.Blocks*statBlockBytes < stat.Size {
		return nil
	}
	hole, err := unix.Seek(fd, 0, unix.SEEK_HOLE)
	if err != nil || hole >= stat.Size {
		return nil
	}
	return []extent{{hole, stat.Size - hole}}
}

// preallocate gives a file space, and reports false if its filesystem cannot. It changes the file's times, but neither its content
// nor its length. It must follow any truncation, which would free the space again.
func preallocate(fd int, e extent) (kept bool, err error) {
	// XFS wants free space even for a range that is allocated already.
	if isAllocated(fd, e) {
		return true, nil
	}
	err = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, e.offset, e.length)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, e.offset, e.length)
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("preallocate %d bytes: %w", e.length, err)
	}
	// ZFS accepts the call, and reserves nothing.
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return false, err
	}
	return stat.Blocks*statBlockBytes >= e.length, nil
}

func isAllocated(fd int, wanted extent) bool {
	reached := wanted.offset
	err := allocatedExtents(fd, wanted, false, func(e extent, _ bool) {
		if e.offset <= reached {
			reached = max(reached, e.offset+e.length)
		}
	})
	return err == nil && reached >= wanted.offset+wanted.length
}
