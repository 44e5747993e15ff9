package node

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	// A pre-copy ends after a pass that sent this little or hardly less than the one before, or after so many passes.
	littleBytes = 32 << 20
	maxPasses   = 5

	reachWithin = 30 * time.Second
	// unmountWithin bounds the time that a workload stays down for a mount that will not go.
	unmountWithin = 2 * time.Minute
)

// transferStep is the step Send or Receive.
type transferStep struct {
	step
	endpoint *transfer.Endpoint
	count    transfer.Counters

	mu       sync.Mutex
	progress wire.Progress
}

func (s step) transfer(work func(*transferStep, volumedir.Place) error) error {
	if s.Transfer == nil {
		return errors.New("the request describes no transfer")
	}
	endpoint, err := transfer.NewEndpoint(s.peer)
	if err != nil {
		return err
	}
	t := &transferStep{step: s, endpoint: endpoint}
	if s.network != nil {
		// The process is its caller's, and so is the heap.
		t.endpoint.Network = s.network
	} else {
		limitMemory()
	}
	if err := s.at(volumedir.At, func(place volumedir.Place) error { return work(t, place) }); err != nil {
		return transferError{err}
	}
	return nil
}

// transferError is the failure of a transfer.
type transferError struct{ error }

func (e transferError) Unwrap() error { return e.error }

func (s step) peer() (peer wire.Peer) {
	// The file is empty until the controller has introduced the two helpers.
	content, _ := os.ReadFile(s.peerFile)
	_ = json.Unmarshal(content, &peer)
	return peer
}

func (t *transferStep) update(change func(*wire.Progress)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.progress)
}

// announce prints the progress until stop is called, which is also how the controller learns this helper's public key.
func (t *transferStep) announce() (stop func()) {
	stopTicking := every(time.Second, t.print)
	return func() {
		stopTicking()
		t.print()
	}
}

func (t *transferStep) print() {
	t.update(func(p *wire.Progress) {
		p.Key, p.Done, p.Sent = t.endpoint.Key, t.count.Read.Load(), t.count.Sent.Load()
		removed := t.count.Removed.Load()
		p.Files, p.TotalFiles = t.count.Files.Load()+removed, t.count.TotalFiles.Load()+removed
		t.printProgress(*p)
	})
}

func (t *transferStep) send(place volumedir.Place) error {
	dir, err := place.OpenOrMount()
	if err != nil {
		return fmt.Errorf("source of the copy: %w", err)
	}
	defer dir.Close()
	if err := t.checkMountsVisible(); err != nil {
		return err
	}
	listener, err := listenOrSpare(t.endpoint.Network.Listen, t.listen)
	if err != nil {
		return err
	}
	t.update(func(p *wire.Progress) { p.Port = portOf(listener) })
	// A sender that fails before this prints no key, so no workload is stopped for it.
	stopAnnouncing := t.announce()
	defer stopAnnouncing()
	conn, err := t.endpoint.Accept(listener)
	if err != nil {
		return err
	}
	source := transfer.NewSource(conn, t.Transfer.Bandwidth, &t.count)
	switch t.Transfer.Kind {
	case wire.Clone:
		source.Consistency, err = t.readWhole(place, dir, clonePasses, func(from *fstree.Dir, size fstree.Size) error {
			_, err := t.pass(source, from, size)
			return err
		})
	case wire.PreCopy:
		err = t.preCopy(dir, source)
	case wire.LastPass:
		err = t.lastPass(place, dir, source)
	default:
		err = fmt.Errorf("unknown kind of transfer %q", t.Transfer.Kind)
	}
	return source.End(err)
}

// checkMountsVisible fails if a last pass could not tell whether the volume is in use.
func (t *transferStep) checkMountsVisible() error {
	if t.Transfer.Kind == wire.Clone {
		return nil
	}
	if _, err := os.Stat(t.nodeProc); errors.Is(err, fs.ErrNotExist) && t.Transfer.Kind == wire.PreCopy {
		// The controller of an earlier release mounts it only for the last pass.
		return nil
	}
	err := fstree.CheckMountsVisible(t.nodeProc)
	if errors.Is(err, fs.ErrPermission) {
		// Not wrapped: the usual advice for a denied access would not help.
		return fmt.Errorf("a move must see which processes have the volume mounted, and this helper may not: %s; "+
			"under SELinux, set seLinuxOptions.type to spc_t in the helper pod template", err.Error())
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether the volume is in use: %w", err)
	}
	return nil
}

