//go:build linux

package transfer

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

const (
	tarBlockBytes = 512
	// maxMapBytes is the longest map of holes that Go's reader accepts, and so the import of an earlier release.
	maxMapBytes = 1 << 20

	attributePrefix = "SCHILY.xattr."
	sparsePrefix    = "GNU.sparse."
	// Go's writer cannot write holes, and drops the records that describe them. It keeps them under this prefix of the same length.
	sparseStandIn = "GNU_sparse."
)

// A record's key ends at "=", so GNU tar escapes that in an attribute's name.
var (
	escapeAttribute   = strings.NewReplacer("%", "%25", "=", "%3D").Replace
	unescapeAttribute = strings.NewReplacer("%25", "%", "%3D", "=").Replace
)

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock, unix.S_IFIFO: tar.TypeFifo,
}

// WriteTar writes a tree as a POSIX tar, with holes in GNU's format 1.0. Its names begin with the header's folder, or else with ".".
// The archive is whole only after EndTar.
// Its result's Skipped counts the sockets, which a tar cannot hold, and Dropped says what no import will bring back.
func WriteTar(to io.Writer, tree Tree, header wire.ExportHeader) (wire.Progress, *Witness, error) {
	p, err := newPacker(to, tree, header.Top())
	if err != nil {
		return wire.Progress{}, nil, err
	}
	header.MarksHoles = true
	if err := p.header(header.Tar()); err != nil {
		return wire.Progress{}, nil, err
	}
	if err := p.directory(tree.Dir); err != nil {
		return wire.Progress{}, nil, err
	}
	err = walk(tree.Dir, 0, p)
	return wire.Progress{Skipped: p.sockets, Dropped: p.lost.String()}, p.witness, err
}

// MarkChanged adds the entry which says that files changed while WriteTar read them.
// A global header would not do: Python's reader refuses one that no entry follows.
func MarkChanged(to io.Writer, dir *fstree.Dir, header wire.ExportHeader) error {
	h, err := directoryHeader(dir, header.Top()+"/")
	if err != nil {
		return err
	}
	h.PAXRecords[commentRecord] = wire.ChangedComment
	return WriteHeader(to, h)
}

// WriteHeader writes an entry that has no data.
func WriteHeader(to io.Writer, h *tar.Header) error { return (&packer{to: to}).header(h) }

// EndTar writes the two empty blocks that end an archive.
func EndTar(to io.Writer) error { return tar.NewWriter(to).Close() }

// packer visits a tree, and writes an entry for each file.
type packer struct {
	to   io.Writer
	root *fstree.Dir
	// folder is the root's name in the archive.
	folder  string
	witness *Witness
	// path is the current directory's, with a slash at its end.
	path    []byte
	linked  hardLinks
	sockets int64
	lost    dropped
	buffer  []byte
	head    bytes.Buffer
}

func newPacker(to io.Writer, tree Tree, folder string) (*packer, error) {
	witness, err := newWitness(tree)
	return &packer{to: to, root: tree.Dir, folder: folder, witness: witness, linked: hardLinks{atRest: tree.AtRest}, buffer: make([]byte, chunkBytes)}, err
}

func (p *packer) enter(dir *fstree.Dir) error {
	if err := p.witness.noteDirectory(dir); err != nil {
		return err
	}
	return p.directory(dir)
}

func (p *packer) directory(dir *fstree.Dir) error {
	p.path = append(append(p.path, p.nameOf(dir)...), '/')
	h, err := directoryHeader(dir, string(p.path))
	if err != nil {
		return dir.Fail("export", "", err)
	}
	p.addExtras(h, readFlags(dir.FD()), nil)
	return dir.Fail("export", "", p.header(h))
}

func directoryHeader(dir *fstree.Dir, name string) (*tar.Header, error) {
	stat, err := dir.Stat()
	if err != nil {
		return nil, err
	}
	m, err := readMetadata(dir.FD(), &stat)
	return m.tarHeader(name), err
}

