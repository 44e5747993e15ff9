//go:build linux

// Package volumedir makes, moves and removes a volume's directory on its node. Every operation can be repeated,
// may overlap with itself, and is on disk when it returns.
package volumedir

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// Place is a directory strictly below a base. The base is the admin's and may be a symlink.
// The way from there may pass mounts but no symlinks, and the directory itself is neither.
type Place struct {
	base  string
	names []string
	owner Owner
	stop  <-chan struct{}
}

// At returns the place of a volume, which is never in the archive.
func At(base, dir string) (Place, error) {
	place, err := AtOrArchived(base, dir)
	if err == nil && (place.names[0] == wire.ArchiveDir || path.Base(place.base) == wire.ArchiveDir) {
		return Place{}, reserved(dir)
	}
	return place, err
}

// AtOrArchived returns the place of a volume or of one archive.
func AtOrArchived(base, dir string) (Place, error) {
	baseNames, dirNames := wire.Names(base), wire.Names(dir)
	switch {
	case !path.IsAbs(dir) || slices.Contains(dirNames, ".."):
		return Place{}, fmt.Errorf(`volume directory %q must be an absolute path without ".."`, dir)
	case !path.IsAbs(base) || len(baseNames) == 0:
		return Place{}, fmt.Errorf("base directory %q must be an absolute path other than /", base)
	case len(dirNames) <= len(baseNames) || !slices.Equal(dirNames[:len(baseNames)], baseNames):
		return Place{}, fmt.Errorf("volume directory %q is not below the base directory %q", dir, base)
	}
	names := dirNames[len(baseNames):]
	if slices.Contains(names[1:], wire.ArchiveDir) || names[0] == wire.ArchiveDir && len(names) != 2 {
		return Place{}, reserved(dir)
	}
	if slices.Contains(dirNames, wire.MetadataDir) {
		return Place{}, fmt.Errorf("%q cannot be a volume: %s is reserved for metadata files", dir, wire.MetadataDir)
	}
	return Place{base: path.Clean(base), names: names}, nil
}

func reserved(dir string) error {
	return fmt.Errorf("%q cannot be a volume: %s is reserved for archives", dir, wire.ArchiveDir)
}

func (p Place) String() string { return path.Join(p.base, path.Join(p.names...)) }

// Base returns the base directory.
func (p Place) Base() string { return p.base }

// Name returns the directory's name in its parent.
func (p Place) Name() string { return p.names[len(p.names)-1] }

func (p Place) parents() []string { return p.names[:len(p.names)-1] }

// reach opens the deepest directory that exists on the way along names, and says how many names led there.
func (p Place) reach(names []string) (*fstree.Dir, int, error) {
	dir, err := fstree.Open(p.base)
	if err != nil {
		return nil, 0, err
	}
	for depth, name := range names {
		child, err := dir.ChildOrMount(name)
		if errors.Is(err, fs.ErrNotExist) {
			return dir, depth, nil
		}
		dir.Close()
		if err != nil {
			return nil, 0, err
		}
		dir = child
	}
	return dir, len(names), nil
}

// Nearest opens the deepest of the place's ancestors that exists, which is on the filesystem that holds it or will.
func (p Place) Nearest() (*fstree.Dir, error) {
	dir, _, err := p.reach(p.parents())
	return dir, err
}

// Parent opens the directory that holds the place.
func (p Place) Parent() (*fstree.Dir, error) {
	dir, depth, err := p.reach(p.parents())
	if err == nil && depth < len(p.parents()) {
		dir.Close()
		return nil, dir.Fail("open", p.names[depth], fs.ErrNotExist)
	}
	return dir, err
}

// Open opens the directory.
func (p Place) Open() (*fstree.Dir, error) { return p.open((*fstree.Dir).Child) }

// OpenOrMount is Open for work that removes nothing, and so does no harm to a dataset that a setup script mounted there.
func (p Place) OpenOrMount() (*fstree.Dir, error) { return p.open((*fstree.Dir).ChildOrMount) }

func (p Place) open(child func(*fstree.Dir, string) (*fstree.Dir, error)) (*fstree.Dir, error) {
	parent, err := p.Parent()
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	return child(parent, p.Name())
}

// Exists says whether the directory is there.
func (p Place) Exists() (bool, error) {
	dir, err := p.Open()
	if err != nil {
		return false, unlessMissing(err)
	}
	dir.Close()
	return true, nil
}

// Check fails if the way to the place passes a symlink. It need not exist, and may be a mount point.
func Check(p Place) error {
	dir, err := p.OpenOrMount()
	if err == nil {
		dir.Close()
	}
	return unlessMissing(err)
}

// mayExist is false only for a directory that is known to be missing.
func (p Place) mayExist() bool {
	exists, err := p.Exists()
	return exists || err != nil
}

func unlessDenied(err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) {
		return nil
	}
	return err
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func unlessFull(err error) error {
	if isFull(err) {
		return nil
	}
	return err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
