//go:build linux

package volumedir

import (
	"errors"
	"io/fs"
	"os"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// CheckSubpaths says why one of subpaths does not lie strictly inside a volume.
func CheckSubpaths(subpaths []string) error {
	for _, subpath := range subpaths {
		if err := wire.CheckSubpath(subpath); err != nil {
			return err
		}
	}
	return nil
}

// MakeSubpaths makes directories in the volume, with its owner and mode. Those that a workload made keep theirs.
func MakeSubpaths(p Place, subpaths []string) error {
	if err := CheckSubpaths(subpaths); err != nil || len(subpaths) == 0 {
		return err
	}
	root, err := p.OpenOrMount()
	if err != nil {
		return err
	}
	defer root.Close()
	stat, err := root.Stat()
	if err != nil {
		return err
	}
	access := Access{User: int(stat.Uid), Group: int(stat.Gid), Perm: stat.Mode & permBits}
	for _, subpath := range subpaths {
		if err := makeSubpath(root, wire.Names(subpath), access); err != nil {
			return err
		}
	}
	return nil
}

// makeSubpath syncs on the way back, where the first sync carries all levels on a journalling filesystem.
func makeSubpath(parent *fstree.Dir, names []string, access Access) error {
	if len(names) == 0 {
		return parent.Sync()
	}
	dir, err := parent.Child(names[0])
	missing := errors.Is(err, fs.ErrNotExist)
	if missing {
		dir, err = MakeChild(parent, names[0])
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	if missing || halfMade(dir) {
		if err := access.Apply(dir); err != nil {
			return err
		}
	}
	if err := makeSubpath(dir, names[1:], access); err != nil {
		return err
	}
	return parent.Sync()
}

// halfMade recognises what MakeChild leaves when its helper is killed right after it.
func halfMade(dir *fstree.Dir) bool {
	stat, err := dir.Stat()
	if err != nil || int(stat.Uid) != os.Geteuid() || stat.Mode&0o777 != privateMode {
		return false
	}
	empty, _ := dir.Empty()
	return empty
}
