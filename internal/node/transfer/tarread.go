//go:build linux

package transfer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

const (
	// What an entry, and a block of data, are taken to need until the result is measured.
	inodeBytes     = 256
	diskBlockBytes = int64(len(zeros))
	// maxSparseBytes bounds the lengths of an archive's sparse files together, since Go's reader spells out each hole.
	maxSparseBytes = 16 << 40
)

var errNoEnd = errors.New("the archive is cut short: it lacks the mark that ends a tar")

// ReadTar makes target hold what a tar holds and nothing else, in at most so many bytes of disk, and syncs it.
// It returns the number of files that had ACLs as text, or attributes of a kind that is not copied. Those are left out.
func ReadTar(from io.Reader, target *fstree.Dir, limit int64) (partial int64, err error) {
	if err := fstree.Clear(target); err != nil {
		return 0, err
	}
	u := &unpacker{writer: newWriter(target), in: &watchedReader{Reader: from}, limit: limit, buffer: make([]byte, chunkBytes)}
	defer u.close()
	if err := u.all(); err != nil {
		return 0, err
	}
	size, err := fstree.Measure(context.Background(), target)
	if err == nil && size.Bytes > limit {
		err = u.tooLarge()
	}
	if err != nil {
		return 0, err
	}
	return u.partial, target.SyncFilesystem()
}

// watchedReader tells what Go's tar reader does not: whether the input ended before the archive did, and whether data was a hole.
type watchedReader struct {
	io.Reader
	count int64
	ended bool
}

func (w *watchedReader) Read(buffer []byte) (int, error) {
	n, err := w.Reader.Read(buffer)
	w.count, w.ended = w.count+int64(n), w.ended || n == 0 && errors.Is(err, io.EOF)
	return n, err
}

// unpacker takes entries in any order. It goes to each one's directory through a writer, and so stays inside the target.
type unpacker struct {
	*writer
	in *watchedReader
	// names lead to the current directory. times has the modification time that the root and each of them are to keep.
	names []string
	times []unix.Timespec

	limit, used, sparse, partial int64
	buffer                       []byte
}

func (u *unpacker) all() error {
	if err := u.noteTime(); err != nil {
		return err
	}
	for archive := tar.NewReader(u.in); ; {
		h, err := archive.Next()
		if err == nil {
			if err = u.entry(h, archive); err != nil && !errors.Is(err, wire.ErrCutShort) {
				err = fmt.Errorf("entry %.200q: %w", h.Name, err)
			}
		}
		switch {
		case u.in.ended:
			return errNoEnd
		case errors.Is(err, io.EOF):
			return u.end()
		case errors.Is(err, tar.ErrHeader):
			return fmt.Errorf("the archive is damaged or cut short near byte %d: %w", u.in.count, err)
		case err != nil:
			return err
		}
	}
}

// end reads on, since only the end of the input shows that its checksums were right.
func (u *unpacker) end() error {
	for {
		n, err := u.in.Read(u.buffer[:diskBlockBytes])
		switch {
		case !bytes.Equal(u.buffer[:n], zeros[:n]):
			return errors.New("more data follows the end of the archive, as if two were joined")
		case errors.Is(err, io.EOF):
			return cmp.Or(u.goTo(nil), u.restoreTime())
		case err != nil:
			return err
		}
	}
}

// namesIn drops a leading slash, as GNU tar does.
func namesIn(path string) ([]string, error) {
	names := wire.Names(path)
	if slices.Contains(names, "..") {
		return nil, fmt.Errorf(`%.200q has "..", which could lead out of the volume`, path)
	}
	return names, nil
}

func (u *unpacker) entry(h *tar.Header, data io.Reader) error {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	names, err := namesIn(h.Name)
	if err != nil {
		return err
	}
	m, err := u.metadataOf(h)
	switch {
	case err != nil:
		return err
	case h.Typeflag == tar.TypeDir:
		if err := u.goTo(names); err != nil {
			return err
		}
		u.times = u.times[:len(names)]
		return cmp.Or(m.set(u.dir.FD(), false), u.noteTime())
	case len(names) == 0:
		return errors.New("it names the volume itself, and is no directory")
	}
	if err := cmp.Or(u.goTo(names[:len(names)-1]), u.take(inodeBytes)); err != nil {
		return err
	}
	name := names[len(names)-1]
	switch h.Typeflag {
	case tar.TypeLink:
		first, err := namesIn(h.Linkname)
		if err != nil || slices.Equal(first, names) {
			return err
		}
		return u.replacing(name, func() error { return u.link(name, strings.Join(first, "/")) })
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		return u.regular(name, h, m, data)
	}
	if m.mode&unix.S_IFMT == 0 {
		return fmt.Errorf("its type %q is not supported; incremental and multi-volume archives are not", h.Typeflag)
	}
	return u.replacing(name, func() error { return u.special(name, m) })
}

