//go:build linux

package fstree

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const readBufferBytes = 32 << 10

type entry struct {
	name string
	ino  uint64
	kind uint8
}

// listing is the part of a directory that was read and not yet visited.
type listing struct {
	files, dirs []string
	complete    bool
}

// read adds about limit further entries. They come in the order of their inodes, which is their order on disk.
func (l *listing) read(dir *Dir, buffer []byte, limit int) error {
	var entries []entry
	for !l.complete && len(entries) < limit {
		n, err := unix.Getdents(dir.fd, buffer)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return dir.Fail("read", "", err)
		}
		l.complete = n <= 0
		entries = appendEntries(entries, buffer[:max(n, 0)])
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.ino, b.ino) })
	for _, e := range entries {
		if dir.isDir(e) {
			l.dirs = append(l.dirs, e.name)
		} else {
			l.files = append(l.files, e.name)
		}
	}
	return nil
}

// appendEntries parses the records of getdents. The standard library's reader drops their inode numbers.
func appendEntries(entries []entry, records []byte) []entry {
	var layout unix.Dirent
	for len(records) > 0 {
		length := binary.NativeEndian.Uint16(records[unsafe.Offsetof(layout.Reclen):])
		name, _, _ := bytes.Cut(records[unsafe.Offsetof(layout.Name):length], []byte{0})
		if string(name) != "." && string(name) != ".." {
			entries = append(entries, entry{
				name: string(name),
				ino:  binary.NativeEndian.Uint64(records),
				kind: records[unsafe.Offsetof(layout.Type)],
			})
		}
		records = records[length:]
	}
	return entries
}

func (d *Dir) isDir(e entry) bool {
	if e.kind != unix.DT_UNKNOWN {
		return e.kind == unix.DT_DIR
	}
	stat, err := d.Lstat(e.name)
	return err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

func (d *Dir) list(limit int) (listing, error) {
	var l listing
	fresh, err := d.Descend(nil)
	if err != nil {
		return l, err
	}
	defer fresh.Close()
	err = l.read(fresh, make([]byte, readBufferBytes), limit)
	return l, err
}

// Empty says whether the directory holds nothing.
func (d *Dir) Empty() (bool, error) {
	l, err := d.list(1)
	return err == nil && len(l.files)+len(l.dirs) == 0, err
}

// Removed says whether the directory has been removed since it was opened. Such a one otherwise reads as empty.
func (d *Dir) Removed() bool {
	if stat, err := d.Stat(); err != nil || stat.Nlink > 0 {
		return false
	}
	// Some filesystems count no links at all.
	fresh, err := d.Descend(nil)
	if err == nil {
		defer fresh.Close()
		_, err = unix.Getdents(fresh.fd, make([]byte, readBufferBytes))
	}
	return errors.Is(err, fs.ErrNotExist)
}

// Entries returns the sorted names of the directories in d, and of all else.
func (d *Dir) Entries() (files, dirs []string, err error) {
	l, err := d.list(math.MaxInt)
	slices.Sort(l.files)
	slices.Sort(l.dirs)
	return l.files, l.dirs, err
}
