package node

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"sync"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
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

// measureAhead begins to walk a tree, which also brings its inodes into the kernel's cache. stamp waits for the end of that.
func measureAhead(ctx context.Context, dir *fstree.Dir) (stamp func() (fstree.Stamp, error), stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var walking sync.WaitGroup
	var size fstree.Size
	// A walk has its own position in the directory.
	own, err := dir.Descend(nil)
	if err == nil {
		walking.Go(func() {
			defer own.Close()
			size, err = fstree.Measure(ctx, own)
		})
	}
	stamp = func() (fstree.Stamp, error) {
		walking.Wait()
		return size.Stamp, err
	}
	return stamp, func() {
		cancel()
		walking.Wait()
	}
}
