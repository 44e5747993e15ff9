//go:build linux

package transfer

import (
	"context"
	"encoding/json"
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
	// Moment is what End tells the receiver of its copy.
	Moment wire.Moment
	// Manifest, if set, spares each pass what the one before has done.
	Manifest *Manifest

	link  link
	out   *encoder
	in    *decoder
	count *Counters

	targetHasNoCOW bool
}

// NewSource sends at no more than bandwidth bytes a second, if that is not 0.
func NewSource(conn net.Conn, bandwidth int64, count *Counters) *Source {
	out := link{Conn: conn}
	if bandwidth > 0 {
		// The burst must hold a frame.
		out.limiter = rate.NewLimiter(rate.Limit(bandwidth), 2*chunkBytes)
	}
	return &Source{link: out, out: newEncoder(out, chunkBytes), in: newDecoder(framed(conn)), count: count}
}

// Pass returns once the target holds what was read of the source, and is synced. It fails early if the source cannot fit.
// It measures the source if it needs its size, and is not given it.
func (s *Source) Pass(source Tree, size fstree.Size) (*Witness, error) {
	if s.Manifest.known() {
		if witness, err := s.resume(source); !errors.Is(err, errTight) {
			return witness, err
		}
	}
	if size.Inodes == 0 {
		var err error
		s.count.Files.Store(0)
		if size, err = fstree.MeasureCounting(context.Background(), source.Dir, &s.count.TotalFiles); err != nil {
			return nil, err
		}
	}
	s.count.TotalFiles.Store(size.Names)
	space, err := s.askForSpace(size)
	if err != nil {
		return nil, err
	}
	start := cursor{root: source.Dir, emit: s.out.encode, count: s.count, listing: s.in}
	if !surelyFits(size, space) {
		p := &pruner{start}
		if err := s.walk(&message{op: opPrune}, func() error { return p.follow(p) }); err != nil {
			return nil, err
		}
	}
	sender, err := newSender(source, start, s.Manifest)
	if err != nil {
		return nil, err
	}
	return s.pass(opBegin, sender)
}

// resume makes a pass by the manifest. It gives up with errTight, and forgets the manifest, where a pruner would have to go first.
func (s *Source) resume(source Tree) (*Witness, error) {
	space, err := s.askForSpace(fstree.Size{})
	if err != nil {
		return nil, err
	}
	sender, err := newSender(source, cursor{emit: s.out.encode, count: s.count}, s.Manifest)
	if err != nil {
		return nil, err
	}
	sender.budget = &budget{inodes: space.offset, bytes: space.length}
	witness, err := s.pass(opResume, sender)
	if !errors.Is(err, errTight) {
		return witness, err
	}
	for range sender.dirFlags {
		if err := s.out.encode(&message{op: opDone}); err != nil {
			return nil, err
		}
	}
	if err := s.awaitSynced(); err != nil {
		return nil, err
	}
	return nil, errTight
}

func (s *Source) pass(begin op, sender *sender) (*Witness, error) {
	sender.targetHasNoCOW = s.targetHasNoCOW
	if err := s.walk(&message{op: begin, flags: sender.currentFlags()}, sender.pass); err != nil {
		s.Manifest.Forget()
		return nil, err
	}
	// Without it the next pass compares everything, and is right all the same.
	_ = s.Manifest.adopt(sender.recording)
	return sender.witness, nil
}

// PassAside is a pass that waits for no network. It writes what is to be sent, which must reach Deliver before any other pass.
// If it fails, it is as if it had not been made.
func (s *Source) PassAside(source Tree, to io.Writer) (*Witness, error) {
	if !s.Manifest.known() {
		return nil, errors.New("the source's disk has no space for a list of the files")
	}
	out := newEncoder(to, chunkBytes)
	sender, err := newSender(source, cursor{emit: out.encode, count: s.count}, s.Manifest)
	if err != nil {
		return nil, err
	}
	sender.targetHasNoCOW = s.targetHasNoCOW
	sent := s.count.Sent.Load()
	err = out.encode(&message{op: opResume, flags: sender.currentFlags()})
	if err == nil {
		err = sender.pass()
	}
	if err == nil {
		err = out.Flush()
	}
	if err != nil {
		sender.recording.discard()
		s.count.Sent.Store(sent)
		return nil, err
	}
	_ = s.Manifest.adopt(sender.recording) // As in pass.
	return sender.witness, nil
}

// Deliver sends what PassAside has written, and returns once the target has synced it.
func (s *Source) Deliver(from io.Reader) error {
	// One stream of frames may follow another.
	if _, err := io.Copy(s.link, from); err != nil {
		return err
	}
	return s.awaitSynced()
}

// Recall takes up the manifest that an earlier helper has left with Leave, if the target has not been touched since.
func (s *Source) Recall() error {
	stamp, err := s.ask(&message{op: opStamp}, hasStamp)
	if err == nil && s.Manifest.load(stamp.stamp) != nil {
		s.Manifest = nil
	}
	return err
}

// Leave saves the manifest in its folder, for the next helper. It reports whether there is one to be found.
func (s *Source) Leave() (bool, error) {
	if !s.Manifest.known() {
		return false, nil
	}
	stamp, err := s.ask(&message{op: opStamp}, hasStamp)
	return err == nil && s.Manifest.save(stamp.stamp) == nil, err
}

func (s *Source) askForSpace(size fstree.Size) (message, error) {
	space, err := s.ask(&message{op: opAsk, offset: size.Inodes, length: size.FileBytes - size.Padding}, hasSpace)
	s.targetHasNoCOW = space.flags&flagNoCOW != 0
	return space, err
}

func (s *Source) ask(question *message, wanted op) (message, error) {
	if err := s.out.encode(question); err != nil {
		return message{}, err
	}
	return s.await(wanted)
}

func (s *Source) await(wanted op) (answer message, err error) {
	if err := s.out.Flush(); err != nil {
		return answer, err
	}
	if err := s.in.decode(&answer); err != nil {
		return answer, err
	}
	if answer.op != wanted {
		return answer, malformed("message %d in place of %d", answer.op, wanted)
	}
	return answer, nil
}

func (s *Source) awaitSynced() error {
	_, err := s.await(hasSynced)
	return err
}

// walk returns once the target has synced what follow has emitted.
func (s *Source) walk(begin *message, follow func() error) error {
	if err := s.out.encodeNow(begin); err != nil {
		return err
	}
	if err := follow(); err != nil {
		return err
	}
	return s.awaitSynced()
}

// End tells the receiver that its copy counts or, given an error, why it does not. It returns that error.
func (s *Source) End(err error) error {
	defer s.link.Close()
	moment, _ := json.Marshal(s.Moment) // It has only plain fields.
	last := message{op: opFinish, data: moment}
	if err != nil {
		last = message{op: opFail, data: []byte(err.Error())}
	}
	// Closing with a listing unread would reset the connection, and lose that message.
	_ = s.link.SetDeadline(time.Now().Add(10 * time.Second))
	go func() { _ = s.out.encodeNow(&last) }()
	_, _ = io.Copy(io.Discard, s.link)
	return err
}
