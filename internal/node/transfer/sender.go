//go:build linux

package transfer

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Counters may be read while a transfer goes on.
type Counters struct {
	// Read counts the source's bytes that have been looked at, and Sent those of them that the target did not have.
	Read, Sent atomic.Int64
	// Files counts the names that the present walk has come to, of about TotalFiles. Removed counts those that only the target had.
	Files, TotalFiles, Removed atomic.Int64

	dropped atomic.Value
}

func (c *Counters) addRead(bytes int64) { c.Read.Add(bytes) }

// Dropped says what the last Copy or Update has not kept, as wire.Progress.Dropped does.
func (c *Counters) Dropped() string {
	text, _ := c.dropped.Load().(string)
	return text
}

// sender visits the source, and emits what makes the target equal to it.
type sender struct {
	cursor
	// dirFlags has the flags of the root, and of each directory from there to the current one.
	dirFlags       []inodeFlags
	targetHasNoCOW bool
	// copyData fills the file that was last created or opened, if it is not to go through emit.
	copyData func(*content) error
	buffer   []byte
}

func newSender(c cursor) *sender {
	return &sender{cursor: c, dirFlags: []inodeFlags{readFlags(c.root.FD())}, buffer: make([]byte, chunkBytes)}
}

func (s *sender) currentFlags() inodeFlags { return s.dirFlags[len(s.dirFlags)-1] }

func (s *sender) enter(dir *fstree.Dir) error {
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
	return s.ascend(dir)
}

func (s *sender) file(e *entry) error {
	s.count.Files.Add(1)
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
