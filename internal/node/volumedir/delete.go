//go:build linux

package volumedir

import (
	"errors"
	"io/fs"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// Delete removes the directory with everything in it, and then its empty parents and its metadata files.
func Delete(p Place) error {
	return p.remove(func(dir *fstree.Dir) error {
		own, _ := Metadata(p)
		if own.Role == wire.Standby {
			if err := p.awaitSync(dir); err != nil {
				return err
			}
		}
		if p.owner.Spare || own.Role == wire.Standby {
			// A full or failing disk must not stop a removal.
			_ = MarkPartial(p)
		}
		return fstree.ClearUntil(p.stop, dir)
	})
}

// awaitSync locks a standby. It may have been promoted, restored or archived by then.
func (p Place) awaitSync(dir *fstree.Dir) error {
	if !awaitLock(dir, p.stop) {
		return dir.Fail("remove", "", errSyncing)
	}
	if !p.leadsTo(dir) && !dir.Removed() {
		return dir.Fail("remove", "", fstree.ErrMoved)
	}
	return CheckOwner(p)
}

// Until returns the place, whose removal is given up once stop is closed.
func (p Place) Until(stop <-chan struct{}) Place {
	p.stop = stop
	return p
}

// remove has empty clear the directory, then removes it and its empty parents.
func (p Place) remove(empty func(*fstree.Dir) error) error {
	parent, depth, err := p.reach(p.parents())
	if err != nil {
		return unlessMissing(err)
	}
	defer parent.Close()
	if depth == len(p.parents()) {
		if err := p.removeFrom(parent, empty); err != nil {
			return err
		}
	}
	// Also when it was gone: the try that removed it may have died before its sync.
	if err := parent.Sync(); err != nil {
		return err
	}
	if err := p.prune(); err != nil {
		return err
	}
	return p.forget()
}

// removeFrom opens the directory before it checks the owner. A volume writes its metadata file before it makes
// its directory, so however long this helper is frozen, the one that it holds open is not a later volume's.
func (p Place) removeFrom(parent *fstree.Dir, empty func(*fstree.Dir) error) error {
	dir, err := parent.ChildToClear(p.Name())
	if err != nil {
		return unlessMissing(err)
	}
	defer dir.Close()
	if _, err := p.checkOwner(); err != nil {
		return err
	}
	if err := empty(dir); err != nil {
		return err
	}
	// This goes by name, and the name may have passed to a new, empty volume meanwhile.
	if _, err := p.checkOwner(); err != nil {
		return err
	}
	return parent.Rmdir(p.Name())
}

// prune removes the place's parents up to the base, as far as they are empty and no mount points.
func (p Place) prune() error {
	for depth := len(p.parents()) - 1; depth >= 0; depth-- {
		removed, err := p.pruneAt(depth)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if !removed {
			break
		}
	}
	return nil
}

func (p Place) pruneAt(depth int) (removed bool, err error) {
	dir, reached, err := p.reach(p.names[:depth])
	if err != nil {
		return false, err
	}
	defer dir.Close()
	if reached < depth {
		return true, nil
	}
	if stays := dir.Rmdir(p.names[depth]); stays != nil {
		// A parent that cannot be removed is still in use.
		return false, nil
	}
	return true, dir.Sync()
}