// pass returns the bytes that it sent.
func (t *transferStep) pass(source *transfer.Source, dir *fstree.Dir, size fstree.Size) (int64, error) {
	t.update(func(p *wire.Progress) {
		// What the last pass read is the best guess at the size of this one.
		lastRead := t.count.Read.Swap(0)
		p.Total = cmp.Or(lastRead, size.FileBytes, t.Bytes)
		p.Pass++
	})
	before := t.count.Sent.Load()
	t.print()
	err := source.Pass(dir, size)
	return t.count.Sent.Load() - before, err
}

func (t *transferStep) preCopy(dir *fstree.Dir, source *transfer.Source) error {
	for passes, before := 1, int64(0); ; passes++ {
		sent, err := t.pass(source, dir, fstree.Size{})
		if err != nil {
			return err
		}
		hardlyLess := passes > 1 && sent > before/5*4
		if sent <= littleBytes || hardlyLess || passes == maxPasses {
			return nil
		}
		before = sent
	}
}

func (t *transferStep) awaitUnmounted(dir *fstree.Dir) error {
	for since := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		user, err := dir.MountedBy(t.nodeProc)
		if err != nil {
			return fmt.Errorf("cannot tell whether the volume is in use: %w", err)
		}
		if user == "" {
			t.update(func(p *wire.Progress) { p.Waiting = "" })
			return nil
		}
		if time.Since(since) > unmountWithin {
			return fmt.Errorf("the volume is still in use %s after its pods have ended: %s", unmountWithin, user)
		}
		t.update(func(p *wire.Progress) { p.Waiting = user })
	}
}

func (t *transferStep) lastPass(place volumedir.Place, dir *fstree.Dir, source *transfer.Source) error {
	if err := t.awaitUnmounted(dir); err != nil {
		return err
	}
	if _, err := t.pass(source, dir, fstree.Size{}); err != nil {
		return err
	}
	if user, err := dir.MountedBy(t.nodeProc); err != nil || user != "" {
		return errors.Join(errors.New("the volume may have been used during the last pass: "+user), err)
	}
	if err := transfer.CheckStillThere(place, dir); err != nil {
		return err
	}
	source.Consistency = wire.Unchanged
	return prove(place, t.Proof)
}

func (t *transferStep) receive(place volumedir.Place) error {
	stopAnnouncing := t.announce()
	defer stopAnnouncing()
	done, err := t.checkTarget(place)
	if err != nil {
		return err
	}
	if done {
		return nil
	}
	target, err := place.OpenOrMount()
	if err != nil {
		return err
	}
	defer target.Close()
	// A helper whose pod was deleted can outlive the start of the next.
	if !target.TryLock() {
		return target.Fail("write to", "", errors.New("an earlier helper is still at work there"))
	}
	conn, err := t.endpoint.Dial(reachWithin)
	if err != nil {
		return err
	}
	// Only a sender that has proved its source listens, so nothing here has changed on the word of one that has not.
	if err := t.beginFilling(place); err != nil {
		return errors.Join(err, conn.Close())
	}
	stop := every(progressInterval, func() { volumedir.MarkCopying(place) })
	received, err := transfer.Receive(target, conn, func(begun time.Time) error { return t.passEnded(place, begun) })
	stop()
	if err != nil {
		if t.shouldEmpty(place, err) {
			err = errors.Join(err, emptyTarget(place, target))
		}
		return err
	}
	if t.Transfer.Kind == wire.PreCopy {
		t.result.Copied = received.Copied()
		return nil
	}
	return t.completeCopy(place, received)
}

// shouldEmpty reports whether what a failed transfer has left should give its space back.
func (t *transferStep) shouldEmpty(place volumedir.Place, cause error) bool {
	if t.Transfer.Kind == wire.Clone {
		// What a broken connection leaves is resumed.
		return !errors.Is(cause, transfer.ErrBroken)
	}
	// A copy that has been whole once is kept, since it is all that is left if its source is lost.
	own, err := volumedir.Metadata(place)
	return transfer.IsFull(cause) && (errors.Is(err, fs.ErrNotExist) || err == nil && own.Partial())
}
