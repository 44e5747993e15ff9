//go:build linux

package transfer

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
)

// A mirror on a filesystem without reflinks can inherit the files of an earlier one, as hard links. It never writes to such a file:
// one whose source has changed in any way is removed, and copied afresh.

// mostLinks is how many names a file can have on ext2, which allows the fewest of the filesystems that hold volumes.
const mostLinks = 32_000

// Bequeath saves the mirror's manifest in a folder, for a later mirror to inherit its target by. It syncs nothing.
func (m *Mirror) Bequeath(folder *fstree.Dir) error {
	at := fstree.FDPath(folder.FD()) + "/"
	file, err := os.OpenFile(at+listingFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, io.NewSectionReader(m.manifest.last, 0, math.MaxInt64))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	state, _ := json.Marshal(savedState{Format: greeting, Clock: m.manifest.clock}) // It has only plain fields.
	return os.WriteFile(at+stateFile, state, 0o600)
}

// Inherit comes before the first pass. It takes the target of an earlier mirror, which nothing has written to since, and the folder
// that was given to its Bequeath. If those cannot be used, the mirror starts empty.
func (m *Mirror) Inherit(earlier, folder *fstree.Dir) error {
	if m.inherit(earlier, folder) == nil {
		return nil
	}
	m.manifest.Forget()
	return fstree.Clear(m.target)
}

func (m *Mirror) inherit(earlier, folder *fstree.Dir) error {
	at := fstree.FDPath(folder.FD()) + "/"
	var state savedState
	text, err := os.ReadFile(at + stateFile)
	if err := errors.Join(err, json.Unmarshal(text, &state)); err != nil {
		return err
	}
	if state.Format != greeting {
		return errors.New("the manifest has another format")
	}
	file, err := os.Open(at + listingFile)
	if err != nil {
		return err
	}
	defer file.Close()
	h := &heir{
		cursor: cursor{root: earlier, emit: func(*message) error { return nil }, count: new(Counters), listing: (&Manifest{last: file}).listing()},
		writer: newWriter(m.target), recording: m.manifest.record(),
	}
	defer h.writer.close()
	h.writer.adoptFlags(m.target.FD(), &message{flags: flagsWhileEmpty(earlier)})
	if h.recording.clock = state.Clock; !state.Clock.SameBoot() || !m.source.Signs.Times {
		// Only content counts then. A power cut can lose a file's change time and keep its data.
		h.recording.clock = changes.Clock{}
	}
	if err := h.follow(h); err != nil {
		h.recording.discard()
		return err
	}
	return m.manifest.adopt(h.recording)
}

// heir visits an earlier target beside its manifest, links its regular files into the new one, and lists that.
type heir struct {
	cursor
	writer    *writer
	recording *recording
}

func (h *heir) enter(dir *fstree.Dir) error {
	if _, err := h.descend(dir); err != nil {
		return err
	}
	h.recording.add(&message{op: hasDir, name: dir.Name()})
	return h.writer.apply(&message{op: opEnter, name: dir.Name(), flags: flagsWhileEmpty(dir), parentFlags: flagsWhileEmpty(h.writer.dir)})
}

// flagsWhileEmpty returns those that a directory cannot get later. The others are left to the first pass, which sets flags and clears none.
func flagsWhileEmpty(dir *fstree.Dir) inodeFlags { return readFlags(dir.FD()) & flagCasefold }

func (h *heir) leave(dir *fstree.Dir) error {
	if _, err := h.seek("", 0); err != nil {
		return err
	}
	h.recording.add(&message{op: hasEnd})
	if err := h.writer.apply(&message{op: opDone}); err != nil {
		return err
	}
	return h.ascend(dir)
}

func (h *heir) file(e *entry) error {
	if found, err := h.seek(e.name, hasFile); !found {
		return err
	}
	// A file that has too many links, or is on a filesystem without any, is copied by the first pass.
	if e.kind() != unix.S_IFREG || e.stat.Size != h.next.offset || unix.Linkat(e.dir.FD(), e.name, h.writer.dir.FD(), e.name, 0) != nil {
		return h.remove()
	}
	h.next.marks |= markInherited
	for first := true; first || h.next.op == hasBlock; first = false {
		h.recording.add(&h.next)
		if err := h.advance(); err != nil {
			return err
		}
	}
	return nil
}

// keepInherited reports whether the target has inherited this file, and that is equal to its source. One that is not is removed.
func (p *patch) keepInherited(listed *message) (kept bool, err error) {
	if p.mirror == nil {
		return false, nil
	}
	if found, err := p.seek(p.name, hasFile); !found || p.next.marks&markInherited == 0 {
		return false, err
	}
	if kept, err = p.canShare(listed); err != nil {
		return false, err
	}
	if !kept {
		return false, p.remove()
	}
	p.writer.lacking.addFlags(p.flags & lockingFlags)
	listed.marks |= markInherited
	p.recording.add(listed)
	if err := p.advance(); err != nil {
		return false, err
	}
	return true, p.keepBlocks()
}

// canShare reports whether the inherited file, which is next in the listing, can stand for its source.
func (p *patch) canShare(listed *message) (bool, error) {
	switch {
	case p.stat.Nlink > 1 && !p.takesFurtherNames():
		return false, nil
	case p.knowsStamps && p.next.stamp == fstree.StampOf(&p.stat):
		return true, nil
	case p.next.sum != listed.sum || p.next.flags != listed.flags || p.next.marks&markExtras != listed.marks&markExtras:
		return false, nil
	}
	return p.hasInheritedContent()
}

// takesFurtherNames reports whether the inherited file can get each name of its source, besides those that it has in earlier mirrors.
func (p *patch) takesFurtherNames() bool {
	inherited, err := p.writer.dir.Lstat(p.name)
	return err == nil && inherited.Nlink+p.stat.Nlink <= mostLinks
}

// hasInheritedContent reads both files, which have the same length. An earlier copy that cannot be read counts as different.
func (p *patch) hasInheritedContent() (bool, error) {
	if p.stat.Size == 0 {
		return true, nil
	}
	theirs, readable := p.inheritedDigest()
	if !readable {
		return false, nil
	}
	seen := p.witness.content
	if err := p.witness.watch(p.from, p.stat.Ino); err != nil {
		return false, err
	}
	ours, err := p.from.digest(p.buffer)
	if ours != theirs {
		// The witness sees the file again as that is copied.
		p.witness.content = seen
	}
	return ours == theirs, err
}

func (p *patch) inheritedDigest() (sum uint64, readable bool) {
	fd, err := p.writer.dir.OpenEntry(p.name, unix.O_RDONLY)
	if err != nil {
		return 0, false
	}
	inherited := &content{File: os.NewFile(uintptr(fd), "the earlier copy"), size: p.stat.Size}
	defer inherited.Close()
	sum, err = inherited.digest(p.buffer)
	return sum, err == nil
}

func (c *content) digest(buffer []byte) (sum uint64, err error) {
	err = c.chunks(buffer, func(offset int64, data []byte) error {
		sum += digest(0, offset, data)
		return nil
	})
	return sum, err
}
