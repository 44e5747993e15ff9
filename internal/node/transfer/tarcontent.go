//go:build linux

package transfer

import (
	"io"

	"golang.org/x/sys/unix"
)

// An export without wire.ExportHeader.MarksHoles has a file of more extents than this as a plain entry, if its holes were of one size.
const (
	unmarkedExtents  = 20_000
	smallestUnmarked = unmarkedExtents * 2 * tarBlockBytes
)

// regular unpacks a regular file.
func (u *unpacker) regular(name string, e tarEntry, m metadata, x extras) error {
	mayHideHoles := !e.sparse && u.export != nil && !u.export.MarksHoles && e.Size >= smallestUnmarked
	write := u.write
	holes := &holeKeeper{unpacker: u}
	if e.sparse || mayHideHoles {
		write = holes.writeData
	} else if err := u.take(e.Size + -e.Size&(diskBlockBytes-1)); err != nil {
		return err
	}
	if err := u.replacing(name, func() error { return u.open(name, true) }); err != nil {
		return err
	}
	u.lost.addFlags(applyFlags(int(u.file.Fd()), x.flags(), u.levels[len(u.names)].flags))
	for _, next := range e.extents {
		if err := u.copyExtent(next, write); err != nil {
			return err
		}
	}
	reserved := x.preallocated()
	if mayHideHoles && holes.runs < unmarkedExtents/2 && holes.written < e.Size && e.Size <= u.export.UsedBytes {
		// Its zeros were no holes, as in a database's log.
		reserved = []extent{{0, e.Size}}
	}
	if err := u.reserve(e.Size, reserved); err != nil {
		return err
	}
	return u.finish(e.Size, m)
}

// copyExtent cuts the data at each multiple of chunkBytes.
func (u *unpacker) copyExtent(e extent, write func(offset int64, data []byte) error) error {
	for offset, end := e.offset, e.offset+e.length; offset < end; {
		chunk := u.buffer[:min(end-offset, chunkBytes-offset%chunkBytes)]
		if _, err := io.ReadFull(u.archive, chunk); err != nil {
			return err
		}
		if err := write(offset, chunk); err != nil {
			return err
		}
		offset += int64(len(chunk))
	}
	return nil
}

// holeKeeper writes one file, and leaves out each block of zeros, since a map may have left out small holes.
type holeKeeper struct {
	*unpacker
	// runs counts the stretches of data, of which the last ends at end. written is their sum.
	runs         int
	end, written int64
}

func (h *holeKeeper) writeData(offset int64, data []byte) error {
	start := 0
	for at := 0; at < len(data); {
		next := min(len(data), at+int(diskBlockBytes-(offset+int64(at))%diskBlockBytes))
		if isZero(data[at:next]) {
			if err := h.writeRun(offset+int64(start), data[start:at]); err != nil {
				return err
			}
			start = next
		}
		at = next
	}
	return h.writeRun(offset+int64(start), data[start:])
}

func (h *holeKeeper) writeRun(offset int64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	blocksTo := func(end int64) int64 { return (end + diskBlockBytes - 1) / diskBlockBytes }
	end := offset + int64(len(data))
	if err := h.take((blocksTo(end) - max(offset/diskBlockBytes, blocksTo(h.end))) * diskBlockBytes); err != nil {
		return err
	}
	if h.runs == 0 || offset > h.end {
		h.runs++
	}
	h.end, h.written = end, h.written+int64(len(data))
	return h.write(offset, data)
}

// reserve gives the open file its length, and then its preallocated space.
func (u *unpacker) reserve(size int64, extents []extent) error {
	if len(extents) == 0 {
		return nil
	}
	if err := u.file.Truncate(size); err != nil {
		return err
	}
	fd := int(u.file.Fd())
	for _, e := range extents {
		if e.length > u.limit {
			return u.tooLarge()
		}
		var before, after unix.Stat_t
		if err := unix.Fstat(fd, &before); err != nil {
			return err
		}
		kept, err := preallocate(fd, e)
		if err != nil {
			return err
		}
		if !kept {
			u.lost.addPreallocation()
			return nil
		}
		if err := unix.Fstat(fd, &after); err != nil {
			return err
		}
		if err := u.take((after.Blocks - before.Blocks) * statBlockBytes); err != nil {
			return err
		}
	}
	return nil
}
