//go:build linux

package transfer

import (
	"bytes"
	"strings"

	"local-path-provisioner/internal/node/fstree"
)

// namePageBytes is the size of the pages in which hardLinks keeps names.
const namePageBytes = 64 << 10

// hardLinks holds the files whose other names are still to come in a walk. The zero value is ready for use.
// Those can be millions, so each takes few bytes, and none of them a pointer that the garbage collector must follow.
type hardLinks struct {
	// atRest says that no inode number is given out again during the walk. A file's change time may move all the same,
	// as when another snapshot gains or loses a link to it.
	atRest bool
	// pending is by device and then by inode number.
	pending map[uint64]map[uint64]firstLink
	dirs    []*fstree.Dir
	// pages hold names, each followed by a NUL.
	pages [][]byte
}

type firstLink struct {
	// changed is the low half of the change time. It tells the file from a later one that got its inode number.
	changed, left uint32
	// dir is an index in dirs, and name a position in pages.
	dir, name uint32
}

// earlierName returns the path from root under which the walk has met the file before.
func (l *hardLinks) earlierName(root *fstree.Dir, e *entry) (path string, met bool) {
	if e.stat.Nlink < 2 {
		return "", false
	}
	device := uint64(e.stat.Dev) //nolint:unconvert // Dev is narrower on some architectures.
	first, met := l.pending[device][e.stat.Ino]
	if !met || !l.atRest && first.changed != uint32(e.stat.Ctim.Nano()) {
		l.remember(device, e)
		return "", false
	}
	name, _, _ := bytes.Cut(l.pages[first.name/namePageBytes][first.name%namePageBytes:], []byte{0})
	path = strings.Join(append(l.dirs[first.dir].NamesFrom(root), string(name)), "/")
	first.left--
	if first.left > 0 {
		l.pending[device][e.stat.Ino] = first
	} else {
		l.forget(device, e.stat.Ino)
	}
	return path, true
}

func (l *hardLinks) remember(device uint64, e *entry) {
	if len(l.pages) == 0 || len(l.pages[len(l.pages)-1])+len(e.name) >= namePageBytes {
		if len(l.pages) == 1<<32/namePageBytes {
			return // With 4 GiB of names pending, further links become files of their own.
		}
		l.pages = append(l.pages, nil)
	}
	if len(l.dirs) == 0 || l.dirs[len(l.dirs)-1] != e.dir {
		l.dirs = append(l.dirs, e.dir)
	}
	if l.pending == nil {
		l.pending = map[uint64]map[uint64]firstLink{}
	}
	if l.pending[device] == nil {
		l.pending[device] = map[uint64]firstLink{}
	}
	page := len(l.pages) - 1
	l.pending[device][e.stat.Ino] = firstLink{
		changed: uint32(e.stat.Ctim.Nano()), left: uint32(e.stat.Nlink - 1),
		dir: uint32(len(l.dirs) - 1), name: uint32(page)*namePageBytes + uint32(len(l.pages[page])),
	}
	l.pages[page] = append(append(l.pages[page], e.name...), 0)
}

func (l *hardLinks) forget(device, inode uint64) {
	delete(l.pending[device], inode)
	if len(l.pending[device]) == 0 {
		delete(l.pending, device)
	}
	if len(l.pending) == 0 {
		l.dirs, l.pages = nil, nil
	}
}
