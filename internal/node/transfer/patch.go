//go:build linux

package transfer

import (
	"local-path-provisioner/internal/node/fstree"
)

// spareBytes is how much more than its source a file may take on the target, before the cause is taken to be old preallocation.
const spareBytes = 1 << 20

// patch makes one regular file of the target equal to the source's.
type patch struct {
	*sender
	*entry
	// from is nil for an empty file that cannot be opened.
	from  *content
	flags inodeFlags
	// theirs is what the listing says of the target's file, which is nothing if that is new. Its blocks come next in the listing.
	theirs message
	// opened says that the writer has the file open.
	opened bool
}

// regular reads every byte, unless the file has the stamp that a manifest lists. trusted is its stamp, or 0.
func (s *sender) regular(e *entry, m metadata, trusted fstree.Stamp) error {
	p := patch{sender: s, entry: e}
	var reserved []extent
	from, err := e.open(0)
	if err == nil {
		defer from.Close()
		from.onHoleRead = s.count.addRead
		p.from, p.flags = from, readFlags(int(from.Fd()))
		if reserved, err = preallocated(int(from.Fd()), &e.stat); err != nil {
			return err
		}
	} else if e.stat.Size > 0 {
		return err
	}
	listed := message{op: hasFile, name: e.name, offset: e.stat.Size, length: e.allocated(), sum: m.sum(e.stat.Size), flags: p.flags, stamp: trusted}
	if p.flags != 0 || len(reserved) > 0 {
		listed.marks = markExtras
	}
	if kept, err := p.keepInherited(&listed); kept || err != nil {
		return err
	}
	if err := p.begin(); err != nil {
		return err
	}
	if err := p.fill(&listed); err != nil {
		return err
	}
	if listed.marks&markBorrowed == 0 {
		if err := p.allocate(reserved); err != nil {
			return err
		}
	}
	if !p.opened && p.flags == 0 && p.theirs.sum == listed.sum {
		return nil
	}
	return p.change(&message{op: opClose, length: e.stat.Size, metadata: m})
}

// begin finds the target's file in the listing, or has a new one created.
func (p *patch) begin() error {
	found, err := p.seek(p.name, hasFile)
	if err != nil {
		return err
	}
	// Only an empty file can become NOCOW.
	if remake := p.targetHasNoCOW && p.flags&^p.next.flags&flagNoCOW != 0; found && !remake {
		p.theirs = p.next
		err = p.advance()
	} else if found {
		err = p.remove()
	}
	if err == nil && !p.unchanged() {
		err = p.budget.spend(p.entry, &p.theirs)
	}
	if err != nil || p.theirs.op == hasFile {
		return err
	}
	return p.openTarget(opCreate)
}

func (p *patch) unchanged() bool { return p.knowsStamps && p.theirs.stamp == fstree.StampOf(&p.stat) }

// fill gives the target's file its content, in the cheapest way that there is, and records it.
func (p *patch) fill(listed *message) error {
	if p.unchanged() {
		listed.pin, listed.marks = p.theirs.pin, listed.marks|p.theirs.marks&markBorrowed
		p.recording.add(listed)
		return p.keepBlocks()
	}
	if p.stat.Size == 0 {
		p.recording.add(listed)
		return p.reachEnd()
	}
	if err := p.witness.watch(p.from, p.stat.Ino); err != nil {
		return err
	}
	if p.borrow != nil && listed.stamp != 0 && p.theirs.op != hasFile && p.stat.Nlink == 1 && p.borrow(&p.stat) {
		listed.marks |= markBorrowed
		p.recording.add(listed)
		return nil
	}
	if shared, err := p.shareBlocks(); shared || err != nil {
		p.recording.add(listed)
		return err
	}
	return p.compare(listed)
}

// shareBlocks reports false unless the target is a mirror that can have the source's own blocks.
func (p *patch) shareBlocks() (bool, error) {
	if p.mirror == nil || p.mirror.sharing == sharingRefused {
		return false, nil
	}
	if err := p.ensureOpen(); err != nil {
		return false, err
	}
	// A witness that goes by content must see the file before it is cloned, or it would miss a write between the two.
	seen := p.witness.content
	if err := p.from.readThrough(p.buffer); err != nil {
		return false, err
	}
	shared, err := p.mirror.share(p.writer, p.from)
	if !shared {
		// It sees the file again as that is compared.
		p.witness.content = seen
	}
	return shared, err
}

func (p *patch) openTarget(how op) error {
	p.opened = true
	return p.emit(&message{op: how, name: p.name, flags: p.flags, parentFlags: p.currentFlags()})
}

func (p *patch) ensureOpen() error {
	if p.opened {
		return nil
	}
	return p.openTarget(opOpen)
}

func (p *patch) change(m *message) error {
	if err := p.ensureOpen(); err != nil {
		return err
	}
	return p.emit(m)
}

// hasSurplus reports whether the target's file takes space that the source has given up.
func (p *patch) hasSurplus() bool { return p.theirs.length > p.allocated()+spareBytes }

// allocate gives the target's file the source's preallocated space, and takes away any other that lies past its end.
func (p *patch) allocate(reserved []extent) error {
	if len(reserved) == 0 && !p.hasSurplus() {
		return nil
	}
	if err := p.change(&message{op: opResize, length: p.stat.Size}); err != nil {
		return err
	}
	for _, e := range reserved {
		if err := p.emit(&message{op: opReserve, offset: e.offset, length: e.length}); err != nil {
			return err
		}
	}
	return nil
}
