//go:build linux

package transfer

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

// writebackBytes is how much of a file is written before the disk is told to start on it, so that the sync at the end has little left to do.
const writebackBytes = 8 << 20

// writer changes the target as messages say. Whatever they say, it stays inside: it goes one name at a time, follows no
// symlink, crosses no mount, and opens nothing but regular files.
type writer struct {
	root *fstree.Dir
	// dir is the current directory, or nil once the root has been left.
	dir *fstree.Dir

	file *os.File
	// name is the file's, and dirty counts the bytes written to it since the last writeback.
	name  string
	dirty int
}

func newWriter(root *fstree.Dir) *writer { return &writer{root: root, dir: root} }

func (w *writer) close() {
	if w.file != nil {
		_ = w.file.Close() // The transfer has failed already.
	}
	if w.dir != nil && w.dir != w.root {
		w.dir.Close()
	}
}

func (w *writer) apply(m *message) error {
	if inFile := m.op == opWrite || m.op == opZero || m.op == opClose; inFile != (w.file != nil) {
		return malformed("message %d is out of place", m.op)
	}
	switch m.op {
	case opEnter:
		return w.enter(m.name)
	case opLeave:
		return w.leave(m.metadata)
	case opRemove:
		return w.remove(m.name)
	case opCreate, opOpen:
		return w.dir.Fail("write", m.name, w.open(m.name, m.op == opCreate))
	case opWrite:
		return w.dir.Fail("write", w.name, w.write(m.offset, m.data))
	case opZero:
		return w.dir.Fail("write", w.name, w.zero(m.offset, m.length))
	case opClose:
		return w.dir.Fail("write", w.name, w.finish(m.length, m.metadata))
	case opSpecial:
		return w.dir.Fail("make", m.name, w.special(m.name, m.metadata))
	case opLink:
		return w.dir.Fail("link", m.name, w.link(m.name, string(m.data)))
	default:
		return malformed("message %d in a pass", m.op)
	}
}

func (w *writer) enter(name string) error {
	child, err := volumedir.MakeChild(w.dir, name)
	if err != nil {
		return err
	}
	parent := w.dir
	if w.dir = child; parent == w.root {
		return nil
	}
	return parent.Park()
}

func (w *writer) leave(m metadata) (err error) {
	done := w.dir
	if w.dir = nil; done != w.root {
		defer done.Close()
		if w.dir, err = done.Up(); err != nil {
			return err
		}
	}
	return done.Fail("write", "", m.set(done.FD(), false))
}

func (w *writer) remove(name string) error {
	if err := w.dir.Unlink(name); !errors.Is(err, unix.EISDIR) {
		return err
	}
	dir, err := w.dir.ChildToClear(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := fstree.Clear(dir); err != nil {
		return err
	}
	return w.dir.Rmdir(name)
}

func (w *writer) open(name string, create bool) (err error) {
	var fd int
	if create {
		fd, err = unix.Openat(w.dir.FD(), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	} else {
		fd, err = w.reopen(name)
	}
	if err == nil {
		w.file, w.name, w.dirty = os.NewFile(uintptr(fd), "the copy"), name, 0
	}
	return err
}

// reopen looks before it opens, since the stream may have made a device of this name.
func (w *writer) reopen(name string) (int, error) {
	pinned, err := w.dir.OpenEntry(name, unix.O_PATH)
	if err != nil {
		return 0, err
	}
	defer unix.Close(pinned)
	var stat unix.Stat_t
	if err := unix.Fstat(pinned, &stat); err != nil {
		return 0, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0, malformed("it is not a regular file")
	}
	return unix.Open(fstree.FDPath(pinned), unix.O_WRONLY|unix.O_CLOEXEC, 0)
}

func (w *writer) write(offset int64, data []byte) error {
	_, err := w.file.WriteAt(data, offset)
	if w.dirty += len(data); w.dirty >= writebackBytes {
		w.dirty = 0
		_ = unix.SyncFileRange(int(w.file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) // It is only a hint.
	}
	return err
}

func (w *writer) zero(offset, length int64) error {
	if length > blockBytes {
		return malformed("%d bytes are more than a block", length)
	}
	err := unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return w.write(offset, make([]byte, length))
	}
	return err
}

func (w *writer) finish(size int64, m metadata) error {
	file := w.file
	w.file = nil
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	if err == nil && stat.Size != size {
		err = file.Truncate(size)
	}
	if err == nil {
		err = m.set(int(file.Fd()), false)
	}
	return errors.Join(err, file.Close())
}

func (w *writer) special(name string, m metadata) (err error) {
	kind := m.mode & unix.S_IFMT
	if kind == unix.S_IFLNK {
		err = unix.Symlinkat(m.target, w.dir.FD(), name)
	} else {
		err = unix.Mknodat(w.dir.FD(), name, kind|0o600, int(m.device))
	}
	if err != nil {
		return err
	}
	fd, err := w.dir.OpenEntry(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return m.set(fd, kind == unix.S_IFLNK)
}

func (w *writer) link(name, path string) error {
	names := strings.Split(path, "/")
	for _, element := range names {
		if err := checkName(element); err != nil {
			return err
		}
	}
	dir, err := w.root.Descend(names[:len(names)-1])
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Linkat(dir.FD(), names[len(names)-1], w.dir.FD(), name, 0)
}
