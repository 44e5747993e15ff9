//go:build linux

package transfer

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Counters may be read while a transfer goes on.
type Counters struct {
	// Read counts the source's bytes that have been read or are known to be unchanged, and Sent those of them that the target did not have.
	Read, Sent atomic.Int64
	// Files counts the names that the present walk has come to, of about TotalFiles. Removed counts those that only the target had.
	Files, TotalFiles, Removed atomic.Int64

	dropped atomic.Value
}

func (c *Counters) addRead(bytes int64) { c.Read.Add(bytes) }

// Dropped says what the last pass of a Mirror has not kept, as wire.Progress.Dropped does.
func (c *Counters) Dropped() string {
	text, _ := c.dropped.Load().(string)
	return text
}

// sender visits the source, and emits what makes the target equal to it.
type sender struct {
	cursor
	witness *Witness
	// recording gets the target's listing as it will be after this pass.
	recording *recording
	// knowsStamps says that the listing is a manifest, and that its stamps can be trusted.
	knowsStamps bool
	pins        *Pins
	budget      *budget

	// dirFlags has the flags of the root, and of each directory from there to the current one.
	dirFlags       []inodeFlags
	targetHasNoCOW bool
	buffer         []byte

	// These are set for a target on the same node, whose writer is at hand.
	mirror *Mirror
	writer *writer
	borrow func(*unix.Stat_t) bool
}

// newSender follows the manifest if that knows the target, and else the cursor's own listing. The manifest may be nil.
func newSender(source Tree, c cursor, manifest *Manifest) (*sender, error) {
	witness, err := newWitness(source)
	if err != nil {
		return nil, err
	}
	c.root, c.linked.atRest = source.Dir, source.AtRest
	s := &sender{cursor: c, witness: witness, dirFlags: []inodeFlags{readFlags(source.FD())}, buffer: make([]byte, chunkBytes)}
	if manifest.known() {
		s.listing, s.missing, s.knowsStamps = manifest.listing(), 0, !manifest.clock.Stepped()
	}
	if manifest != nil {
		s.pins = manifest.Pins
	}
	if !source.AtRest {
		s.recording = manifest.record()
	}
	return s, nil
}

// pass discards its recording if it fails.
func (s *sender) pass() error {
	err := s.follow(s)
	if err != nil {
		s.recording.discard()
	}
	return err
}

func (s *sender) currentFlags() inodeFlags { return s.dirFlags[len(s.dirFlags)-1] }

func (s *sender) enter(dir *fstree.Dir) error {
	if err := s.witness.noteDirectory(dir); err != nil {
		return err
	}
	s.recording.add(&message{op: hasDir, name: dir.Name()})
	if _, err := s.descend(dir); err != nil {
		return err
	}
	m := message{op: opEnter, name: dir.Name(), flags: readFlags(dir.FD()), parentFlags: s.currentFlags()}
	s.dirFlags = append(s.dirFlags, m.flags)
	return s.emit(&m)
}

func (s *sender) leave(dir *fstree.Dir) error {
	if dir == s.root && dir.Removed() {
		return errSourceRemoved
	}
	s.dirFlags = s.dirFlags[:len(s.dirFlags)-1]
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
	if err != nil {
		return dir.Fail("copy", "", err)
	}
	s.recording.add(&message{op: hasEnd})
	return s.ascend(dir)
}

func (s *sender) maySkip() bool { return s.knowsStamps && s.missing == 0 }

func (s *sender) skip(e *entry) (bool, error) {
	if e.kind() == unix.S_IFDIR || e.stat.Nlink > 1 {
		return false, nil
	}
	wanted := hasSpecial
	if e.kind() == unix.S_IFREG {
		wanted = hasFile
	}
	found, err := s.seek(e.name, wanted)
	if !found || s.next.stamp != fstree.StampOf(&e.stat) || s.next.marks&markExtras != 0 {
		return false, err
	}
	s.count.Files.Add(1)
	s.witness.note(&e.stat)
	s.recording.add(&s.next)
	if err := s.advance(); err != nil {
		return false, err
	}
	return true, s.keepBlocks()
}

// keepBlocks takes the listing past a file's blocks, which stay as they are.
func (s *sender) keepBlocks() error {
	for s.next.op == hasBlock {
		s.recording.add(&s.next)
		s.count.Read.Add(s.next.length)
		if err := s.advance(); err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) file(e *entry) error {
	s.count.Files.Add(1)
	var trusted fstree.Stamp
	if settled := s.witness.note(&e.stat); settled {
		trusted = fstree.StampOf(&e.stat)
	}
	if path, ok := s.linked.earlierName(s.root, e); ok {
		if _, err := s.seek(e.name, 0); err != nil {
			return err
		}
		s.recording.add(&message{op: hasAlias, name: e.name})
		return s.emit(&message{op: opLink, name: e.name, data: []byte(path)})
	}
	m, err := readMetadata(e.fd, &e.stat)
	if err != nil {
		return err
	}
	if e.kind() == unix.S_IFREG {
		return s.regular(e, m, trusted)
	}
	s.recording.add(&message{op: hasSpecial, name: e.name, sum: m.sum(0), stamp: trusted})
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
