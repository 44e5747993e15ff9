//go:build linux

package transfer

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// chunkBytes is how much is copied between updates of the progress.
const chunkBytes = 32 << 20

// firstLink is the copy of a file that has further hard links.
type firstLink struct {
	dir  *fstree.Dir
	name string
	// changed tells the file from a later one that got its inode number.
	changed unix.Timespec
}

// copyEntry copies the file that the O_PATH descriptor source pins into the current directory.
func (c *copier) copyEntry(source int, name string) error {
	var stat unix.Stat_t
	if err := unix.Fstat(source, &stat); err != nil {
		return err
	}
	// A directory here is newer than the listing, and the file that had its name has vanished.
	if c.has(name) || stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return nil
	}
	if stat.Nlink > 1 {
		if first, ok := c.linked[fstree.IDOf(&stat)]; ok && first.changed == stat.Ctim {
			return c.link(first, name)
		}
		c.linked[fstree.IDOf(&stat)] = firstLink{dir: c.target, name: name, changed: stat.Ctim}
	}
	if err := c.makeLike(source, &stat, name); err != nil {
		return err
	}
	target, err := c.target.OpenEntry(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	return copyMetadata(source, target, &stat)
}

func (c *copier) link(first firstLink, name string) error {
	dir, err := c.root.Descend(first.dir.NamesFrom(c.root))
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Linkat(dir.FD(), first.name, c.target.FD(), name, 0)
}

func (c *copier) makeLike(source int, stat *unix.Stat_t, name string) error {
	switch kind := stat.Mode & unix.S_IFMT; kind {
	case unix.S_IFREG:
		return c.copyRegular(source, name, stat.Size)
	case unix.S_IFLNK:
		text := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(source, "", text)
		if err != nil {
			return err
		}
		return unix.Symlinkat(string(text[:n]), c.target.FD(), name)
	default:
		return unix.Mknodat(c.target.FD(), name, kind|0o600, int(stat.Rdev))
	}
}

func (c *copier) copyRegular(source int, name string, size int64) (err error) {
	from, err := os.Open(fstree.FDPath(source))
	if err != nil {
		return err
	}
	defer from.Close()
	fd, err := unix.Openat(c.target.FD(), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	to := os.NewFile(uintptr(fd), "the copy")
	defer func() { err = errors.Join(err, to.Close()) }()
	if size == 0 {
		return nil
	}
	need := c.unchecked
	c.unchecked = 0
	if unix.IoctlFileClone(fd, int(from.Fd())) == nil {
		c.progress.Add(size)
		return nil
	}
	if need > 0 {
		if err := checkBytes(c.root, need); err != nil {
			return err
		}
	}
	if err := c.copyData(from, to, size); err != nil {
		return err
	}
	return to.Truncate(size)
}

// copyData copies what lies between the holes. It stops at size, so that it ends even if the file keeps growing.
func (c *copier) copyData(from, to *os.File, size int64) error {
	for offset := int64(0); offset < size; {
		start, end, err := nextData(from, offset)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			return nil
		} else if err != nil {
			return err
		}
		for _, file := range []*os.File{from, to} {
			if _, err := file.Seek(start, io.SeekStart); err != nil {
				return err
			}
		}
		offset = min(end, size, start+chunkBytes)
		n, err := io.Copy(to, io.LimitReader(from, offset-start))
		c.progress.Add(n)
		if err != nil {
			return err
		}
	}
	return nil
}

func nextData(file *os.File, offset int64) (start, end int64, err error) {
	if start, err = file.Seek(offset, unix.SEEK_DATA); err == nil {
		end, err = file.Seek(start, unix.SEEK_HOLE)
	}
	return start, end, err
}
