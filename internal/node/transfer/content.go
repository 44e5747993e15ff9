//go:build linux

package transfer

import (
	"errors"
	"io"
	"iter"
	"os"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// content is a regular file, open for reading.
type content struct {
	*os.File
	// size is the one at the start, so that reading ends even if the file keeps growing.
	size int64
	// solid says that it is too small to have a hole.
	solid bool
	// holes is found out at the first hole.
	holes holeTrust
	// onHoleRead, if set, is told of the bytes that were read only to see that they are zeros.
	onHoleRead func(bytes int64)
	// onRead, if set, is shown what read returns.
	onRead func(offset int64, data []byte)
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
		if err != nil {
			return err
		}
		for start < end {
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

// read returns less than the buffer holds if the file has shrunk.
func (c *content) read(buffer []byte, offset int64) ([]byte, error) {
	n, err := c.ReadAt(buffer, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if c.onRead != nil {
		c.onRead(offset, buffer[:n])
	}
	return buffer[:n], nil
}

// chunks reads what lies between the holes into a buffer of chunkBytes.
func (c *content) chunks(buffer []byte, visit func(offset int64, data []byte) error) error {
	return c.extents(chunkBytes, func(offset, length int64) error {
		data, err := c.read(buffer[:length], offset)
		if err != nil {
			return err
		}
		return visit(offset, data)
	})
}

// readThrough shows the whole file to onRead, if that is set.
func (c *content) readThrough(buffer []byte) error {
	if c.onRead == nil {
		return nil
	}
	return c.chunks(buffer, func(int64, []byte) error { return nil })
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
