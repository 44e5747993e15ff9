//go:build linux

package fstree

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// openOnMount opens an entry unless it is a symlink or a mount point. Comparing device numbers would not do:
// a bind mount of the same filesystem has the same one, and a btrfs subvolume has another.
func openOnMount(dir int, name string, flags int) (int, error) {
	flags |= unix.O_NOFOLLOW
	how := unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_NO_XDEV}
	fd, err := unix.Openat2(dir, name, &how)
	switch {
	case errors.Is(err, unix.EXDEV):
		return closed, ErrMount
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM):
		// Linux before 5.6 lacks the call, and seccomp profiles of that age answer it with EPERM.
		return openComparingMounts(dir, name, flags)
	}
	return fd, err
}

func openComparingMounts(dir int, name string, flags int) (int, error) {
	outer, err := mountID(dir)
	if err != nil {
		return closed, err
	}
	fd, err := unix.Openat(dir, name, flags, 0)
	if err != nil {
		return closed, err
	}
	inner, err := mountID(fd)
	if err == nil && inner != outer {
		err = ErrMount
	}
	if err != nil {
		_ = unix.Close(fd)
		return closed, err
	}
	return fd, nil
}

func mountID(fd int) (string, error) {
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	if err != nil {
		// Not wrapped: callers take "does not exist" to mean that the entry is gone.
		return "", fmt.Errorf("cannot tell mounts apart without /proc: %s", err.Error())
	}
	for line := range strings.Lines(string(info)) {
		if id, ok := strings.CutPrefix(line, "mnt_id:"); ok {
			return id, nil
		}
	}
	return "", errors.New("cannot tell mounts apart before Linux 3.15")
}

// FDPath returns a short path to an open file, for the calls that take no descriptor.
func FDPath(fd int) string {
	return "/proc/self/fd/" + strconv.Itoa(fd)
}
