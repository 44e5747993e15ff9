//go:build linux

package transfer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// holeTrust says what a filesystem's word is worth when it reports a hole.
type holeTrust byte

const (
	holesUnknown holeTrust = iota
	holesTrusted
	// holesDoubted are read. OpenZFS before 2.1.14 and 2.2.2 can report a hole in fresh data, and a sync does not
	// prevent that, since it writes only the intent log.
	holesDoubted
)

var zfsVersion = sync.OnceValue(func() string {
	text, _ := os.ReadFile("/sys/module/zfs/version") // A version that is unknown counts as old.
	return string(text)
})

func zfsHoleTrust(version string) holeTrust {
	v := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]); err != nil {
		return holesDoubted
	}
	// A patch level of 99 is a development build from any time before the next minor release.
	backported := v[0] == 2 && v[1] == 1 && v[2] >= 14
	if v[2] != 99 && (backported || slices.Compare(v, []int{2, 2, 2}) >= 0) {
		return holesTrusted
	}
	return holesDoubted
}

// nextData returns the first range at or after offset that is no hole. Both ends are the file's size if there is none.
func (c *content) nextData(offset int64) (start, end int64, err error) {
	if c.solid {
		return 0, c.size, nil
	}
	if start, end, err = c.seekData(offset); err != nil || start == offset {
		return start, end, err
	}
	if c.holes == holesUnknown {
		if c.holes, err = c.prepareHoles(); err != nil {
			return 0, 0, err
		}
		return c.nextData(offset)
	}
	if c.holes == holesDoubted {
		return c.dataInHole(offset, start, end)
	}
	return start, end, nil
}

func (c *content) seekData(offset int64) (start, end int64, err error) {
	if start, err = c.Seek(offset, unix.SEEK_DATA); err == nil {
		end, err = c.Seek(start, unix.SEEK_HOLE)
	}
	if errors.Is(err, unix.ENXIO) {
		return c.size, c.size, nil
	}
	return min(start, c.size), min(end, c.size), err
}

// prepareHoles syncs a file on ZFS, so that what was written through mmap counts as data.
func (c *content) prepareHoles() (holeTrust, error) {
	if fstree.FilesystemType(int(c.Fd())) != fstree.ZFSMagic {
		return holesTrusted, nil
	}
	return zfsHoleTrust(zfsVersion()), c.Sync()
}

// dataInHole reads the hole from offset to the data at start. It returns the first block in it that is not all zeros, or else that data.
func (c *content) dataInHole(offset, start, end int64) (int64, int64, error) {
	buffer, empty := make([]byte, min(blockBytes, start-offset)), make([]byte, min(blockBytes, start-offset))
	for offset < start {
		length := min(start-offset, blockBytes-offset%blockBytes)
		n, err := c.ReadAt(buffer[:length], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, 0, err
		}
		if !bytes.Equal(buffer[:n], empty[:n]) {
			return offset, offset + length, nil
		}
		if c.onHoleRead != nil {
			c.onHoleRead(length)
		}
		offset += length
	}
	return start, end, nil
}

// eachHole visits the file's holes.
func (c *content) eachHole(visit func(offset, length int64) error) error {
	for offset := int64(0); offset < c.size; {
		start, end, err := c.nextData(offset)
		if err == nil && start > offset {
			err = visit(offset, start-offset)
		}
		if err != nil {
			return err
		}
		offset = end
	}
	return nil
}
