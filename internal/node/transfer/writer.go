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
	// created says that the file is new, and unreserved that it could not be given its preallocated space.
	created, unreserved bool

	lacking dropped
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

// abandon removes a new file that has not been finished, which gives a full disk some space back.
func (w *writer) abandon() {
	if w.file != nil && w.created {
		_ = w.dir.Unlink(w.name) // The transfer has failed already.
	}
}

// adoptFlags is for a file or directory that has just been opened.
func (w *writer) adoptFlags(fd int, m *message) {
	w.lacking.addFlags(applyFlags(fd, m.flags, m.parentFlags))
}

func (w *writer) apply(m *message) error {
	if w.file != nil {
		return w.dir.Fail("write", w.name, w.applyToFile(m))
	}
	switch m.op {
	case opEnter:
		if err := w.enter(m.name); err != nil {
			return err
		}
		w.adoptFlags(w.dir.FD(), m)
		return nil
	case opLeave:
		return w.leave(&m.metadata)
	case opDone:
		return w.leave(nil)
	case opRemove:
		return w.remove(m.name)
	case opCreate, opOpen:
		if err := w.open(m.name, m.op == opCreate); err != nil {
			return w.dir.Fail("write", m.name, err)
		}
		w.adoptFlags(int(w.file.Fd()), m)
		return nil
	case opSpecial:
		return w.dir.Fail("make", m.name, w.special(m.name, m.metadata))
	case opLink:
		return w.dir.Fail("link", m.name, w.link(m.name, string(m.data)))
	default:
		return malformed("message %d is out of place", m.op)
	}
}

func (w *writer) applyToFile(m *message) error {
	switch m.op {
	case opWrite:
		return w.write(m.offset, m.data)
	case opZero:
		return w.zero(m.offset, m.length)
	case opResize:
		return w.file.Truncate(m.length)
	case opPunch:
		if err := w.punch(m.offset, m.length); !errors.Is(err, unix.EOPNOTSUPP) {
			return err
		}
		return nil
	case opReserve:
		return w.reserveRange(extent{m.offset, m.length})
	case opClose:
		return w.finish(m.length, m.metadata)
	case opDone:
		file := w.file
		w.file = nil
		return file.Close()
	default:
		return malformed("message %d is out of place", m.op)
	}
}

func (w *writer) enter(name string) error {
	child, err := volumedir.MakeChild(w.dir, name)
	if err != nil {
		return err
	}
	parent := w.dir
	w.dir = child
	if parent == w.root {
		return nil
	}
	return parent.Park()
}

// leave gives the directory its metadata, unless that is nil.
func (w *writer) leave(m *metadata) (err error) {
	done := w.dir
	w.dir = nil
	if done != w.root {
		defer done.Close()
		if w.dir, err = done.Up(); err != nil {
			return err
		}
	}
	if m == nil {
		return nil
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
		w.created, w.unreserved = create, false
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
	w.dirty += len(data)
	if w.dirty >= writebackBytes {
		w.dirty = 0
		_ = unix.SyncFileRange(int(w.file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) // It is only a hint.
	}
	return err
}

func (w *writer) zero(offset, length int64) error {
	if length > blockBytes {
		return malformed("%d bytes are more than a block", length)
	}
	err := w.punch(offset, length)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return w.write(offset, make([]byte, length))
	}
	return err
}

func (w *writer) punch(offset, length int64) error {
	return unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
}

func (w *writer) reserveRange(e extent) error {
	if w.unreserved {
		return nil
	}
	kept, err := preallocate(int(w.file.Fd()), e)
	if err == nil && !kept {
		w.unreserved = true
		w.lacking.addPreallocation()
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
	dir, first, err := descendTo(w.root, path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Linkat(dir.FD(), first, w.dir.FD(), name, 0)
}

// descendTo opens the directory that has the last name of a path which another helper has sent.
func descendTo(root *fstree.Dir, path string) (dir *fstree.Dir, name string, err error) {
	names := strings.Split(path, "/")
	for _, element := range names {
		if err := checkName(element); err != nil {
			return nil, "", err
		}
	}
	dir, err = root.Descend(names[:len(names)-1])
	return dir, names[len(names)-1], err
}
