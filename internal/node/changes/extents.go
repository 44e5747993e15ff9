//go:build linux

package changes

import (
	"math"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// From linux/fs.h and linux/fiemap.h.
const (
	ioctlFiemap = 0xc020660b
	fiemapSync  = 0x1

	extentLast      = 0x1
	extentUnwritten = 0x800
	extentMerged    = 0x1000
	extentShared    = 0x2000
)

// Range is a part of a file.
type Range struct{ Offset, Length int64 }

// End is the offset after the last byte.
func (r Range) End() int64 { return r.Offset + r.Length }

// Extent is a range that has blocks.
type Extent struct {
	Range
	place int64
	flags uint32
}

// Unwritten reports whether the blocks are only allocated, and read as zeros.
func (e Extent) Unwritten() bool { return e.flags&extentUnwritten != 0 }

// Shared reports whether another file has the blocks too.
func (e Extent) Shared() bool { return e.flags&extentShared != 0 }

// Blocks returns where they are on the disk. For compressed data that is too long.
func (e Extent) Blocks() Range { return Range{e.place, e.Length} }

// kind leaves out the flags that say nothing of the blocks.
func (e Extent) kind() uint32 { return e.flags &^ (extentLast | extentMerged | extentShared) }

// fiemap is the header of a request, and has the layout that the kernel expects when its entries follow.
type fiemap struct {
	start, length          uint64
	flags, mapped, room, _ uint32
}

type fiemapExtent struct {
	logical, physical, length uint64
	_                         [2]uint64
	flags                     uint32
	_                         [3]uint32
}

// Extents reads those of a file in order, a few at a time.
type Extents struct {
	fd     int
	rest   Range
	flags  uint32
	unread []fiemapExtent
	batch  struct {
		fiemap
		extents [64]fiemapExtent
	}
}

// ExtentsOf returns the extents in a range, of which the first and the last may reach beyond it. With flush, dirty pages are written out first.
func ExtentsOf(fd int, within Range, flush bool) *Extents {
	e := &Extents{fd: fd, rest: within}
	if flush {
		e.flags = fiemapSync
	}
	return e
}

// Next reports false after the last.
func (e *Extents) Next() (next Extent, ok bool, err error) {
	if len(e.unread) == 0 && e.rest.Length > 0 {
		if err := e.fill(); err != nil {
			return next, false, err
		}
	}
	if len(e.unread) == 0 {
		return next, false, nil
	}
	raw := e.unread[0]
	e.unread = e.unread[1:]
	return Extent{Range: Range{int64(raw.logical), int64(raw.length)}, place: int64(raw.physical), flags: raw.flags}, true, nil
}

func (e *Extents) fill() error {
	e.batch.fiemap = fiemap{start: uint64(e.rest.Offset), length: uint64(e.rest.Length), flags: e.flags, room: uint32(len(e.batch.extents))}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(e.fd), ioctlFiemap, uintptr(unsafe.Pointer(&e.batch))); errno != 0 {
		return errno
	}
	// Flushing for each batch would wait for a busy writer again and again.
	e.unread, e.flags = e.batch.extents[:e.batch.mapped], 0
	end, reached := e.rest.End(), e.rest.End()
	if n := len(e.unread); n > 0 && e.unread[n-1].flags&extentLast == 0 {
		reached = int64(e.unread[n-1].logical + e.unread[n-1].length)
	}
	e.rest = Range{reached, end - reached}
	return nil
}

// layout answers, for offsets that only grow, where a file has its data.
type layout struct {
	extents *Extents
	current Extent
}

// What layout.at gives in place of a place on the disk.
const (
	hole    = -1
	unknown = -2
)

// at returns the place of an offset, and the offset up to which the places follow on from it.
func (l *layout) at(offset int64) (place, until int64, err error) {
	for l.current.End() <= offset {
		var ok bool
		if l.current, ok, err = l.extents.Next(); err != nil {
			return 0, 0, err
		} else if !ok {
			l.current = Extent{Range: Range{Offset: math.MaxInt64}}
		}
	}
	switch e := l.current; {
	case offset < e.Offset:
		return hole, e.Offset, nil
	case e.kind() == extentUnwritten:
		return hole, e.End(), nil
	case e.kind() != 0:
		// The data is compressed, inline or yet to be written, so its place does not name its blocks.
		return unknown, e.End(), nil
	default:
		return e.place + offset - e.Offset, e.End(), nil
	}
}

// Differing returns, in order, the ranges below size in which two files of one filesystem may differ. Everywhere else they have
// the same blocks, or none. That holds however they came about, since a block that is shared is never written in place.
func Differing(a, b *os.File, size int64) ([]Range, error) {
	// The kernel takes microseconds for each extent, and a database's file can have a million. So each core takes a part.
	const smallestPart = 32 << 20
	partBytes := (size/int64(runtime.GOMAXPROCS(0))/smallestPart + 1) * smallestPart
	parts := make([][]Range, (size+partBytes-1)/partBytes)
	var group errgroup.Group
	for i := range parts {
		group.Go(func() (err error) {
			start := int64(i) * partBytes
			parts[i], err = differingWithin(a, b, Range{start, min(partBytes, size-start)})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(parts...), nil
}

func differingWithin(a, b *os.File, within Range) (ranges []Range, err error) {
	first := layout{extents: ExtentsOf(int(a.Fd()), within, true)}
	second := layout{extents: ExtentsOf(int(b.Fd()), within, true)}
	for offset := within.Offset; offset < within.End(); {
		here, untilHere, err := first.at(offset)
		if err != nil {
			return nil, err
		}
		there, untilThere, err := second.at(offset)
		if err != nil {
			return nil, err
		}
		end := min(untilHere, untilThere, within.End())
		switch last := len(ranges) - 1; {
		case here == there && here != unknown:
		case last >= 0 && ranges[last].End() == offset:
			ranges[last].Length += end - offset
		default:
			ranges = append(ranges, Range{offset, end - offset})
		}
		offset = end
	}
	return ranges, nil
}
