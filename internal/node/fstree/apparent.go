//go:build linux

package fstree

import (
	"context"

	"golang.org/x/sys/unix"
)

// MeasureApparent is Measure for a filesystem that compresses. It also returns what the tree would take on one that does not.
func MeasureApparent(ctx context.Context, dir *Dir) (size Size, apparent int64, err error) {
	var saved int64
	size, err = measure(dir, &meter{stop: ctx.Err, onFile: func(dir *Dir, name string, stat *unix.Stat_t) {
		if allocated := stat.Blocks * StatBlockBytes; stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size > allocated {
			saved += max(0, dir.dataBytes(name, stat.Size)-allocated)
		}
	}})
	return size, size.Bytes + saved, err
}

// dataBytes returns a file's length without its holes. A file that is small, or cannot be read, counts as having none.
func (d *Dir) dataBytes(name string, length int64) int64 {
	const smallFileBytes = 128 << 10
	if length <= smallFileBytes {
		return length
	}
	// The name may be a device's by now, which must not be opened.
	pinned, err := d.OpenEntry(name, unix.O_PATH)
	if err != nil {
		return length
	}
	defer unix.Close(pinned)
	var stat unix.Stat_t
	if unix.Fstat(pinned, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return length
	}
	fd, err := unix.Open(FDPath(pinned), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return length
	}
	defer unix.Close(fd)
	var data int64
	for offset := int64(0); offset < length; {
		start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
		if err != nil {
			break
		}
		if offset, err = unix.Seek(fd, start, unix.SEEK_HOLE); err != nil {
			break
		}
		data += offset - start
	}
	return data
}
