//go:build linux

package transfer

import (
	"context"
	"errors"
	"fmt"
	"math"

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

// IsFull reports whether an error is for lack of space.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// checkSpace fails if a copy could not fit even in place of what the target holds. The target is then left as it is.
func checkSpace(target *fstree.Dir, need fstree.Size) error {
	if target.Compresses() {
		need.FileBytes = 0
	}
	if checkInodes(target, need) == nil && CheckBytes(target, need.FileBytes) == nil {
		return nil
	}
	has, err := fstree.Measure(context.Background(), target)
	if err != nil {
		return err
	}
	if err := checkInodes(target, fstree.Size{Inodes: max(0, need.Inodes-has.Inodes)}); err != nil {
		return err
	}
	return CheckBytes(target, max(0, need.FileBytes-has.Bytes))
}

// describeSpace returns the message hasSpace.
func describeSpace(target *fstree.Dir) *message {
	disk := diskOf(target)
	m := &message{op: hasSpace, offset: math.MaxInt64, length: int64(min(disk.Bavail*uint64(disk.Frsize), math.MaxInt64))}
	if disk.Files > 0 {
		m.offset = int64(min(disk.Ffree, math.MaxInt64))
	}
	if uint32(disk.Type) == unix.BTRFS_SUPER_MAGIC {
		// statfs does not show the limit of a qgroup.
		m.marks, m.flags = markUnsure, probeNoCOW(target)
	}
	if empty, _ := target.Empty(); empty {
		// Nothing could be freed.
		m.offset, m.length, m.marks = math.MaxInt64, math.MaxInt64, 0
	}
	return m
}

// probeNoCOW returns that flag if a new file in the directory can have it.
func probeNoCOW(dir *fstree.Dir) inodeFlags {
	fd, err := unix.Openat(dir.FD(), ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	return flagNoCOW &^ applyFlags(fd, flagNoCOW, 0)
}

// bytesPerName is more than a name and its inode take.
const bytesPerName = 4 << 10

// surelyFits reports whether the whole source would fit beside what the target holds, however either filesystem stores it.
func surelyFits(source fstree.Size, space message) bool {
	return space.marks&markUnsure == 0 && source.Names < space.offset && source.Bytes+source.Lengths+source.Names*bytesPerName < space.length
}

// errTight ends a pass that has gone without a pruner.
var errTight = errors.New("the target may be short of space")

// budget is what a pass may still add to its target. One that is nil has no bound.
type budget struct{ inodes, bytes int64 }

// spend fails unless the budget covers making theirs, which may be nothing, equal to a file.
func (b *budget) spend(e *entry, theirs *message) error {
	switch {
	case b == nil:
		return nil
	case theirs.op != hasFile:
		b.inodes--
		b.bytes -= e.allocated() + bytesPerName
	case theirs.length < theirs.offset:
		// A sparse file's data can move.
		b.bytes -= e.allocated()
	default:
		b.bytes -= max(0, e.allocated()-theirs.length)
	}
	if b.inodes < 0 || b.bytes < 0 {
		return errTight
	}
	return nil
}
