//go:build linux

package transfer

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

func copyDirMetadata(source, target *fstree.Dir) error {
	stat, err := source.Stat()
	if err != nil {
		return err
	}
	return source.Fail("copy", "", copyMetadata(source.FD(), target.FD(), &stat))
}

// copyMetadata sets the owner first, since a change of owner clears setuid bits and file capabilities.
// A descriptor's path leads to the very file, also if that is a symlink.
func copyMetadata(source, target int, stat *unix.Stat_t) error {
	from, to := fstree.FDPath(source), fstree.FDPath(target)
	if err := unix.Fchownat(target, "", int(stat.Uid), int(stat.Gid), unix.AT_EMPTY_PATH); errors.Is(err, unix.EPERM) {
		return fmt.Errorf("set the owner to %d:%d: %w; a copy must keep owners, so on NFS the export needs no_root_squash", stat.Uid, stat.Gid, err)
	} else if err != nil {
		return fmt.Errorf("set the owner: %w", err)
	}
	if err := copyAttributes(from, to); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := unix.Chmod(to, stat.Mode&^unix.S_IFMT); err != nil {
			return fmt.Errorf("set the mode: %w", err)
		}
	}
	return unix.UtimesNano(to, []unix.Timespec{stat.Atim, stat.Mtim})
}

func copyAttributes(from, to string) error {
	names, err := attributeNames(from)
	if err != nil {
		return err
	}
	for _, name := range names {
		value, err := readSized(func(buffer []byte) (int, error) { return unix.Getxattr(from, name, buffer) })
		if errors.Is(err, unix.ENODATA) {
			continue
		} else if err == nil {
			err = unix.Setxattr(to, name, value, 0)
		}
		if err != nil {
			return fmt.Errorf("extended attribute %q: %w", name, err)
		}
	}
	return nil
}

func removeAttributes(dir *fstree.Dir) error {
	names, err := attributeNames(fstree.FDPath(dir.FD()))
	for _, name := range names {
		if name != nfsACL { // Every file on NFS has one.
			err = errors.Join(err, unix.Fremovexattr(dir.FD(), name))
		}
	}
	return dir.Fail("clear the extended attributes of", "", err)
}

const nfsACL = "system.nfs4_acl"

// copied leaves out security labels, which the node's policy sets, and what only CAP_SYS_ADMIN may write.
// NFS also lists views of a file's ACL that cannot be removed, and that few servers let anyone set.
func copied(name string) bool {
	if strings.HasPrefix(name, "system.nfs4_") {
		return name == nfsACL
	}
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.") || name == "security.capability"
}

func attributeNames(path string) ([]string, error) {
	list, err := readSized(func(buffer []byte) (int, error) { return unix.Listxattr(path, buffer) })
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return nil, fmt.Errorf("list extended attributes: %w", err)
	}
	var names []string
	for name := range strings.SplitSeq(string(list), "\x00") {
		if copied(name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// readSized serves calls that tell the size when given no buffer, and ERANGE if the value has grown since.
func readSized(read func([]byte) (int, error)) ([]byte, error) {
	for {
		size, err := read(nil)
		if size == 0 || err != nil {
			return nil, err
		}
		buffer := make([]byte, size)
		if size, err = read(buffer); err == nil {
			return buffer[:size], nil
		} else if !errors.Is(err, unix.ERANGE) {
			return nil, err
		}
	}
}
