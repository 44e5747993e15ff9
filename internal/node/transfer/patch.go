//go:build linux

package transfer

import (
	"math"

	"github.com/zeebo/xxh3"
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
	// listed says that the target's blocks are in the listing, and opened that the writer has the file open.
	listed, opened bool
}

// regular reads every byte, whatever the file's size and times say: a write through mmap need change neither.
func (s *sender) regular(e *entry, m metadata) error {
	p := patch{sender: s, entry: e}
	from, err := e.open(0)
	if err == nil {
		defer from.Close()
		from.onHoleRead = s.count.addRead
		p.from, p.flags = from, readFlags(int(from.Fd()))
	} else if e.stat.Size > 0 {
		return err
	}
	theirs, err := p.begin()
	if err != nil {
		return err
	}
	if err := p.compare(); err != nil {
		return err
	}
	if err := p.allocate(theirs.length); err != nil {
		return err
	}
	// Flags are set in each pass, so that the last one knows all that the copy lacks.
	if !p.opened && p.flags == 0 && theirs.sum == m.sum(e.stat.Size) {
		return nil
	}
	return p.change(&message{op: opClose, length: e.stat.Size, metadata: m})
}

// begin returns what the listing says of the target's file, or has a new one created.
func (p *patch) begin() (theirs message, err error) {
	found, err := p.seek(p.name, hasFile)
	if err != nil {
		return theirs, err
	}
	if found {
		// Only an empty file can become NOCOW.
		if remake := p.targetHasNoCOW && p.flags&^p.next.flags&flagNoCOW != 0; !remake {
			theirs, p.listed = p.next, true
			return theirs, p.advance()
		}
		if err := p.remove(); err != nil {
			return theirs, err
		}
	}
	return theirs, p.openTarget(opCreate)
}

func (p *patch) openTarget(how op) error {
	p.opened = true
	return p.emit(&message{op: how, name: p.name, flags: p.flags, parentFlags: p.currentFlags()})
}

func (p *patch) change(m *message) error {
	if !p.opened {
		if err := p.openTarget(opOpen); err != nil {
			return err
		}
	}
	return p.emit(m)
}

func (p *patch) compare() (err error) {
	switch {
	case p.stat.Size == 0:
	case p.copyData != nil:
		err = p.copyData(p.from)
	default:
		err = p.from.chunks(p.buffer, p.chunk)
	}
	if err == nil {
		_, err = p.reach(math.MaxInt64, nil)
	}
	return err
}

// allocate gives the target's file the source's preallocated space, and takes away what the source has given up.
func (p *patch) allocate(theirBytes int64) error {
	if p.from == nil {
		return nil
	}
	reserved, err := preallocated(int(p.from.Fd()), &p.stat)
	hasSurplus := theirBytes > p.allocated()+spareBytes
	if err != nil || len(reserved) == 0 && !hasSurplus {
		return err
	}
	if err := p.change(&message{op: opResize, length: p.stat.Size}); err != nil {
		return err
	}
	if hasSurplus {
		if err := punchHoles(p.from, p.emit); err != nil {
			return err
		}
	}
	for _, e := range reserved {
		if err := p.emit(&message{op: opReserve, offset: e.offset, length: e.length}); err != nil {
			return err
		}
	}
	return nil
}

// chunk sends each run of blocks that differ.
func (p *patch) chunk(offset int64, data []byte) error {
	p.count.Read.Add(int64(len(data)))
	start := offset
	send := func(end int64) error {
		if end == start {
			return nil
		}
		p.count.Sent.Add(end - start)
		return p.change(&message{op: opWrite, offset: start, data: data[start-offset : end-offset]})
	}
	for at, block := range blocks(offset, data) {
		same, err := p.reach(at, block)
		if same && err == nil {
			err = send(at)
			start = at + int64(len(block))
		}
		if err != nil {
			return err
		}
	}
	return send(offset + int64(len(data)))
}

// reach takes the listing past one of the source's blocks, and reports whether the target has the same.
// What else the target has up to there lies at least partly in a hole of the source, and is zeroed.
func (p *patch) reach(offset int64, block []byte) (same bool, err error) {
	for p.listed && p.next.op == hasBlock && p.next.offset < offset+int64(len(block)) {
		theirs := p.next
		if err := p.advance(); err != nil {
			return false, err
		}
		if theirs.offset == offset && theirs.length == int64(len(block)) {
			return theirs.sum == xxh3.Hash128(block), nil
		}
		if theirs.offset < p.stat.Size {
			if err := p.change(&message{op: opZero, offset: theirs.offset, length: theirs.length}); err != nil {
				return false, err
			}
		}
	}
	return false, nil
}
