//go:build linux

package transfer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

const (
	tarBlockBytes = 512
	// maxExtents keeps a file's map of holes within the 1 MiB that Go's reader accepts.
	maxExtents = 20_000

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

// WriteTar writes dir as a POSIX tar, with holes in GNU's format 1.0. It returns the number of sockets, which a tar cannot hold.
// The archive is whole only after EndTar.
func WriteTar(to io.Writer, dir *fstree.Dir, header wire.ExportHeader) (sockets int64, err error) {
	p := &packer{to: to, root: dir, linked: hardLinks{}, buffer: make([]byte, chunkBytes)}
	if err := p.header(header.Tar()); err != nil {
		return 0, err
	}
	if err := p.enter(dir); err != nil {
		return 0, err
	}
	err = walk(dir, 0, p)
	return p.sockets, err
}

// EndTar writes the two empty blocks that end an archive.
func EndTar(to io.Writer) error { return tar.NewWriter(to).Close() }

// packer visits a tree, and writes an entry for each file.
type packer struct {
	to   io.Writer
	root *fstree.Dir
	// path is the current directory's, with a slash at its end.
	path    []byte
	linked  hardLinks
	sockets int64
	buffer  []byte
	head    bytes.Buffer
}

func (p *packer) enter(dir *fstree.Dir) error {
	p.path = append(append(p.path, p.nameOf(dir)...), '/')
	stat, err := dir.Stat()
	if err != nil {
		return err
	}
	m, err := readMetadata(dir.FD(), &stat)
	if err == nil {
		err = p.header(m.tarHeader(string(p.path)))
	}
	return dir.Fail("export", "", err)
}

func (p *packer) nameOf(dir *fstree.Dir) string {
	if dir == p.root {
		return "."
	}
	return dir.Name()
}

func (p *packer) leave(dir *fstree.Dir) error {
	p.path = p.path[:len(p.path)-len(p.nameOf(dir))-1]
	return nil
}

func (p *packer) file(e *entry) error {
	if e.kind() == unix.S_IFSOCK {
		p.sockets++
		return nil
	}
	m, err := readMetadata(e.fd, &e.stat)
	if err != nil {
		return err
	}
	h := m.tarHeader(string(p.path) + e.name)
	if first, ok := p.linked.earlierName(p.root, e); ok {
		h.Typeflag, h.Linkname, h.PAXRecords = tar.TypeLink, "./"+first, nil
	}
	if h.Typeflag != tar.TypeReg || e.stat.Size == 0 {
		return p.header(h)
	}
	from, err := e.open(0)
	if err != nil {
		return err
	}
	defer from.Close()
	extents := []extent{{0, from.size}}
	if e.stat.Blocks*tarBlockBytes < from.size {
		if extents, err = from.dataMap(); err != nil {
			return err
		}
	}
	return p.regular(h, from, extents)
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

// dataMap returns what lies between the holes. Of too many holes, the smallest count as data.
func (c *content) dataMap() (extents []extent, err error) {
	smallestHole := int64(1)
	add := func(to []extent, next extent) []extent {
		if last := len(to) - 1; last >= 0 && next.offset-to[last].offset-to[last].length < smallestHole {
			to[last].length = next.offset + next.length - to[last].offset
			return to
		}
		return append(to, next)
	}
	err = c.extents(1<<62, func(offset, length int64) error {
		for extents = add(extents, extent{offset, length}); len(extents) > maxExtents; {
			smallestHole *= 2
			fewer := extents[:0]
			for _, next := range extents {
				fewer = add(fewer, next)
			}
			extents = fewer
		}
		return nil
	})
	return extents, err
}

func (p *packer) regular(h *tar.Header, from *content, extents []extent) error {
	for _, e := range extents {
		h.Size += e.length
	}
	var holeMap []byte
	if h.Size < from.size {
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
		h.Name, h.Size = "./GNUSparseFile.0/file", h.Size+int64(len(holeMap))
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
		n, err := from.ReadAt(chunk, e.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		clear(chunk[n:])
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
