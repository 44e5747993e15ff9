//go:build linux

// Package changes tells what has changed in a file without reading it: whether at all, by its change time, and where, by its extents.
// Neither is promised by POSIX, so a filesystem is tested before it is believed.
package changes

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Signs are the ways in which a filesystem shows a change. Where it shows none, only reading everything finds one.
type Signs struct {
	// Times says that after Flush every write moves a file's change time, also one through mmap.
	Times bool
	// Settles is how old a change time must be for that to hold.
	Settles time.Duration
	// Reflinks says that a file can be copied by sharing its blocks, and Extents that Differing finds each later write to either.
	Reflinks, Extents bool
}

// SettlesIn returns how long it is until a change time can be trusted. A time far in the future is from before the clock was set back,
// and as good as an old one.
func (s Signs) SettlesIn(changed time.Time) time.Duration {
	const margin = time.Millisecond
	age := Now().Sub(changed)
	if age.Abs() > s.Settles {
		return 0
	}
	return s.Settles - age + margin
}

// local are the filesystems worth testing. On a network filesystem a test would pass, and another node's writes would still be missed.
var local = []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, fstree.ZFSMagic}

// Flush has the kernel write a file's dirty pages out. That protects the mapped ones again, so that the next store moves the change time.
func Flush(file *os.File) error {
	// A write sets the time first. These wait for the inode's lock, which it holds until its data is there: the seek on ext4 and btrfs, the read on XFS.
	if _, err := file.Seek(0, unix.SEEK_DATA); err != nil && !errors.Is(err, unix.ENXIO) {
		return err
	}
	if _, err := file.ReadAt(make([]byte, 1), 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE|unix.SYNC_FILE_RANGE_WAIT_AFTER)
}

// testBytes is three blocks of any filesystem.
const testBytes = 3 * 64 << 10

// Test tries the filesystem of a directory with two files that have no name. One that takes no writes shows no signs.
func Test(dir *fstree.Dir) (signs Signs) {
	if !slices.Contains(local, fstree.FilesystemType(dir.FD())) {
		return signs
	}
	file, err := dir.TempFile()
	if err != nil {
		return signs
	}
	defer file.Close()
	// Data that compresses would get extents whose place says nothing.
	if _, err := io.CopyN(file, rand.Reader, testBytes); err != nil {
		return signs
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, testBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return signs
	}
	defer unix.Munmap(mapped) //nolint:errcheck // It fails only for what is not mapped.
	store := func() error { return storeAt(mapped, testBytes/2) }
	write := func() error {
		_, err := file.WriteAt([]byte{1}, 0)
		return err
	}
	signs.Times = store() == nil && movesTime(file, store) && movesTime(file, write)
	if signs.Times {
		signs.Settles = settles
		signs.Reflinks, signs.Extents = testSharing(dir, file, store)
	}
	return signs
}

// storeAt survives the SIGBUS with which a full disk answers a store.
func storeAt(mapped []byte, at int) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = unix.ENOSPC
		}
	}()
	mapped[at]++
	return nil
}

func movesTime(file *os.File, change func() error) bool {
	var before, after unix.Stat_t
	if unix.Fstat(int(file.Fd()), &before) != nil || Flush(file) != nil {
		return false
	}
	AwaitTick()
	return change() == nil && unix.Fstat(int(file.Fd()), &after) == nil && after.Ctim != before.Ctim
}

func testSharing(dir *fstree.Dir, file *os.File, store func() error) (reflinks, extents bool) {
	clone, err := dir.TempFile()
	if err != nil {
		return false, false
	}
	defer clone.Close()
	if unix.IoctlFileClone(int(clone.Fd()), int(file.Fd())) != nil {
		return false, false
	}
	if kind := fstree.FilesystemType(dir.FD()); kind != unix.XFS_SUPER_MAGIC && kind != unix.BTRFS_SUPER_MAGIC {
		// Only on these is an extent's place known to name its blocks, whichever device has them.
		return true, false
	}
	before, err := Differing(file, clone, testBytes)
	if err != nil || len(before) > 0 || store() != nil {
		return true, false
	}
	after, err := Differing(file, clone, testBytes)
	return true, err == nil && slices.ContainsFunc(after, func(r Range) bool { return r.Offset <= testBytes/2 && testBytes/2 < r.End() })
}

// Expect says, without writing, which signs Test is likely to find.
func Expect(dir *fstree.Dir) Signs {
	kind := fstree.FilesystemType(dir.FD())
	shares := kind == unix.BTRFS_SUPER_MAGIC || kind == unix.XFS_SUPER_MAGIC && xfsHasReflinks(dir)
	return Signs{Times: slices.Contains(local, kind), Reflinks: shares, Extents: shares}
}

// From xfs_fs.h.
const (
	// The bits for an ioctl's direction differ between architectures.
	ioctlGeometry   = unix.FS_IOC_GETFLAGS&0xe0000000 | 0x70587c
	geometryReflink = 1 << 20
)

func xfsHasReflinks(dir *fstree.Dir) bool {
	var geometry struct {
		_     [23]uint32
		flags uint32
		_     [4]uint32
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(dir.FD()), ioctlGeometry, uintptr(unsafe.Pointer(&geometry)))
	return errno == 0 && geometry.flags&geometryReflink != 0
}