// replacing lets the later of two entries with one name win.
func (u *unpacker) replacing(name string, create func() error) error {
	if err := create(); !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := u.dir.Unlink(name); err != nil {
		return err
	}
	return create()
}

func (u *unpacker) metadataOf(h *tar.Header) (metadata, error) {
	m := metadata{
		mode: uint32(h.Mode & 0o7777), uid: uint32(h.Uid), gid: uint32(h.Gid), target: h.Linkname,
		device: unix.Mkdev(uint32(h.Devmajor), uint32(h.Devminor)), accessed: cmp.Or(h.AccessTime, h.ModTime), modified: h.ModTime,
	}
	if min(h.Uid, h.Gid) < 0 || int64(max(h.Uid, h.Gid)) >= math.MaxUint32 {
		return m, fmt.Errorf("its owner %d:%d is out of range", h.Uid, h.Gid)
	}
	for kind, flag := range tarTypes {
		if flag == h.Typeflag {
			m.mode |= kind
		}
	}
	size, partial := 0, false
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, attributePrefix); ok && copied(name) {
			m.attributes, size = append(m.attributes, attribute{unescapeAttribute(name), value}), size+len(name)+len(value)
		} else if ok || strings.HasPrefix(key, "SCHILY.acl.") {
			partial = true
		}
	}
	if partial {
		u.partial++
	}
	return m, u.take(int64(size))
}

func (u *unpacker) take(bytes int64) error {
	if bytes > u.limit-u.used {
		return u.tooLarge()
	}
	u.used += bytes
	return nil
}

func (u *unpacker) tooLarge() error {
	return fmt.Errorf("the archive holds more than the volume's size of %s; give a larger one with --size", humanize.IBytes(uint64(u.limit)))
}

func isSparse(h *tar.Header) bool {
	return h.Typeflag == tar.TypeGNUSparse || h.PAXRecords[sparsePrefix+"major"] != "" || h.PAXRecords[sparsePrefix+"numblocks"] != ""
}

func (u *unpacker) regular(name string, h *tar.Header, m metadata, data io.Reader) error {
	write := u.write
	if isSparse(h) {
		if h.Size > maxSparseBytes-u.sparse {
			return fmt.Errorf("the archive's sparse files are longer than %s together", humanize.IBytes(maxSparseBytes))
		}
		u.sparse, write = u.sparse+h.Size, u.writeSparse
	} else if err := cmp.Or(u.take(h.Size), u.take(-h.Size&(diskBlockBytes-1))); err != nil {
		return err
	}
	if err := u.replacing(name, func() error { return u.open(name, true) }); err != nil {
		return err
	}
	for offset := int64(0); offset < h.Size; offset += chunkBytes {
		chunk, before := u.buffer[:min(chunkBytes, h.Size-offset)], u.in.count
		_, err := io.ReadFull(data, chunk)
		if err == nil && u.in.count > before {
			err = write(offset, chunk)
		}
		if err != nil {
			return err
		}
	}
	return u.finish(h.Size, m)
}

// writeSparse leaves out each block of zeros.
func (u *unpacker) writeSparse(offset int64, data []byte) error {
	for block := range slices.Chunk(data, len(zeros)) {
		if !bytes.Equal(block, zeros[:len(block)]) {
			if err := u.take(diskBlockBytes); err != nil {
				return err
			}
			if err := u.write(offset, block); err != nil {
				return err
			}
		}
		offset += diskBlockBytes
	}
	return nil
}

func (u *unpacker) goTo(names []string) error {
	shared := 0
	for shared < min(len(names), len(u.names)) && names[shared] == u.names[shared] {
		shared++
	}
	for len(u.names) > shared {
		if err := u.up(); err != nil {
			return err
		}
	}
	for _, name := range names[shared:] {
		if err := u.down(name); err != nil {
			return err
		}
	}
	return nil
}

// down gives a directory that has no entry of its own the usual mode.
func (u *unpacker) down(name string) error {
	stat, missing := u.dir.Lstat(name)
	if missing == nil && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return fmt.Errorf("its path leads through %.200q, which is a symlink or a file", name)
	}
	if err := u.enter(name); err != nil {
		return err
	}
	if u.names = append(u.names, name); missing != nil {
		if err := cmp.Or(u.take(inodeBytes), unix.Fchmod(u.dir.FD(), 0o755)); err != nil {
			return err
		}
	}
	return u.noteTime()
}

func (u *unpacker) up() error {
	done := u.dir
	defer done.Close()
	if err := u.restoreTime(); err != nil {
		return err
	}
	u.names, u.times = u.names[:len(u.names)-1], u.times[:len(u.names)]
	var err error
	u.dir, err = done.Up()
	return err
}

func (u *unpacker) noteTime() error {
	stat, err := u.dir.Stat()
	u.times = append(u.times, stat.Mtim)
	return err
}

func (u *unpacker) restoreTime() error {
	return unix.UtimesNano(fstree.FDPath(u.dir.FD()), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, u.times[len(u.names)]})
}
