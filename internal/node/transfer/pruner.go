//go:build linux

package transfer

import (
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// pruner visits the source, and emits only what frees space on the target. It reads no data.
// After it, a pass needs no more space on its way than at its end, whatever the order of the names.
type pruner struct{ cursor }

func (p *pruner) enter(dir *fstree.Dir) error {
	found, err := p.descend(dir)
	if err != nil || !found {
		return err
	}
	return p.emit(&message{op: opEnter, name: dir.Name()})
}

func (p *pruner) leave(dir *fstree.Dir) error {
	if _, err := p.seek("", 0); err != nil {
		return err
	}
	if p.missing == 0 {
		if err := p.emit(&message{op: opDone}); err != nil {
			return err
		}
	}
	return p.ascend(dir)
}

func (p *pruner) file(e *entry) error {
	p.count.Files.Add(1)
	wanted := hasSpecial
	if _, isLink := p.linked.earlierName(p.root, e); isLink {
		// On the target, this name may be all that keeps an old file.
		wanted = 0
	} else if e.kind() == unix.S_IFREG {
		wanted = hasFile
	}
	found, err := p.seek(e.name, wanted)
	if !found {
		return err
	}
	theirs := p.next
	if err := p.advance(); err != nil || wanted != hasFile {
		return err
	}
	// A sparse file's data can move, so that its size alone does not show what the target can give up.
	if allocated := e.allocated(); theirs.offset <= e.stat.Size && theirs.length <= allocated && allocated >= e.stat.Size {
		return nil
	}
	return p.shrink(e, min(theirs.offset, e.stat.Size))
}

func (p *pruner) shrink(e *entry, length int64) error {
	from, err := e.open(0)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := p.emit(&message{op: opOpen, name: e.name}); err != nil {
		return err
	}
	if err := p.emit(&message{op: opResize, length: length}); err != nil {
		return err
	}
	if err := punchHoles(from, p.emit); err != nil {
		return err
	}
	return p.emit(&message{op: opDone})
}

// punchHoles frees what the target's file takes where the source has none of its data.
func punchHoles(from *content, emit func(*message) error) error {
	return from.eachHole(func(offset, length int64) error {
		return emit(&message{op: opPunch, offset: offset, length: length})
	})
}
