package tarfile

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"

	"local-path-provisioner/internal/api/wire"
)

// Digest is equal for two exports of the same files, whichever claim and filesystem they came from.
// It covers each file's name, type, mode, owner, link, content, and time in seconds. Holes count as zeros.
type Digest struct {
	Files, Bytes int64
	sum          [sha256.Size]byte
}

// Digest reads the claim to its end. An export has its entries in the order of their names, so one sum does for all.
func (c Claim) Digest() (d Digest, err error) {
	sum, buffer := sha256.New(), make([]byte, bufferBytes)
	archive := tar.NewReader(c)
	for {
		h, err := c.next(archive)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return d, err
		}
		_, _ = fmt.Fprintf(sum, "%q %c %o %d:%d %d %q %d:%d %d\n",
			h.Name, h.Typeflag, h.Mode, h.Uid, h.Gid, h.ModTime.Unix(), h.Linkname, h.Devmajor, h.Devminor, h.Size)
		if _, err := io.CopyBuffer(sum, archive, buffer); err != nil {
			return d, err
		}
		if h.Typeflag != tar.TypeDir {
			d.Files, d.Bytes = d.Files+1, d.Bytes+h.Size
		}
	}
	sum.Sum(d.sum[:0])
	_, err = io.Copy(io.Discard, c)
	return d, err
}

// next returns the next entry that is one of the volume's files, with names from the volume's top.
func (c Claim) next(archive *tar.Reader) (*tar.Header, error) {
	for {
		h, err := archive.Next()
		if err != nil {
			return nil, err
		}
		if h.Typeflag == tar.TypeXGlobalHeader || h.PAXRecords["comment"] == wire.ChangedComment {
			continue
		}
		h.Name = c.relative(h.Name)
		if h.Typeflag == tar.TypeLink {
			h.Linkname = c.relative(h.Linkname)
		}
		return h, nil
	}
}

func (c Claim) relative(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(name, c.Header.Top()+"/"), "/")
}
