//go:build linux

package transfer

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// WriteTarOf writes a plain tar of some of a tree's files and directories, given by their clean paths from its root.
// It has no header of ours, since it is no copy of a volume. The archive is whole only after EndTar.
func WriteTarOf(to io.Writer, tree Tree, paths []string) (wire.Progress, error) {
	for _, wanted := range paths {
		if err := checkPicked(tree.Dir, wanted); err != nil {
			return wire.Progress{}, err
		}
	}
	p, err := newPacker(to, tree, ".")
	if err != nil {
		return wire.Progress{}, err
	}
	p.path = []byte("./")
	if err := walk(tree.Dir, 0, &picker{packer: p, wanted: paths}); err != nil {
		return wire.Progress{}, err
	}
	return wire.Progress{Skipped: p.sockets, Dropped: p.lost.String()}, nil
}

// checkPicked fails unless a walk will come to the path. So a mistyped one is reported before the others have been sent.
func checkPicked(root *fstree.Dir, wanted string) error {
	absent := fmt.Errorf("there is no %.300q in the snapshot; give a path from the volume's top that passes no symlink", wanted)
	names := strings.Split(wanted, "/")
	if slices.ContainsFunc(names, func(name string) bool { return checkName(name) != nil }) {
		return absent
	}
	dir, err := root.Descend(names[:len(names)-1])
	if err == nil {
		defer dir.Close()
		_, err = dir.Lstat(names[len(names)-1])
	}
	if err != nil && unlessVanished(err) == nil {
		return absent
	}
	return err
}

// picker is a packer that passes over what is neither wanted, nor in or on the way to something that is.
type picker struct {
	*packer
	wanted []string
}

func (*picker) maySkip() bool { return true }

func (p *picker) skip(e *entry) (bool, error) { //nolint:unparam // The walk asks for this signature.
	name := path.Clean(string(p.path) + e.name)
	return !slices.ContainsFunc(p.wanted, func(wanted string) bool {
		return wanted == name || strings.HasPrefix(name, wanted+"/") || strings.HasPrefix(wanted, name+"/")
	}), nil
}
