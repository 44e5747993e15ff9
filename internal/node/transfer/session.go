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

// Pass returns once the target holds what was read of the source, and is synced. It fails early if the source cannot fit.
// It measures the source unless it is given its size.
func (s *Source) Pass(dir *fstree.Dir, size fstree.Size) (err error) {
	s.count.Files.Store(0)
	if size.Inodes == 0 {
		if size, err = fstree.MeasureCounting(context.Background(), dir, &s.count.TotalFiles); err != nil {
			return err
		}
	}
	s.count.TotalFiles.Store(size.Names)
	space, err := s.askForSpace(size)
	if err != nil {
		return err
	}
	start := cursor{root: dir, emit: s.out.encode, count: s.count, listing: s.in}
	if !surelyFits(size, space) {
		p := &pruner{start}
		if err := s.walk(&message{op: opPrune}, &p.cursor, p); err != nil {
			return err
		}
	}
	sender := newSender(start)
	sender.targetHasNoCOW = space.flags&flagNoCOW != 0
	return s.walk(&message{op: opBegin, flags: sender.currentFlags()}, &sender.cursor, sender)
}

func (s *Source) askForSpace(size fstree.Size) (space message, err error) {
	if err := s.out.encodeNow(&message{op: opAsk, offset: size.Inodes, length: size.FileBytes - size.Padding}); err != nil {
		return space, err
	}
	if err := s.in.decode(&space); err != nil {
		return space, err
	}
	if space.op != hasSpace {
		return space, malformed("message %d before a pass", space.op)
	}
	return space, nil
}

// walk returns once the target has synced what the visitor emitted through its cursor.
func (s *Source) walk(begin *message, c *cursor, v visitor) error {
	s.count.Files.Store(0)
	s.count.Removed.Store(0)
	if err := s.out.encodeNow(begin); err != nil {
		return err
	}
	if err := c.advance(); err != nil {
		return err
	}
	if err := walk(c.root, 0, v); err != nil {
		return err
	}
	if err := s.out.Flush(); err != nil {
		return err
	}
	if err := c.advance(); err != nil {
		return err
	}
	if c.next.op != hasSynced {
		return malformed("message %d after a pass", c.next.op)
	}
	return nil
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
