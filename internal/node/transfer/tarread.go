//go:build linux

package transfer

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

const (
	// What an entry, and a block of data, are taken to need until the result is measured.
	inodeBytes     = 256
	diskBlockBytes = int64(len(zeros))
)

// Types of GNU's that Go has no names for.
const (
	typeLabel = 'V'
	// typeListedDir is a directory of an incremental archive. Its data lists what the directory held.
	typeListedDir = 'D'
)

// ErrTooLarge is an archive that passes the limit of ReadTar.
var ErrTooLarge = errors.New("the archive holds more than the volume's size")

// ReadTar makes target hold what a tar holds and nothing else, in at most so many bytes of disk, and syncs it.
// Its result's Skipped counts the files that had ACLs as text, or attributes of a kind that is not copied. Those are left out.
func ReadTar(from io.Reader, target *fstree.Dir, limit int64) (wire.Progress, error) {
	if err := fstree.Clear(target); err != nil {
		return wire.Progress{}, err
	}
	u := &unpacker{writer: newWriter(target), archive: &tarReader{in: from}, limit: limit, buffer: make([]byte, chunkBytes)}
	defer u.close()
	if err := u.all(); err != nil {
		return wire.Progress{}, err
	}
	size, err := fstree.Measure(context.Background(), target)
	if err != nil {
		return wire.Progress{}, err
	}
	if size.Bytes > limit {
		return wire.Progress{}, u.tooLarge()
	}
	return wire.Progress{Skipped: u.partial, Moment: wire.Moment{Consistency: u.consistency}, Dropped: u.describeLost()}, target.SyncFilesystem()
}

// unpacker takes entries in any order. It goes to each one's directory through a writer, and so stays inside the target.
type unpacker struct {
	*writer
	archive *tarReader
	// export is nil for a tar that is no export.
	export *wire.ExportHeader
	// names lead to the current directory. levels has an element for the root and for each of them.
	names  []string
	levels []tarLevel

	limit, used int64
	buffer      []byte

	consistency wire.Consistency
	lost        dropped
	// partial counts the files that lack an attribute, and unsaved those that an incremental archive lists and does not hold.
	partial, unsaved int64
}

// tarLevel is a directory that is being filled: the modification time that it is to keep, and the flags that its source had.
type tarLevel struct {
	modified unix.Timespec
	flags    inodeFlags
}

func (u *unpacker) describeLost() string {
	var parts []string
	if text := u.lost.String(); text != "" {
		parts = append(parts, text)
	}
	if u.unsaved > 0 {
		parts = append(parts, fmt.Sprintf("the archive is incremental, and leaves %s to an earlier one", english.Plural(int(u.unsaved), "file", "")))
	}
	return strings.Join(parts, "; ")
}

func (u *unpacker) all() error {
	if err := u.addLevel(0); err != nil {
		return err
	}
	for {
		e, err := u.archive.next()
		switch {
		case errors.Is(err, io.EOF):
			return u.end()
		case errors.Is(err, tar.ErrHeader):
			return fmt.Errorf("the archive is damaged or cut short near byte %d: %w", u.archive.count, err)
		case err != nil:
			return err
		}
		err = u.entry(e)
		if errors.Is(err, wire.ErrCutShort) {
			return err
		} else if err != nil {
			return fmt.Errorf("entry %.200q: %w", e.Name, err)
		}
	}
}

// end reads on, since only the end of the input shows that its checksums were right.
func (u *unpacker) end() error {
	for {
		n, err := u.archive.in.Read(u.buffer[:diskBlockBytes])
		switch {
		case !isZero(u.buffer[:n]):
			return errors.New("more data follows the end of the archive, as if two were joined")
		case errors.Is(err, io.EOF):
			if err := u.goTo(nil); err != nil {
				return err
			}
			return u.restoreTime()
		case err != nil:
			return err
		}
	}
}

// namesIn drops a leading slash, as GNU tar does, and the folder that a claim has in an export of several.
func (u *unpacker) namesIn(path string) ([]string, error) {
	names := wire.Names(path)
	switch {
	case slices.Contains(names, ".."):
		return nil, fmt.Errorf(`%.200q has "..", which could lead out of the volume`, path)
	case u.export == nil || u.export.Folder == "":
		return names, nil
	case len(names) == 0 || names[0] != u.export.Folder:
		return nil, fmt.Errorf("%.200q is not in the claim's folder %.200q", path, u.export.Folder)
	}
	return names[1:], nil
}

