//go:build linux

package transfer

import (
	"context"
	"encoding/json"
	"math"
	"net"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// Receive makes target what the Source at the other end sends. It returns the bytes of file content that it got, their
// consistency, and what the copy lacks. It returns no error only after a whole, synced pass that the sender has vouched for.
// It closes the connection.
func Receive(target *fstree.Dir, conn net.Conn, hooks Hooks) (wire.Progress, error) {
	defer conn.Close()
	r := NewReceiver(target, conn, hooks)
	for {
		var m message
		if err := r.in.decode(&m); err != nil {
			return wire.Progress{}, err
		}
		if m.op == opFinish && r.whole {
			result := wire.Progress{Sent: r.received, Dropped: r.lacking.String()}
			return result, json.Unmarshal(m.data, &result.Moment)
		}
		if err := r.serve(&m); err != nil {
			return wire.Progress{}, err
		}
	}
}

// Hooks are what a receiver's caller may add.
type Hooks struct {
	// Passed is called after each whole pass, with the time at which that began.
	Passed func(begun time.Time) error
	// Stamp gives the target's stamp from before the first pass, for a caller that has had the time to find it out.
	Stamp func() (fstree.Stamp, error)
	// Allow is asked before the target takes so many more bytes.
	Allow func(bytes int64) error
	// Journal gets each pass in place of the target, which stays as it is.
	Journal Journal
}

// Receiver is the receiving end of a connection.
type Receiver struct {
	Hooks
	target *fstree.Dir
	conn   net.Conn
	in     *decoder
	out    *encoder

	received int64
	// whole says that the last walk was a whole pass, and lacking is what that walk could not keep.
	whole   bool
	lacking dropped
}

// NewReceiver is for a caller that has more to say on the connection, between the passes.
func NewReceiver(target *fstree.Dir, conn net.Conn, hooks Hooks) *Receiver {
	// Small frames let the sender start on a listing early.
	return &Receiver{Hooks: hooks, target: target, conn: conn, in: newDecoder(framed(conn)), out: newEncoder(link{Conn: conn}, blockBytes)}
}

// Pass serves one Source.Pass or Source.Deliver, and reads nothing beyond it.
func (r *Receiver) Pass() error {
	for r.whole = false; !r.whole; {
		var m message
		if err := r.in.decode(&m); err != nil {
			return err
		}
		if err := r.serve(&m); err != nil {
			return err
		}
	}
	return nil
}

func (r *Receiver) serve(m *message) error {
	switch m.op {
	case opAsk:
		if err := checkSpace(r.target, fstree.Size{Inodes: m.offset, FileBytes: m.length}); err != nil {
			return err
		}
		space := describeSpace(r.target)
		if r.Journal != nil {
			// A pruner would free nothing.
			space.offset, space.length, space.marks = math.MaxInt64, math.MaxInt64, 0
		}
		return r.out.encodeNow(space)
	case opStamp:
		stamp, err := r.stamp()
		if err != nil {
			return err
		}
		return r.out.encodeNow(&message{op: hasStamp, stamp: stamp})
	case opPrune, opBegin, opResume:
		begun := time.Now()
		r.Stamp = nil
		if err := r.walk(m); err != nil || !r.whole || r.Passed == nil {
			return err
		}
		return r.Passed(begun)
	default:
		return malformed("message %d between passes", m.op)
	}
}

func (r *Receiver) stamp() (fstree.Stamp, error) {
	if r.Stamp != nil {
		return r.Stamp()
	}
	size, err := fstree.Measure(context.Background(), r.target)
	return size.Stamp, err
}

func (r *Receiver) list(begin op) error {
	if begin == opResume {
		return nil
	}
	return list(r.target, r.out, begin == opBegin)
}

func (r *Receiver) walk(begin *message) error {
	// Whichever of the two fails first has the cause. Closing the connection ends the other.
	ended := make(chan error, 2)
	go func() { ended <- r.list(begin.op) }()
	go func() { ended <- r.write(begin) }()
	if err := <-ended; err != nil {
		_ = r.conn.Close()
		<-ended
		return err
	}
	if err := <-ended; err != nil {
		return err
	}
	if r.Journal == nil {
		// After a pruner this matters too: some filesystems hand out freed blocks only once that is on the disk.
		if err := r.target.SyncFilesystem(); err != nil {
			return err
		}
	}
	return r.out.encodeNow(&message{op: hasSynced})
}

func (r *Receiver) write(begin *message) error {
	if r.Journal != nil {
		return r.record(begin)
	}
	w := newWriter(r.target)
	defer w.close()
	w.adoptFlags(r.target.FD(), begin)
	for m := new(message); w.dir != nil; {
		if err := r.in.decode(m); err != nil {
			return err
		}
		if m.op == opWrite {
			r.received += int64(len(m.data))
		}
		if bytes, takes := m.takesSpace(); takes && r.Allow != nil {
			if err := r.Allow(bytes); err != nil {
				return err
			}
		}
		if err := w.apply(m); err != nil {
			if IsFull(err) {
				w.abandon()
			}
			return err
		}
		r.whole = m.op == opLeave && begin.op != opPrune
	}
	r.lacking = w.lacking
	return nil
}