func (p *packer) addExtras(h *tar.Header, flags inodeFlags, reserved []extent) {
	p.lost.addFlags(flags & lockingFlags)
	if len(reserved) > maxPreallocated {
		p.lost.addPreallocation()
		reserved = nil
	}
	newExtras(flags, reserved).addTo(h)
}

func (p *packer) nameOf(dir *fstree.Dir) string {
	if dir == p.root {
		return p.folder
	}
	return dir.Name()
}

func (p *packer) leave(dir *fstree.Dir) error {
	p.path = p.path[:len(p.path)-len(p.nameOf(dir))-1]
	return nil
}

func (p *packer) file(e *entry) error {
	p.witness.note(&e.stat)
	if e.kind() == unix.S_IFSOCK {
		p.sockets++
		return nil
	}
	first, isLink := p.linked.earlierName(p.root, e)
	if !isLink && e.kind() == unix.S_IFREG {
		return p.witness.tree.Borrowed.instead(e, p.withContent)
	}
	m, err := readMetadata(e.fd, &e.stat)
	if err != nil {
		return err
	}
	h := m.tarHeader(string(p.path) + e.name)
	if isLink {
		h.Typeflag, h.Linkname, h.PAXRecords = tar.TypeLink, p.folder+"/"+first, nil
	}
	return p.header(h)
}

func (p *packer) withContent(e *entry) error {
	m, err := readMetadata(e.fd, &e.stat)
	if err != nil {
		return err
	}
	h := m.tarHeader(string(p.path) + e.name)
	from, err := e.open(0)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := p.witness.watch(from, e.stat.Ino); err != nil {
		return err
	}
	reserved, err := preallocated(int(from.Fd()), &e.stat)
	if err != nil {
		return err
	}
	var pastEnd int64
	for _, r := range reserved {
		pastEnd += max(0, r.offset+r.length-max(r.offset, from.size))
	}
	extents, sparse := []extent{{0, from.size}}, false
	if from.size > 0 && e.stat.Blocks*statBlockBytes-pastEnd < from.size {
		if extents, sparse, err = from.dataMap(); err != nil {
			return err
		}
	}
	if !sparse {
		// Only data lies between them, so one extent says as much.
		reserved = closeGaps(reserved, 1)
	}
	p.addExtras(h, readFlags(int(from.Fd())), reserved)
	return p.regular(h, from, extents, sparse)
}

func (m metadata) tarHeader(name string) *tar.Header {
	h := &tar.Header{
		Format: tar.FormatPAX, Typeflag: tarTypes[m.mode&unix.S_IFMT], Name: name, Linkname: m.target,
		Mode: int64(m.mode &^ unix.S_IFMT), Uid: int(m.uid), Gid: int(m.gid), ModTime: m.modified,
		Devmajor: int64(unix.Major(m.device)), Devminor: int64(unix.Minor(m.device)), PAXRecords: map[string]string{},
	}
	for _, a := range m.attributes {
		h.PAXRecords[attributePrefix+escapeAttribute(a.name)] = a.value
	}
	return h
}

type extent struct{ offset, length int64 }

// dataMap returns what lies between the holes, and whether there are any. Of more holes than a map can list, the smallest count as data.
func (c *content) dataMap() (extents []extent, sparse bool, err error) {
	// No number is larger than the size. The count and the last, empty extent take three more lines.
	lineBytes := len(strconv.FormatInt(c.size, 10)) + len("\n")
	most := (maxMapBytes/lineBytes - 3) / 2
	var data int64
	err = c.extents(1<<62, func(offset, length int64) error {
		extents, data = append(extents, extent{offset, length}), data+length
		if len(extents) == 2*most {
			extents = closeGaps(extents, most)
		}
		return nil
	})
	return closeGaps(extents, most), data < c.size, err
}

