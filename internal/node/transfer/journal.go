//go:build linux

package transfer

import (
	"bufio"
	"errors"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Journal takes passes in place of their target. Replay applies them later, one by one and in their order.
type Journal interface {
	// Add stores the pass that write gives it, which returns the most bytes that applying the pass can add to the target.
	// A pass that is afresh follows the target's own listing, so the earlier ones no longer count.
	Add(afresh bool, write func(io.Writer) (growth int64, err error)) error
}

func (r *Receiver) record(begin *message) error {
	if begin.op == opPrune {
		return malformed("a journal takes no pruner")
	}
	err := r.Journal.Add(begin.op == opBegin, func(to io.Writer) (growth int64, err error) {
		out := newEncoder(to, chunkBytes)
		if err := out.encode(begin); err != nil {
			return 0, err
		}
		for m, depth := new(message), 1; depth > 0; {
			if err := r.in.decode(m); err != nil {
				return 0, err
			}
			switch m.op {
			case opEnter:
				depth++
			case opLeave:
				depth--
			case opCreate, opSpecial:
				growth += bytesPerName
			case opRemove, opOpen, opWrite, opZero, opClose, opResize, opPunch, opReserve, opLink:
			default:
				return 0, malformed("message %d in a pass for a journal", m.op)
			}
			if m.op == opWrite {
				growth += int64(len(m.data))
			}
			if err := out.encode(m); err != nil {
				return 0, err
			}
		}
		return growth, out.Flush()
	})
	r.whole = err == nil
	return err
}

// CheckReplay fails if a target's own limit keeps it from taking passes that add at most growth to it, and leave it with so many bytes.
func CheckReplay(target *fstree.Dir, growth, bytes int64) error {
	if CheckBytes(target, growth) == nil {
		return nil
	}
	return checkSpace(target, fstree.Size{FileBytes: bytes})
}

// Replay applies one pass of a journal, and syncs the target. Whatever part of the same pass an earlier call has left on the disk,
// the result is the same. That does not hold once a later pass has begun.
func Replay(target *fstree.Dir, pass io.ReadSeeker) error {
	err := replay(target, pass, (*writer).reapply)
	if IsFull(err) {
		// A pass goes in the order of names, and so may add before it frees.
		err = errors.Join(replay(target, pass, (*writer).onlyFree), target.SyncFilesystem())
		if err == nil {
			err = replay(target, pass, (*writer).reapply)
		}
	}
	if err != nil {
		return err
	}
	return target.SyncFilesystem()
}

// ErrJournal says that a pass cannot be read back.
var ErrJournal = errors.New("the journal is damaged")

func replay(target *fstree.Dir, pass io.ReadSeeker, apply func(*writer, *message) error) error {
	if _, err := pass.Seek(0, io.SeekStart); err != nil {
		return err
	}
	in, m := newDecoder(framed(bufio.NewReaderSize(pass, blockBytes))), new(message)
	w := newWriter(target)
	defer w.close()
	for first := true; w.dir != nil; first = false {
		if in.decode(m) != nil {
			// The decoder's own error speaks of a connection.
			return ErrJournal
		}
		if first {
			w.adoptFlags(target.FD(), m)
		} else if err := apply(w, m); err != nil {
			return err
		}
	}
	return nil
}

// reapply is apply for a message that may have been applied before.
func (w *writer) reapply(m *message) error {
	switch m.op {
	case opRemove:
		return unlessGone(w.apply(m))
	case opCreate, opSpecial, opLink:
		if err := unlessGone(w.dir.Unlink(m.name)); err != nil {
			return err
		}
	default:
	}
	return w.apply(m)
}

// onlyFree applies what gives space back, and leaves the rest to reapply.
func (w *writer) onlyFree(m *message) error {
	switch {
	case m.op == opEnter, m.op == opOpen, m.op == opRemove:
		return w.reapply(m)
	case m.op == opLeave:
		return w.leave(nil)
	case m.op == opCreate:
		return unlessGone(w.dir.Unlink(m.name))
	case w.file == nil:
		return nil
	case m.op == opZero, m.op == opPunch:
		return w.apply(m)
	case m.op != opClose:
		return nil
	}
	var stat unix.Stat_t
	if unix.Fstat(int(w.file.Fd()), &stat) == nil && stat.Size > m.length {
		if err := w.apply(&message{op: opResize, length: m.length}); err != nil {
			return err
		}
	}
	return w.apply(&message{op: opDone})
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
