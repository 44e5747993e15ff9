//go:build linux

package transfer

import (
	"net"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// Receive makes target what the Source at the other end sends. It returns the bytes of file content that it got, their
// consistency, and what the copy lacks. It returns no error only after a whole, synced pass that the sender has vouched for.
// It closes the connection. passed, if set, is called after each whole pass with the time at which that began.
func Receive(target *fstree.Dir, conn net.Conn, passed func(begun time.Time) error) (wire.Progress, error) {
	defer conn.Close()
	// Small frames let the sender start on a listing early.
	r := receiver{target: target, conn: conn, in: newDecoder(framed(conn)), out: newEncoder(link{Conn: conn}, blockBytes), passed: passed}
	for last := op(0); ; {
		var m message
		if err := r.in.decode(&m); err != nil {
			return wire.Progress{}, err
		}
		if m.op == opFinish && last == opBegin {
			return wire.Progress{Sent: r.received, Consistency: wire.Consistency(m.data), Dropped: r.lacking.String()}, nil
		}
		if err := r.serve(&m); err != nil {
			return wire.Progress{}, err
		}
		last = m.op
	}
}

type receiver struct {
	target *fstree.Dir
	conn   net.Conn
	in     *decoder
	out    *encoder
	passed func(begun time.Time) error

	received int64
	// lacking is that of the last walk.
	lacking dropped
}

func (r *receiver) serve(m *message) error {
	switch m.op {
	case opAsk:
		if err := checkSpace(r.target, fstree.Size{Inodes: m.offset, FileBytes: m.length}); err != nil {
			return err
		}
		return r.out.encodeNow(describeSpace(r.target))
	case opPrune:
		return r.walk(m)
	case opBegin:
		begun := time.Now()
		if err := r.walk(m); err != nil || r.passed == nil {
			return err
		}
		return r.passed(begun)
	default:
		return malformed("message %d between passes", m.op)
	}
}

func (r *receiver) walk(begin *message) error {
	// Whichever of the two fails first has the cause. Closing the connection ends the other.
	ended := make(chan error, 2)
	go func() { ended <- list(r.target, r.out, begin.op == opBegin) }()
	go func() { ended <- r.write(begin) }()
	if err := <-ended; err != nil {
		_ = r.conn.Close()
		<-ended
		return err
	}
	if err := <-ended; err != nil {
		return err
	}
	// After a pruner this matters too: some filesystems hand out freed blocks only once that is on the disk.
	if err := r.target.SyncFilesystem(); err != nil {
		return err
	}
	return r.out.encodeNow(&message{op: hasSynced})
}

func (r *receiver) write(begin *message) error {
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
		if err := w.apply(m); err != nil {
			if IsFull(err) {
				w.abandon()
			}
			return err
		}
	}
	r.lacking = w.lacking
	return nil
}
