package tarfile

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
)

// HardLinkError says that a file's content is under another name, which comes earlier in the export.
type HardLinkError struct{ To string }

func (e HardLinkError) Error() string { return fmt.Sprintf("it is a hard link to %.300q", e.To) }

// Extract copies the content of one file of an exported claim, given its clean path from the volume's top.
func (c Claim) Extract(path string, to io.Writer) error {
	archive := tar.NewReader(c)
	for {
		h, err := c.next(archive)
		switch {
		case errors.Is(err, io.EOF):
			return fmt.Errorf("there is no %.300q; give a path from the volume's top that passes no symlink", path)
		case err != nil:
			return err
		case h.Name != path:
			continue
		}
		switch h.Typeflag {
		case tar.TypeReg:
			_, err = io.Copy(to, archive)
			return err
		case tar.TypeLink:
			return HardLinkError{To: h.Linkname}
		case tar.TypeSymlink:
			return fmt.Errorf("%.300q is a symlink to %.300q; name the file itself", path, h.Linkname)
		case tar.TypeDir:
			return fmt.Errorf("%.300q is a directory; name a file in it, or restore the claim into another namespace", path)
		}
		return fmt.Errorf("%.300q is a device or a pipe, and has no content", path)
	}
}
