//go:build linux

package transfer

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

const (
	// blockBytes is the unit in which files are compared. A database's scattered 8 KiB pages cost twice their size.
	blockBytes = 16 << 10
	// chunkBytes is the most that is read, or sent, at once.
	chunkBytes = 16 * blockBytes
)

// visitor is told of a tree's entries in the order of their names. The root is left, but not entered.
type visitor interface {
	enter(dir *fstree.Dir) error
	leave(dir *fstree.Dir) error
	file(f *entry) error
}

// entry is anything but a directory.
type entry struct {
	dir  *fstree.Dir
	name string
	// fd is an O_PATH descriptor. It pins the file without opening it, which a device or a FIFO would notice.
	fd   int
	stat unix.Stat_t
}

func (e *entry) kind() uint32 { return e.stat.Mode & unix.S_IFMT }

// walk passes over what vanishes meanwhile.
func walk(dir *fstree.Dir, depth int, v visitor) error {
	names, err := dir.Sorted()
	if err != nil {
		return err
	}
	for name := range names {
		if err := visit(&entry{dir: dir, name: name}, depth, v); err != nil {
			return err
		}
	}
	return v.leave(dir)
}

func visit(e *entry, depth int, v visitor) (err error) {
	if e.fd, err = e.dir.OpenEntry(e.name, unix.O_PATH); err != nil {
		return unlessVanished(err)
	}
	if err = unix.Fstat(e.fd, &e.stat); err == nil && e.kind() != unix.S_IFDIR {
		err = v.file(e)
	}
	if _ = unix.Close(e.fd); err != nil || e.kind() != unix.S_IFDIR {
		return e.dir.Fail("copy", e.name, err)
	}
	child, err := e.dir.Child(e.name)
	if err != nil {
		return unlessVanished(err)
	}
	return e.dir.Within(child, depth, func() error {
		if err := v.enter(child); err != nil {
			return err
		}
		return walk(child, depth+1, v)
	})
}

// unlessVanished also passes a directory whose name something else has taken.
func unlessVanished(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fstree.ErrSymlink) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

// content is a regular file, open for reading.
type content struct {
	*os.File
	// size is the one at the start, so that reading ends even if the file keeps growing.
	size int64
	// solid says that it is too small to have a hole.
	solid bool
}

func (e *entry) open(flags int) (*content, error) {
	const smallestHole = 4 << 10
	fd, err := unix.Open(fstree.FDPath(e.fd), unix.O_RDONLY|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return nil, err
	}
	return &content{File: os.NewFile(uintptr(fd), "its content"), size: e.stat.Size, solid: e.stat.Size <= smallestHole && e.stat.Blocks > 0}, nil
}

// extents visits what lies between the holes, cut at each multiple of limit.
func (c *content) extents(limit int64, visit func(offset, length int64) error) error {
	for offset := int64(0); offset < c.size; {
		start, end, err := c.nextData(offset)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= c.size {
			return nil
		} else if err != nil {
			return err
		}
		for end = min(end, c.size); start < end; {
			length := min(end-start, limit-start%limit)
			if err := visit(start, length); err != nil {
				return err
			}
			start += length
		}
		offset = end
	}
	return nil
}

func (c *content) nextData(offset int64) (start, end int64, err error) {
	if c.solid {
		return 0, c.size, nil
	}
	if start, err = c.Seek(offset, unix.SEEK_DATA); err == nil {
		end, err = c.Seek(start, unix.SEEK_HOLE)
	}
	return start, end, err
}

// chunks reads what lies between the holes into a buffer of chunkBytes.
func (c *content) chunks(buffer []byte, visit func(offset int64, data []byte) error) error {
	return c.extents(chunkBytes, func(offset, length int64) error {
		n, err := c.ReadAt(buffer[:length], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		return visit(offset, buffer[:n])
	})
}

// blocks cuts a chunk at each multiple of blockBytes.
func blocks(offset int64, data []byte) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		for len(data) > 0 {
			n := min(len(data), int(blockBytes-offset%blockBytes))
			if !yield(offset, data[:n]) {
				return
			}
			offset, data = offset+int64(n), data[n:]
		}
	}
}
