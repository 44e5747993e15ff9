//go:build linux

package transfer

import (
	"math"
	"sync/atomic"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Counters may be read while a transfer goes on.
type Counters struct {
	// Read counts the source's bytes that have been looked at, and Sent those of them that the target did not have.
	Read, Sent atomic.Int64
}

// sender visits the source, and emits what makes the target equal to it.
type sender struct {
	root  *fstree.Dir
	emit  func(*message) error
	count *Counters

	// listing is the target's, and next its first message that has not been dealt with. The receiver lists
	// ahead of what it writes, since nothing is emitted for a place before the listing has passed it.
	listing *decoder
	next    message
	// missing counts the levels that the walk is below the last directory that the target has.
	missing int

	linked hardLinks
	// copyData fills the file that was last created or opened, if it is not to go through emit.
	copyData func(*content) error
	buffer   []byte
}

func newSender(root *fstree.Dir, emit func(*message) error, count *Counters) *sender {
	return &sender{root: root, emit: emit, count: count, linked: hardLinks{}, buffer: make([]byte, chunkBytes)}
}

func (s *sender) advance() error {
	if err := s.listing.decode(&s.next); err != nil {
		return err
	}
	if s.next.op < hasDir {
		return malformed("message %d in a listing", s.next.op)
	}
	return nil
}

// seek removes what the target's directory has before a name, or for "" all that is left of it.
// It reports whether next is then the entry of that name, and of the wanted kind. One of another kind is removed too.
func (s *sender) seek(name string, wanted op) (found bool, err error) {
	for s.missing == 0 && s.next.op != hasEnd && (name == "" || s.next.name <= name) {
		if s.next.name == name && s.next.op == wanted {
			return true, nil
		}
		if err := s.remove(); err != nil {
			return false, err
		}
	}
	return false, nil
}

// remove passes over the next entry, with all that is in it, and has it removed.
func (s *sender) remove() error {
	name := s.next.name
	if name == "" {
		return malformed("message %d in place of an entry", s.next.op)
	}
	for depth, first := 0, true; first || depth > 0 || s.next.op == hasBlock; first = false {
		switch s.next.op {
		case hasDir:
			depth++
		case hasEnd:
			depth--
		default:
		}
		if err := s.advance(); err != nil {
			return err
		}
	}
	return s.emit(&message{op: opRemove, name: name})
}

func (s *sender) enter(dir *fstree.Dir) error {
	name := dir.Name()
	found, err := s.seek(name, hasDir)
	if found {
		err = s.advance()
	} else {
		s.missing++
	}
	if err != nil {
		return err
	}
	return s.emit(&message{op: opEnter, name: name})
}

func (s *sender) leave(dir *fstree.Dir) error {
	stat, err := dir.Stat()
	if err != nil {
		return err
	}
	m, err := readMetadata(dir.FD(), &stat)
	if err != nil {
		return dir.Fail("copy", "", err)
	}
	if _, err = s.seek("", 0); err == nil {
		err = s.emit(&message{op: opLeave, metadata: m})
	}
	switch {
	case err != nil || dir == s.root:
		return dir.Fail("copy", "", err)
	case s.missing > 0:
		s.missing--
		return nil
	}
	return s.advance()
}

func (s *sender) file(e *entry) error {
	if path, ok := s.linked.earlierName(s.root, e); ok {
		if _, err := s.seek(e.name, 0); err != nil {
			return err
		}
		return s.emit(&message{op: opLink, name: e.name, data: []byte(path)})
	}
	m, err := readMetadata(e.fd, &e.stat)
	if err != nil {
		return err
	}
	if e.kind() == unix.S_IFREG {
		return s.regular(e, m)
	}
	found, err := s.seek(e.name, hasSpecial)
	if found && s.next.sum == m.sum(0) {
		return s.advance()
	} else if found {
		err = s.remove()
	}
	if err != nil {
		return err
	}
	return s.emit(&message{op: opSpecial, name: e.name, metadata: m})
}

// regular reads every byte, whatever the file's size and times say: a write through mmap need change neither.
func (s *sender) regular(e *entry, m metadata) error {
	found, err := s.seek(e.name, hasFile)
	if err != nil {
		return err
	}
	p := patch{sender: s, name: e.name, size: e.stat.Size, listed: found, open: !found}
	sameMetadata := found && s.next.sum == m.sum(p.size)
	if found {
		err = s.advance()
	} else {
		err = s.emit(&message{op: opCreate, name: e.name})
	}
	if err == nil && p.size > 0 {
		err = p.compare(e)
	}
	if err == nil {
		_, err = p.reach(math.MaxInt64, nil)
	}
	if err != nil || sameMetadata && !p.open {
		return err
	}
	return p.change(&message{op: opClose, length: p.size, metadata: m})
}

// patch makes one regular file of the target equal to the source's.
type patch struct {
	*sender
	name string
	size int64
	// listed says that the target's blocks are in the listing, and open that the writer has the file open.
	listed, open bool
}

func (p *patch) change(m *message) error {
	if !p.open {
		if err := p.emit(&message{op: opOpen, name: p.name}); err != nil {
			return err
		}
		p.open = true
	}
	return p.emit(m)
}

func (p *patch) compare(e *entry) error {
	from, err := e.open(0)
	if err != nil {
		return err
	}
	defer from.Close()
	if p.copyData != nil {
		return p.copyData(from)
	}
	return from.chunks(p.buffer, p.chunk)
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
		if theirs.offset < p.size {
			if err := p.change(&message{op: opZero, offset: theirs.offset, length: theirs.length}); err != nil {
				return false, err
			}
		}
	}
	return false, nil
}
