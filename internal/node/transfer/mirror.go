//go:build linux

// Package transfer makes one directory equal to another, on the same node, over a connection or through a tar. It keeps owners,
// modes, times, extended attributes, inode flags, links, special files, holes and preallocated space.
//
// A sender walks the source in the order of names, and tells a writer what to change. It follows a listing of the target, with a
// checksum for each block, and sends only what differs. That listing is the sender's own Manifest of its last pass or, without one,
// comes from a walk of the target. So a pass that was cut short is resumed by making another. If the target may be short of
// space, a pruner goes before the pass and frees what the source no longer has.
//
// Each pass has a Witness, which tells afterwards whether the source has stayed as it was read.
//
// It works by descriptor because the source may be in use: a copy by path would follow a symlink
// that a workload puts in a directory's place, into the volumes of others.
package transfer

import (
	"errors"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Mirror keeps a directory equal to a source on the same node. It syncs nothing.
type Mirror struct {
	// Allow, if set, is asked before the target takes so many more bytes.
	Allow func(bytes int64) error
	// Borrow, if set, chooses files whose content is not copied. Tree then finds it in the source.
	Borrow func(*unix.Stat_t) bool
	// Written, if set, is told of every change to the content of the target's files.
	Written *Written

	source   Tree
	target   *fstree.Dir
	manifest *Manifest
	count    *Counters
	sharing  sharing
	// unchecked is the size of the data, which must be free if it turns out to take any space.
	unchecked int64
}

// NewMirror discards what the target holds. It fails if a source of that size cannot fit.
func NewMirror(source Tree, target *fstree.Dir, size fstree.Size, manifest *Manifest, count *Counters) (*Mirror, error) {
	if err := checkApart(source.Dir, target); err != nil {
		return nil, err
	}
	if err := fstree.Clear(target); err != nil {
		return nil, err
	}
	count.TotalFiles.Store(size.Names)
	return &Mirror{source: source, target: target, manifest: manifest, count: count, unchecked: size.FileBytes}, checkInodes(target, size)
}

// Pass makes the target equal to the source. Files that vanish from the source meanwhile are left out. No pass can follow one that has failed.
func (m *Mirror) Pass() (*Witness, error) {
	w := newWriter(m.target)
	defer w.close()
	emit := func(op *message) error {
		if bytes, takes := op.takesSpace(); takes {
			if err := m.allow(bytes); err != nil {
				return err
			}
		}
		if op.op != opCreate {
			m.Written.addOp(w.file, op)
			return w.apply(op)
		}
		err := w.apply(op)
		m.Written.add(w.file, everything)
		return err
	}
	s, err := newSender(m.source, cursor{emit: emit, count: m.count, missing: 1}, m.manifest)
	if err != nil {
		return nil, err
	}
	s.borrow, s.mirror, s.writer = m.Borrow, m, w
	m.count.Read.Store(0)
	w.adoptFlags(m.target.FD(), &message{flags: s.currentFlags()})
	if err := s.pass(); err != nil {
		return nil, err
	}
	m.count.dropped.Store(w.lacking.String())
	return s.witness, m.manifest.adopt(s.recording)
}

func (m *Mirror) allow(bytes int64) error {
	if m.Allow == nil {
		return nil
	}
	return m.Allow(bytes)
}

// Dropped says what the copy lacks, as wire.Progress.Dropped does.
func (m *Mirror) Dropped() string { return m.count.Dropped() }

// Tree returns the copy, for one walk.
func (m *Mirror) Tree() Tree {
	tree := Tree{Dir: m.target, AtRest: true}
	if m.Borrow != nil {
		tree.Borrowed = &Borrowed{source: m.source.Dir, copy: m.target, listing: m.manifest.listing()}
	}
	return tree
}

// Discard frees the space of a copy that has failed.
func Discard(source, target *fstree.Dir) error {
	if checkApart(source, target) != nil {
		return nil //nolint:nilerr // Then nothing was copied, and what the target holds is the source's.
	}
	return fstree.Clear(target)
}

// checkApart compares files rather than paths, since the source is reached through a mount of its own.
func checkApart(source, target *fstree.Dir) error {
	if within(source, target) || within(target, source) {
		return target.Fail("copy to", "", errors.New("it overlaps the source"))
	}
	return nil
}

func within(inner, outer *fstree.Dir) bool {
	wanted, err := outer.Stat()
	var last fstree.FileID
	for up := "."; err == nil; up += "/.." {
		var stat unix.Stat_t
		if stat, err = inner.Lstat(up); err != nil || fstree.IDOf(&stat) == last {
			break
		}
		last = fstree.IDOf(&stat)
		if last == fstree.IDOf(&wanted) {
			return true
		}
	}
	return false
}
