//go:build linux

package transfer

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sys/unix"
)

// inodeFlags are what chattr sets on a regular file or a directory.
type inodeFlags uint32

// From linux/fs.h.
const (
	flagCompress   inodeFlags = 0x4
	flagSync       inodeFlags = 0x8
	flagImmutable  inodeFlags = 0x10
	flagAppend     inodeFlags = 0x20
	flagNoDump     inodeFlags = 0x40
	flagNoAtime    inodeFlags = 0x80
	flagNoCompress inodeFlags = 0x400
	flagDirSync    inodeFlags = 0x10000
	flagNoCOW      inodeFlags = 0x800000
	flagCasefold   inodeFlags = 0x40000000

	// lockingFlags are never set on a copy. That takes CAP_LINUX_IMMUTABLE, and no helper could then update or remove the file.
	lockingFlags = flagImmutable | flagAppend
)

// knownFlags are those that a user chooses. The others describe how one filesystem stores a file.
var knownFlags = [...]struct {
	flag   inodeFlags
	letter byte
	name   string
}{
	{flagNoCOW, 'C', "NOCOW"},
	{flagImmutable, 'i', "immutable"},
	{flagAppend, 'a', "append-only"},
	{flagCasefold, 'F', "case-insensitive"},
	{flagCompress, 'c', "compress"},
	{flagNoCompress, 'm', "no-compress"},
	{flagSync, 'S', "synchronous"},
	{flagDirSync, 'D', "synchronous-directory"},
	{flagNoAtime, 'A', "no-atime"},
	{flagNoDump, 'd', "no-dump"},
}

// known leaves out the flags that are not among knownFlags.
func (f inodeFlags) known() (known inodeFlags) {
	for _, k := range knownFlags {
		known |= f & k.flag
	}
	return known
}

// readFlags takes a regular file or a directory that is open, and not just with O_PATH. A filesystem without flags gives none.
func readFlags(fd int) inodeFlags {
	flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	if err != nil {
		return 0
	}
	return inodeFlags(flags).known()
}

// applyFlags gives a copy the wanted flags of its source, and returns those that it could not. NOCOW holds only if a file is still empty.
//
// parent has the flags of the directory that the source lies in. The copy loses those that it has merely inherited from
// there. It keeps any other, since an admin may have set it on the target's base path.
func applyFlags(fd int, wanted, parent inodeFlags) (missing inodeFlags) {
	if wanted|parent == 0 {
		return 0
	}
	// One at a time, since a filesystem refuses the whole call for one flag that it lacks. Some ignore it instead.
	change := func(set, unset inodeFlags) {
		raw, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
		if changed := inodeFlags(raw)&^unset | set; err == nil && changed != inodeFlags(raw) {
			_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(changed)) // Reading them back shows what held.
		}
	}
	if inherited := parent &^ wanted &^ lockingFlags; inherited != 0 {
		change(0, inherited)
	}
	for _, k := range knownFlags {
		if wanted&^lockingFlags&k.flag != 0 {
			change(k.flag, 0)
		}
	}
	return wanted &^ readFlags(fd)
}

// dropped counts the files and directories whose copies lack something. The zero value is ready for use.
type dropped struct {
	flags         [len(knownFlags)]int
	preallocation int
}

// addFlags counts one file that lacks these flags.
func (d *dropped) addFlags(missing inodeFlags) {
	for i, k := range knownFlags {
		if missing&k.flag != 0 {
			d.flags[i]++
		}
	}
}

// addPreallocation counts one file that lacks its preallocated space.
func (d *dropped) addPreallocation() { d.preallocation++ }

// String returns the sentence for wire.Progress.Dropped, or "" if nothing was dropped.
func (d *dropped) String() string {
	var parts []string
	for i, k := range knownFlags {
		if d.flags[i] > 0 {
			parts = append(parts, fmt.Sprintf("the %s flag (chattr +%c) of %s", k.name, k.letter, english.Plural(d.flags[i], "file", "")))
		}
	}
	if d.preallocation > 0 {
		parts = append(parts, "the preallocated space of "+english.Plural(d.preallocation, "file", ""))
	}
	if len(parts) == 0 {
		return ""
	}
	return "the copy lacks " + english.WordSeries(parts, "and")
}
