//go:build linux

package transfer

import (
	"strings"

	"local-path-provisioner/internal/node/fstree"
)

// hardLinks holds the files whose other names are still to come in a walk.
type hardLinks map[fstree.FileID]firstLink

type firstLink struct {
	dir  *fstree.Dir
	name string
	// changed tells the file from a later one that got its inode number.
	changed int64
	left    uint32
}

// earlierName returns the path from root under which the walk has met the file before.
func (l hardLinks) earlierName(root *fstree.Dir, e *entry) (path string, met bool) {
	if e.stat.Nlink < 2 {
		return "", false
	}
	id := fstree.IDOf(&e.stat)
	first, met := l[id]
	if !met || first.changed != e.stat.Ctim.Nano() {
		l[id] = firstLink{dir: e.dir, name: e.name, changed: e.stat.Ctim.Nano(), left: uint32(e.stat.Nlink - 1)}
		return "", false
	}
	if first.left--; first.left == 0 {
		delete(l, id)
	} else {
		l[id] = first
	}
	return strings.Join(append(first.dir.NamesFrom(root), first.name), "/"), true
}
