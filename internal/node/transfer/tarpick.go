//go:build linux

package transfer

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"local-path-provisioner/internal/api/wire"
)

// WriteTarOf writes a plain tar of some of a tree's files and directories, given by their clean paths from its root.
// It has no header of ours, since it is no copy of a volume. The archive is whole only after EndTar.
func WriteTarOf(to io.Writer, tree Tree, paths []string) (wire.Progress, error) {
	p, err := newPacker(to, tree, ".")
	if err != nil {
		return wire.Progress{}, err
	}
	p.path = []byte("./")
	pick := &picker{packer: p, wanted: paths, unseen: slices.Clone(paths)}
	if err := walk(tree.Dir, 0, pick); err != nil {
		return wire.Progress{}, err
	}
	if len(pick.unseen) > 0 {
		return wire.Progress{}, fmt.Errorf("there is no %.300q in the snapshot; give a path from the volume's top that passes no symlink", pick.unseen[0])
	}
	return wire.Progress{Skipped: p.sockets, Dropped: p.lost.String()}, nil
}

// picker is a packer that passes over what is neither wanted, nor in or on the way to something that is.
type picker struct {
	*packer
	wanted, unseen []string
}

func (*picker) maySkip() bool { return true }

func (p *picker) skip(e *entry) (bool, error) {
	name := path.Clean(string(p.path) + e.name)
	p.unseen = slices.DeleteFunc(p.unseen, func(wanted string) bool { return wanted == name })
	return !slices.ContainsFunc(p.wanted, func(wanted string) bool {
		return wanted == name || strings.HasPrefix(name, wanted+"/") || strings.HasPrefix(wanted, name+"/")
	}), nil
}