func (u *unpacker) entry(e tarEntry) error {
	switch {
	case e.Typeflag == tar.TypeXGlobalHeader:
		header, isExport, err := wire.ExportHeaderOf(e.Header)
		if isExport && len(header.Groups) > 0 {
			return errors.New("it is an export of several claims, which only a later plugin can take apart")
		}
		if isExport {
			u.export = &header
		}
		return err
	case e.Typeflag == typeLabel:
		return nil
	case e.PAXRecords[commentRecord] == wire.ChangedComment:
		u.consistency = wire.Changed
		return nil
	}
	names, err := u.namesIn(e.Name)
	if err != nil {
		return err
	}
	m, err := u.metadataOf(e.Header)
	if err != nil {
		return err
	}
	x, err := extrasOf(e.Header)
	switch {
	case err != nil:
		return err
	case isDirectory(e.Header):
		return u.directory(names, e, m, x)
	case len(names) == 0:
		return errors.New("it names the volume itself, and is no directory")
	}
	if err := u.goTo(names[:len(names)-1]); err != nil {
		return err
	}
	if err := u.take(inodeBytes); err != nil {
		return err
	}
	name := names[len(names)-1]
	switch e.Typeflag {
	case tar.TypeLink:
		first, err := u.namesIn(e.Linkname)
		if err != nil || slices.Equal(first, names) {
			return err
		}
		return u.replacing(name, func() error { return u.link(name, strings.Join(first, "/")) })
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		return u.regular(name, e, m, x)
	}
	if m.mode&unix.S_IFMT == 0 {
		return fmt.Errorf("its type %q is not supported; if this is one part of a multi-volume archive, unpack all parts and pack them again", e.Typeflag)
	}
	return u.replacing(name, func() error { return u.special(name, m) })
}

// isDirectory also goes by a slash at the end of a file's name, as GNU tar does.
func isDirectory(h *tar.Header) bool {
	return h.Typeflag == tar.TypeDir || h.Typeflag == typeListedDir || h.Typeflag == tar.TypeReg && strings.HasSuffix(h.Name, "/")
}

func (u *unpacker) directory(names []string, e tarEntry, m metadata, x extras) error {
	if err := u.goTo(names); err != nil {
		return err
	}
	u.levels = u.levels[:len(names)]
	var parent inodeFlags
	if len(names) > 0 {
		parent = u.levels[len(names)-1].flags
	}
	u.lost.addFlags(applyFlags(u.dir.FD(), x.flags(), parent))
	if err := m.set(u.dir.FD(), false); err != nil {
		return err
	}
	if err := u.countUnsaved(e); err != nil {
		return err
	}
	return u.addLevel(x.flags())
}

// countUnsaved reads a directory's list in an incremental archive. Each name in it follows a letter and ends in a zero.
func (u *unpacker) countUnsaved(e tarEntry) error {
	const notInArchive = 'N'
	var list io.Reader = strings.NewReader(e.PAXRecords["GNU.dumpdir"])
	if e.Typeflag == typeListedDir {
		list = u.archive
	}
	for previous := byte(0); ; {
		n, err := list.Read(u.buffer)
		for _, c := range u.buffer[:n] {
			if previous == 0 && c == notInArchive {
				u.unsaved++
			}
			previous = c
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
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
		} else if ok || strings.HasPrefix(key, "SCHILY.acl.") || key == "SCHILY.fflags" {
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
	return fmt.Errorf("%w of %s", ErrTooLarge, humanize.IBytes(uint64(u.limit)))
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
	u.names = append(u.names, name)
	if missing != nil {
		if err := u.take(inodeBytes); err != nil {
			return err
		}
		if err := unix.Fchmod(u.dir.FD(), 0o755); err != nil {
			return err
		}
	}
	return u.addLevel(0)
}

func (u *unpacker) up() error {
	done := u.dir
	defer done.Close()
	if err := u.restoreTime(); err != nil {
		return err
	}
	u.names, u.levels = u.names[:len(u.names)-1], u.levels[:len(u.names)]
	var err error
	u.dir, err = done.Up()
	return err
}

func (u *unpacker) addLevel(flags inodeFlags) error {
	stat, err := u.dir.Stat()
	u.levels = append(u.levels, tarLevel{stat.Mtim, flags})
	return err
}

func (u *unpacker) restoreTime() error {
	return unix.UtimesNano(fstree.FDPath(u.dir.FD()), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, u.levels[len(u.names)].modified})
}
