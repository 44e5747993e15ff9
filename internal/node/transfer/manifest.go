//go:build linux

package transfer

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
)

// Manifest is what a sender remembers of its last pass: the listing that the target would give now, and for each file the stamp
// that its source had. With it a pass reads no file that is unchanged, and nothing at all of the target.
// It is a file in the order of the walk, so it takes no memory. It is about a thousandth of the data's size.
type Manifest struct {
	// Pins, if set, show which blocks of a changed file have changed.
	Pins *Pins

	// folder is on the disk that gets the files, and limit keeps them from filling that.
	folder *fstree.Dir
	limit  func(io.Writer) io.Writer
	// last is nil until a pass has ended. clock is as that pass began.
	last  *os.File
	clock changes.Clock
}

// NewManifest returns an empty one, whose files have no name in the folder. limit may be nil.
func NewManifest(folder *fstree.Dir, limit func(io.Writer) io.Writer) *Manifest {
	if limit == nil {
		limit = func(to io.Writer) io.Writer { return to }
	}
	return &Manifest{folder: folder, limit: limit}
}

// Forget empties the manifest, and frees its space.
func (m *Manifest) Forget() {
	if m.known() {
		_ = m.last.Close() // It has no name.
		m.last = nil
	}
}

// Fork returns a manifest that says the same, and that passes can change without changing this one. It is empty if that cannot be.
func (m *Manifest) Fork() *Manifest {
	fork := &Manifest{folder: m.folder, limit: m.limit, clock: m.clock}
	if !m.known() {
		return fork
	}
	if fd, err := unix.FcntlInt(m.last.Fd(), unix.F_DUPFD_CLOEXEC, 0); err == nil {
		fork.last = os.NewFile(uintptr(fd), m.last.Name())
	}
	return fork
}

func (m *Manifest) known() bool { return m != nil && m.last != nil }

func (m *Manifest) listing() *decoder {
	return newDecoder(framed(bufio.NewReaderSize(io.NewSectionReader(m.last, 0, math.MaxInt64), blockBytes)))
}

// recording is the manifest of a pass that goes on. After its first failure it takes nothing more. One that is nil takes nothing.
type recording struct {
	file  *os.File
	out   *encoder
	clock changes.Clock
	err   error
}

func (m *Manifest) record() *recording {
	if m == nil {
		return nil
	}
	r := &recording{clock: changes.ReadClock()}
	if r.file, r.err = m.folder.TempFile(); r.err == nil {
		r.out = newEncoder(m.limit(r.file), 4*blockBytes)
	}
	return r
}

func (r *recording) add(m *message) {
	if r != nil && r.err == nil {
		r.err = r.out.encode(m)
	}
}

func (r *recording) discard() {
	if r != nil && r.file != nil {
		_ = r.file.Close() // It has no name.
	}
}

// adopt follows a whole pass. If the recording has failed, the manifest is empty, and the error says why.
func (m *Manifest) adopt(r *recording) error {
	if r == nil {
		m.Forget()
		return nil
	}
	m.Forget()
	if r.err == nil {
		r.err = r.out.Flush()
	}
	if r.err != nil {
		r.discard()
		return r.err
	}
	m.last, m.clock = r.file, r.clock
	return nil
}

// The files by which one helper leaves a manifest to the next.
const (
	listingFile = "manifest"
	stateFile   = "manifest.json"
)

// savedState says when a saved manifest can be used.
type savedState struct {
	// Format is the greeting of the build that wrote it.
	Format string        `json:"format"`
	Clock  changes.Clock `json:"clock"`
	// Target is the stamp of the tree that it lists.
	Target fstree.Stamp `json:"target"`
}

// save syncs nothing, since a manifest counts only until the node's next boot.
func (m *Manifest) save(target fstree.Stamp) error {
	if err := unix.Linkat(unix.AT_FDCWD, fstree.FDPath(int(m.last.Fd())), m.folder.FD(), listingFile, unix.AT_SYMLINK_FOLLOW); err != nil {
		return m.folder.Fail("make", listingFile, err)
	}
	state, _ := json.Marshal(savedState{Format: greeting, Clock: m.clock, Target: target}) // It has only plain fields.
	return os.WriteFile(fstree.FDPath(m.folder.FD())+"/"+stateFile, state, 0o600)
}

// load takes over what an earlier helper has saved for a target with that stamp, or else empties the folder.
// Either way it is gone from the disk before the target is changed.
func (m *Manifest) load(target fstree.Stamp) error {
	var state savedState
	text, _ := os.ReadFile(fstree.FDPath(m.folder.FD()) + "/" + stateFile)
	if json.Unmarshal(text, &state) != nil || state.Format != greeting || state.Target != target || !state.Clock.SameBoot() {
		return fstree.Clear(m.folder)
	}
	fd, err := m.folder.OpenEntry(listingFile, unix.O_RDONLY)
	if err != nil {
		return fstree.Clear(m.folder)
	}
	file := os.NewFile(uintptr(fd), listingFile)
	if err := errors.Join(m.folder.Unlink(stateFile), m.folder.Unlink(listingFile)); err != nil {
		return errors.Join(err, file.Close())
	}
	m.last, m.clock = file, state.Clock
	return nil
}
