//go:build linux

package quota

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// The bits for an ioctl's direction differ between architectures, so take them from known requests.
const (
	directionBits = 0xe0000000
	noData        = unix.BLKFLSBUF & directionBits
	reads         = unix.FS_IOC_GETFLAGS & directionBits
	writes        = unix.FS_IOC_SETFLAGS & directionBits
)

// ioctl takes a request without its size, and an arg with the layout of the kernel's struct.
func ioctl[T any](dir *fstree.Dir, request uintptr, arg *T) error {
	request |= unsafe.Sizeof(*arg) << 16
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(dir.FD()), request, uintptr(unsafe.Pointer(arg)))
	return errorOf(errno)
}

func quotactl[T any](dir *fstree.Dir, command uintptr, project uint64, arg *T) error {
	const projectQuota = 2
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, uintptr(dir.FD()), command<<8|projectQuota, uintptr(project),
		uintptr(unsafe.Pointer(arg)), 0, 0)
	return errorOf(errno)
}

func errorOf(errno unix.Errno) error {
	switch {
	case errno == 0:
		return nil
	case errors.Is(errno, unix.EPERM):
		return fmt.Errorf("%w; the helper needs CAP_SYS_ADMIN outside a user namespace", errno)
	}
	return errno
}
