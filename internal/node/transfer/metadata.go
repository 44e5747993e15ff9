//go:build linux

package transfer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// The kernel's limits on an attribute's name and value, and ours on all of one file's.
const (
	maxAttributeName  = 255
	maxAttributeValue = 64 << 10
	maxAttributeBytes = 4 << 20
)

// metadata is all that is kept of a file but its name and its content.
type metadata struct {
	mode, uid, gid     uint32
	device             uint64
	accessed, modified time.Time
	// target is a symlink's.
	target     string
	attributes []attribute
}

type attribute struct{ name, value string }

// readMetadata takes any descriptor. Its path leads to the very file, also if that is a symlink.
func readMetadata(fd int, stat *unix.Stat_t) (metadata, error) {
	m := metadata{
		mode: stat.Mode, uid: stat.Uid, gid: stat.Gid, device: uint64(stat.Rdev), //nolint:unconvert // Rdev is narrower on some architectures.
		accessed: time.Unix(stat.Atim.Unix()), modified: time.Unix(stat.Mtim.Unix()),
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		text := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fd, "", text)
		if err != nil {
			return m, err
		}
		m.target = string(text[:n])
	}
	path := fstree.FDPath(fd)
	names, err := attributeNames(path)
	slices.Sort(names)
	for _, name := range names {
		value, err := readSized(func(buffer []byte) (int, error) { return unix.Getxattr(path, name, buffer) })
		if errors.Is(err, unix.ENODATA) {
			continue
		} else if err != nil {
			return m, fmt.Errorf("extended attribute %q: %w", name, err)
		}
		m.attributes = append(m.attributes, attribute{name, string(value)})
	}
	return m, err
}

// sum leaves out the time of the last access, which comparing may change.
func (m metadata) sum(size int64) xxh3.Uint128 {
	m.accessed = time.Time{}
	return xxh3.Hash128(binary.AppendVarint(m.appendTo(nil), size))
}

func (m metadata) appendTo(to []byte) []byte {
	for _, number := range []uint64{
		uint64(m.mode), uint64(m.uid), uint64(m.gid), m.device,
		uint64(m.accessed.Unix()), uint64(m.accessed.Nanosecond()), uint64(m.modified.Unix()), uint64(m.modified.Nanosecond()),
	} {
		to = binary.AppendUvarint(to, number)
	}
	to = binary.AppendUvarint(appendText(to, m.target), uint64(len(m.attributes)))
	for _, a := range m.attributes {
		to = appendText(appendText(to, a.name), a.value)
	}
	return to
}

func (d *decoder) metadata() metadata {
	small := func() uint32 { return uint32(d.number(math.MaxUint32)) }
	moment := func() time.Time {
		return time.Unix(int64(d.number(math.MaxUint64)), int64(d.number(uint64(time.Second-1))))
	}
	m := metadata{mode: small(), uid: small(), gid: small(), device: d.number(math.MaxUint64), accessed: moment(), modified: moment(), target: d.text(unix.PathMax)}
	for left, size := d.number(maxAttributeValue), 0; left > 0 && d.err == nil; left-- {
		a := attribute{d.text(maxAttributeName), d.text(maxAttributeValue)}
		size += len(a.name) + len(a.value)
		if size > maxAttributeBytes || !copied(a.name) {
			d.fail(malformed("the extended attribute %q is not one that is copied, or the file has more than 4 MiB of them", a.name))
		}
		m.attributes = append(m.attributes, a)
	}
	return m
}

// set sets the owner first, since a change of owner clears setuid bits and file capabilities.
func (m metadata) set(fd int, symlink bool) error {
	path := fstree.FDPath(fd)
	if err := unix.Fchownat(fd, "", int(m.uid), int(m.gid), unix.AT_EMPTY_PATH); errors.Is(err, unix.EPERM) {
		return fmt.Errorf("set the owner to %d:%d: %w; a copy must keep owners, so on NFS the export needs no_root_squash", m.uid, m.gid, err)
	} else if err != nil {
		return fmt.Errorf("set the owner: %w", err)
	}
	if err := m.setAttributes(path); err != nil {
		return err
	}
	if !symlink {
		if err := unix.Chmod(path, m.mode&^unix.S_IFMT); err != nil {
			return fmt.Errorf("set the mode: %w", err)
		}
	}
	accessed, errAccessed := unix.TimeToTimespec(m.accessed)
	modified, errModified := unix.TimeToTimespec(m.modified)
	if err := errors.Join(errAccessed, errModified); err != nil {
		return fmt.Errorf("set the time to %s on a 32-bit node: %w", m.modified.UTC(), err)
	}
	return unix.UtimesNano(path, []unix.Timespec{accessed, modified})
}

// setAttributes also removes those that the file has inherited, or has from an earlier pass.
func (m metadata) setAttributes(path string) error {
	present, err := attributeNames(path)
	if err != nil {
		return err
	}
	for _, name := range present {
		if name == nfsACL { // Every file on NFS has one.
			continue
		}
		if err := unix.Removexattr(path, name); err != nil {
			return fmt.Errorf("remove the extended attribute %q: %w", name, err)
		}
	}
	for _, a := range m.attributes {
		if err := unix.Setxattr(path, a.name, []byte(a.value), 0); err != nil {
			return m.attributeError(path, a, err)
		}
	}
	return nil
}

// attributeError tells a full disk from a filesystem that limits a file's attributes. ext4 and btrfs answer both with ENOSPC.
func (m metadata) attributeError(path string, a attribute, err error) error {
	// No filesystem's limit is below alwaysFitBytes, and no disk with ampleBytes free is too full for an attribute.
	const entryBytes, alwaysFitBytes, ampleBytes = 20, 900, 1 << 20
	total := 0
	for _, each := range m.attributes {
		total += entryBytes + len(each.name) + len(each.value)
	}
	var disk unix.Statfs_t
	hasSpace := unix.Statfs(path, &disk) == nil && disk.Bavail*uint64(disk.Frsize) >= ampleBytes
	if errors.Is(err, unix.E2BIG) || errors.Is(err, unix.ENOSPC) && hasSpace && total > alwaysFitBytes {
		return fmt.Errorf("the extended attribute %q of %d bytes is more than the target's filesystem holds for one file; "+
			"remove it, or choose a target on XFS or on ext4 with the feature ea_inode", a.name, len(a.value))
	}
	return fmt.Errorf("extended attribute %q: %w", a.name, err)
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
