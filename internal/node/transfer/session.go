//go:build linux

package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/time/rate"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// ErrBroken is a failure of the connection, and of neither disk.
var ErrBroken = errors.New("the connection to the other helper broke")

// PeerError is the other helper's own account of its failure.
type PeerError string

func (p PeerError) Error() string { return fmt.Sprintf("the other helper failed: %.600q", string(p)) }

// link is a connection whose failures are ErrBroken, and whose writes may be held to a rate.
type link struct {
	net.Conn
	limiter *rate.Limiter
}

func (l link) Write(data []byte) (int, error) {
	if l.limiter != nil {
		time.Sleep(l.limiter.ReserveN(time.Now(), len(data)).Delay())
	}
	n, err := l.Conn.Write(data)
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrBroken, err)
	}
	return n, err
}

// Source is the sending end of a connection.
type Source struct {
	// Consistency is what End tells the receiver of its copy.
	Consistency wire.Consistency

	conn  net.Conn
	out   *encoder
	in    *decoder
	count *Counters
}

// NewSource sends at no more than bandwidth bytes a second, if that is not 0.
func NewSource(conn net.Conn, bandwidth int64, count *Counters) *Source {
	out := link{Conn: conn}
	if bandwidth > 0 {
		// The burst must hold a frame.
		out.limiter = rate.NewLimiter(rate.Limit(bandwidth), 2*chunkBytes)
	}
	return &Source{conn: conn, out: newEncoder(out, chunkBytes), in: newDecoder(framed(conn)), count: count}
}

// Pass returns once the target holds what was read of the source, and is synced. Given the source's size, it fails early if that cannot fit.
func (s *Source) Pass(dir *fstree.Dir, size fstree.Size) error {
	if err := s.out.encodeNow(&message{op: opBegin, offset: size.Inodes, length: size.FileBytes}); err != nil {
		return err
	}
	sender := newSender(dir, s.out.encode, s.count)
	sender.listing = s.in
	err := sender.advance()
	if err == nil {
		err = walk(dir, 0, sender)
	}
	if err == nil {
		err = s.out.Flush()
	}
	if err == nil {
		err = sender.advance()
	}
	if err == nil && sender.next.op != hasSynced {
		err = malformed("message %d after a pass", sender.next.op)
	}
	return err
}

// End tells the receiver that its copy counts or, given an error, why it does not. It returns that error.
func (s *Source) End(err error) error {
	defer s.conn.Close()
	last := message{op: opFinish, data: []byte(s.Consistency)}
	if err != nil {
		last = message{op: opFail, data: []byte(err.Error())}
	}
	// Closing with a listing unread would reset the connection, and lose that message.
	_ = s.conn.SetDeadline(time.Now().Add(10 * time.Second))
	go func() { _ = s.out.encodeNow(&last) }()
	_, _ = io.Copy(io.Discard, s.conn)
	return err
}

// Receive makes target what the Source at the other end sends, and returns the bytes of file content that it got, and their consistency.
// It returns no error only after a whole, synced pass that the sender has vouched for. It closes the connection.
// passed, if set, is called after each whole pass with the time at which that began.
func Receive(target *fstree.Dir, conn net.Conn, passed func(begun time.Time) error) (result wire.Progress, err error) {
	defer conn.Close()
	// Small frames let the sender start on a listing early.
	r := receiver{target: target, conn: conn, in: newDecoder(framed(conn)), out: newEncoder(link{Conn: conn}, blockBytes)}
	for passes := 0; ; passes++ {
		var m message
		switch err := r.in.decode(&m); {
		case err != nil:
			return result, err
		case m.op == opFinish && passes > 0:
			return wire.Progress{Sent: r.received, Consistency: wire.Consistency(m.data)}, nil
		case m.op != opBegin:
			return result, malformed("message %d between passes", m.op)
		}
		begun := time.Now()
		err := r.pass(fstree.Size{Inodes: m.offset, FileBytes: m.length})
		if err == nil && passed != nil {
			err = passed(begun)
		}
		if err != nil {
			return result, err
		}
	}
}

type receiver struct {
	target   *fstree.Dir
	conn     net.Conn
	in       *decoder
	out      *encoder
	received int64
}

func (r *receiver) pass(size fstree.Size) error {
	if err := r.checkSpace(size); err != nil {
		return err
	}
	// Whichever of the two fails first has the cause. Closing the connection ends the other.
	ended := make(chan error, 2)
	go func() { ended <- list(r.target, r.out) }()
	go func() { ended <- r.write() }()
	if err := <-ended; err != nil {
		_ = r.conn.Close()
		<-ended
		return err
	}
	if err := <-ended; err != nil {
		return err
	}
	if err := r.target.SyncFilesystem(); err != nil {
		return err
	}
	return r.out.encodeNow(&message{op: hasSynced})
}

// checkSpace counts what an earlier try has left as done.
func (r *receiver) checkSpace(size fstree.Size) error {
	if size.Inodes == 0 {
		return nil
	}
	has, err := fstree.Measure(context.Background(), r.target)
	if err != nil {
		return err
	}
	if err := checkInodes(r.target, fstree.Size{Inodes: max(0, size.Inodes-has.Inodes)}); err != nil {
		return err
	}
	return CheckBytes(r.target, max(0, size.FileBytes-has.FileBytes))
}

func (r *receiver) write() error {
	w := newWriter(r.target)
	defer w.close()
	for m := new(message); w.dir != nil; {
		if err := r.in.decode(m); err != nil {
			return err
		}
		if m.op == opWrite {
			r.received += int64(len(m.data))
		}
		if err := w.apply(m); err != nil {
			return err
		}
	}
	return nil
}
