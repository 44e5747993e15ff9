package node

import (
	"errors"
	"io/fs"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

const reachWithin = 30 * time.Second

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
	target, err := lockTarget(place)
	if err != nil {
		return err
	}
	defer target.Close()
	hooks := transfer.Hooks{Passed: func(begun time.Time) error { return t.passEnded(place, begun) }}
	if t.Transfer.Kind == wire.LastPass && !t.Transfer.Verify {
		// The workload still runs while the sender is waited for, so this walk adds nothing to its downtime.
		var stopMeasuring func()
		hooks.Stamp, stopMeasuring = measureAhead(t.ctx, target)
		defer stopMeasuring()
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
	received, err := transfer.Receive(target, conn, hooks)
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