// closeGaps joins extents over their smallest gaps until at most so many are left. It reuses the slice.
func closeGaps(extents []extent, most int) []extent {
	surplus := len(extents) - most
	if surplus <= 0 {
		return extents
	}
	gaps := make([]int64, len(extents)-1)
	for i := range gaps {
		gaps[i] = extents[i+1].offset - extents[i].offset - extents[i].length
	}
	slices.Sort(gaps)
	widest := gaps[surplus-1]
	// Of the gaps that are just that wide, only so many are closed.
	ties := surplus - slices.Index(gaps, widest)
	fewer := extents[:1]
	for _, next := range extents[1:] {
		last := &fewer[len(fewer)-1]
		gap := next.offset - last.offset - last.length
		if gap == widest {
			ties--
		}
		if gap < widest || gap == widest && ties >= 0 {
			last.length += gap + next.length
		} else {
			fewer = append(fewer, next)
		}
	}
	return fewer
}

func (p *packer) regular(h *tar.Header, from *content, extents []extent, sparse bool) error {
	for _, e := range extents {
		h.Size += e.length
	}
	var holeMap []byte
	if sparse {
		// The empty extent at the end gives the file its length.
		holeMap = fmt.Appendf(nil, "%d\n", len(extents)+1)
		for _, e := range append(extents, extent{from.size, 0}) {
			holeMap = fmt.Appendf(holeMap, "%d\n%d\n", e.offset, e.length)
		}
		holeMap = append(holeMap, padding(int64(len(holeMap)))...)
		for key, value := range map[string]string{"major": "1", "minor": "0", "name": h.Name, "realsize": strconv.FormatInt(from.size, 10)} {
			h.PAXRecords[sparseStandIn+key] = value
		}
		// A tar that knows no holes unpacks map and data under this name, and so does not pass them off as the file.
		h.Name, h.Size = p.folder+"/GNUSparseFile.0/file", h.Size+int64(len(holeMap))
	}
	if err := p.header(h); err != nil {
		return err
	}
	if _, err := p.to.Write(holeMap); err != nil {
		return err
	}
	for _, e := range extents {
		if err := p.data(from, e); err != nil {
			return err
		}
	}
	_, err := p.to.Write(padding(h.Size))
	return err
}

// data fills up with zeros if the file has shrunk since its header was written.
func (p *packer) data(from *content, e extent) error {
	for end := e.offset + e.length; e.offset < end; e.offset += chunkBytes {
		chunk := p.buffer[:min(chunkBytes, end-e.offset)]
		data, err := from.read(chunk, e.offset)
		if err != nil {
			return err
		}
		clear(chunk[len(data):])
		if _, err := p.to.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

var zeros [4 << 10]byte

func padding(size int64) []byte { return zeros[:-size&(tarBlockBytes-1)] }

func (p *packer) header(h *tar.Header) error {
	p.head.Reset()
	encoder := tar.NewWriter(&p.head)
	if err := encoder.WriteHeader(h); err != nil {
		return err
	}
	// Go leaves the padding of a global header to the next entry.
	p.head.Write(padding(int64(p.head.Len())))
	if _, sparse := h.PAXRecords[sparseStandIn+"name"]; sparse {
		restoreSparseKeys(p.head.Bytes()[tarBlockBytes : p.head.Len()-tarBlockBytes])
	}
	_, err := p.to.Write(p.head.Bytes())
	return err
}

// restoreSparseKeys goes from record to record, each "<length> <key>=<value>\n", since a value may hold any text.
func restoreSparseKeys(records []byte) {
	for len(records) > 0 && records[0] != 0 {
		digits, key, _ := bytes.Cut(records, []byte(" "))
		if bytes.HasPrefix(key, []byte(sparseStandIn)) {
			copy(key, sparsePrefix)
		}
		length, _ := strconv.Atoi(string(digits)) // Go's writer has written it.
		records = records[length:]
	}
}
