//go:build linux

package transfer

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
)

// localChunkBytes is how much the kernel copies between updates of the progress.
const localChunkBytes = 32 << 20

// sharing is whether a mirror's files share their blocks with the source's. Its first file with data decides.
type sharing byte

const (
	sharingUntried sharing = iota
	sharingWorks
	sharingRefused
)

// share gives the file that the writer has open the blocks of its source. It reports false, and does nothing, if the two disks cannot share any.
func (m *Mirror) share(w *writer, from *content) (bool, error) {
	if m.sharing == sharingUntried {
		m.Written.add(w.file, everything)
		if unix.IoctlFileClone(int(w.file.Fd()), int(from.Fd())) != nil {
			m.sharing = sharingRefused
			return false, CheckBytes(m.target, m.unchecked)
		}
		m.sharing = sharingWorks
		m.count.Read.Add(from.size)
		return true, nil
	}
	if !w.created && m.source.Signs.Extents {
		if shared, err := shareDiffering(from, w.file); err == nil {
			m.Written.add(w.file, shared...)
			m.count.Read.Add(from.size)
			return true, nil
		}
	}
	m.Written.add(w.file, everything)
	if err := w.file.Truncate(0); err != nil {
		return true, err
	}
	if unix.IoctlFileClone(int(w.file.Fd()), int(from.Fd())) == nil {
		m.count.Read.Add(from.size)
		return true, nil
	}
	return true, from.extents(localChunkBytes, func(offset, length int64) error {
		if err := m.allow(length); err != nil {
			return err
		}
		m.count.Read.Add(length)
		return copyRange(from.File, w.file, offset, length)
	})
}

// shareDiffering is much quicker than sharing the whole of a file that has many extents, and blocks its writers for less long.
// It returns the ranges that it may have changed.
func shareDiffering(from *content, to *os.File) ([]changes.Range, error) {
	// Only whole blocks can be shared, and no filesystem has larger ones.
	const alignment = 64 << 10
	if err := to.Truncate(from.size); err != nil {
		return nil, err
	}
	ranges, err := changes.Differing(from.File, to, from.size)
	if err != nil {
		return nil, err
	}
	tail := from.size - from.size%alignment
	for _, r := range ranges {
		if end := min(r.End(), tail); r.Offset < end {
			blocks := unix.FileCloneRange{Src_fd: int64(from.Fd()), Src_offset: uint64(r.Offset), Src_length: uint64(end - r.Offset), Dest_offset: uint64(r.Offset)}
			if err := unix.IoctlFileCloneRange(int(to.Fd()), &blocks); err != nil {
				return nil, err
			}
		}
	}
	if len(ranges) == 0 || ranges[len(ranges)-1].End() <= tail {
		return append(ranges, onwardsOf(from.size)), nil
	}
	// A length of 0 reaches to the end, however long the source is by now.
	rest := unix.FileCloneRange{Src_fd: int64(from.Fd()), Src_offset: uint64(tail), Dest_offset: uint64(tail)}
	return append(ranges, onwardsOf(tail)), unix.IoctlFileCloneRange(int(to.Fd()), &rest)
}

// copyRange has the kernel do it.
func copyRange(from, to *os.File, offset, length int64) error {
	for _, file := range []*os.File{from, to} {
		if _, err := file.Seek(offset, io.SeekStart); err != nil {
			return err
		}
	}
	_, err := io.Copy(to, io.LimitReader(from, length))
	return err
}
