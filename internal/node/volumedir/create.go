//go:build linux

package volumedir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

const (
	// Unchanged as a user or group keeps the one that the directory was made with.
	Unchanged = -1

	privateMode = 0o700
	parentMode  = 0o755
	permBits    = 0o7777
	// makeAttempts is how often other helpers may prune a parent before we have put something in it.
	makeAttempts = 1000
)

// Access is a directory's owner and mode.
type Access struct {
	User, Group int
	Perm        uint32
}

// DefaultAccess lets a pod write whichever user it runs as.
func DefaultAccess() Access { return Access{User: Unchanged, Group: Unchanged, Perm: 0o777} }

// Apply gives dir the owner and then the mode, since a change of owner can clear mode bits.
func (a Access) Apply(dir *fstree.Dir) error {
	if a.User != Unchanged || a.Group != Unchanged {
		if err := unix.Fchown(dir.FD(), a.User, a.Group); err != nil {
			return dir.Fail(fmt.Sprintf("give owner %d:%d to", a.User, a.Group), "", err)
		}
	}
	return dir.Fail(fmt.Sprintf("give mode %04o to", a.Perm), "", unix.Fchmod(dir.FD(), a.Perm))
}

// Create makes the directory and its parents. One that already holds data keeps its owner and mode.
func Create(p Place, access Access) error {
	return p.WithParent(func(parent *fstree.Dir) error {
		dir, err := MakeChild(parent, p.Name())
		if err != nil {
			return err
		}
		defer dir.Close()
		empty, err := dir.Empty()
		if empty {
			err = access.Apply(dir)
		}
		if err != nil {
			return err
		}
		return dir.Sync()
	})
}

// Prepare makes the place's parents. With requireEmpty it fails if the directory holds anything.
func Prepare(p Place, requireEmpty bool) error {
	return p.WithParent(func(*fstree.Dir) error {
		if requireEmpty {
			return checkEmpty(p)
		}
		return Check(p)
	})
}

func checkEmpty(p Place) error {
	dir, err := p.Open()
	if err != nil {
		return unlessMissing(err)
	}
	defer dir.Close()
	empty, err := dir.Empty()
	if err == nil && !empty {
		return fmt.Errorf("%q already holds data; move it away or give the claim another path", p)
	}
	return err
}

// MakeChild opens a subdirectory, after making it for its owner alone if it is missing.
func MakeChild(parent *fstree.Dir, name string) (*fstree.Dir, error) {
	if err := mkdir(parent, name, privateMode); err != nil {
		return nil, err
	}
	return parent.Child(name)
}

func mkdir(parent *fstree.Dir, name string, mode uint32) error {
	err := unix.Mkdirat(parent.FD(), name, mode)
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return parent.Fail("make", name, err)
}

// WithParent makes the place's parents, has fill put an entry in the last, and syncs that one.
// It starts over when fill finds something missing, since another helper may prune a parent that is still empty.
func (p Place) WithParent(fill func(parent *fstree.Dir) error) error {
	if err := os.MkdirAll(p.base, parentMode); err != nil {
		return err
	}
	var err error
	for range makeAttempts {
		if err = p.tryWithParent(fill); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESTALE) {
			break
		}
	}
	return err
}

func (p Place) tryWithParent(fill func(parent *fstree.Dir) error) error {
	base, err := fstree.Open(p.base)
	if err != nil {
		return err
	}
	defer base.Close()
	if !p.isUnfinishedFile() {
		tighten(base)
	}
	return p.makeAlong(base, p.parents(), fill)
}

// makeAlong syncs on the way back, so that the time in which a parent is empty stays short.
func (p Place) makeAlong(dir *fstree.Dir, names []string, fill func(parent *fstree.Dir) error) error {
	if len(names) == 0 {
		if err := fill(dir); err != nil {
			return err
		}
		return dir.Sync()
	}
	mode := uint32(parentMode)
	if names[0] == wire.ArchiveDir {
		mode = privateMode
	}
	if err := mkdir(dir, names[0], mode); err != nil {
		return err
	}
	child, err := dir.ChildOrMount(names[0])
	if err != nil {
		return err
	}
	defer child.Close()
	if p.names[0] == wire.MetadataDir {
		inherit(dir, child)
	}
	if err := p.makeAlong(child, names[1:], fill); err != nil {
		return err
	}
	return dir.Sync()
}

// inherit gives child its parent's owner and mode without the sticky bit, as far as this helper may. Whoever can make and remove
// volumes in a base can then do the same with their metadata files, also after a step that ran as root.
func inherit(parent, child *fstree.Dir) {
	if stat, err := parent.Stat(); err == nil {
		_ = unix.Fchown(child.FD(), int(stat.Uid), int(stat.Gid))
		_ = unix.Fchmod(child.FD(), stat.Mode&permBits&^unix.S_ISVTX)
	}
}

// tighten keeps the host's users out of volumes that anyone may write. A base with content or another owner
// is someone's choice and stays as it is, as does one that this helper has no permission to change.
func tighten(base *fstree.Dir) {
	stat, err := base.Stat()
	if err != nil || stat.Uid != 0 || stat.Mode&permBits == privateMode {
		return
	}
	if holdsOnlyMetadata(base) {
		_ = unix.Fchmod(base.FD(), privateMode)
	}
}

func holdsOnlyMetadata(base *fstree.Dir) bool {
	dir, err := os.Open(fstree.FDPath(base.FD()))
	if err != nil {
		return false
	}
	defer dir.Close()
	names, err := dir.Readdirnames(2)
	return errors.Is(err, io.EOF) || len(names) == 1 && names[0] == wire.MetadataDir
}
