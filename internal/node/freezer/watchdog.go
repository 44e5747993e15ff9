//go:build linux

package freezer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// watchdogFile is locked, for reading, by each watchdog of the node.
	watchdogFile = "watchdog"
	watchEvery   = 200 * time.Millisecond
	// watchdogWithin is how long a watchdog's container may take to start after that of the copy.
	watchdogWithin = 20 * time.Second
)

// ThawAbandoned ends a pause whose helper has died, or hangs past its limit. It returns the cgroups that it has thawed, and
// whether a pause is still on record.
func (n Node) ThawAbandoned() (thawed []string, pending bool, err error) {
	if info, err := os.Stat(path.Join(n.Run, recordFile)); err != nil || info.Size() == 0 {
		return nil, false, nil //nolint:nilerr // Then this helper knows of no pause.
	}
	r, err := n.openRecord()
	if err != nil {
		return nil, true, err
	}
	defer r.Close()
	h := hierarchyIn(n.Cgroups)
	if r.tryLock() {
		thawed = r.read().Cgroups
		err = r.thaw(h)
		return thawed, err != nil, err
	}
	// The record stays, since a helper that wakes up may yet freeze.
	if e := r.read(); e.Until < sinceBoot() {
		return nil, true, h.setAll(e.Cgroups, h.thaw)
	}
	return nil, true, nil
}

// Watch thaws what others have abandoned, and tells of that, until ctx has ended and no pause is under way.
func (n Node) Watch(ctx context.Context, tell func(thawed []string, err error)) error {
	presence, err := os.OpenFile(path.Join(n.Run, watchdogFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer presence.Close()
	if err := unix.FcntlFlock(presence.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}); err != nil {
		return fmt.Errorf("lock %s: %w", presence.Name(), err)
	}
	for {
		thawed, pending, err := n.ThawAbandoned()
		if len(thawed) > 0 || err != nil {
			tell(thawed, err)
		}
		if ctx.Err() != nil && (!pending || err != nil) {
			return nil
		}
		time.Sleep(watchEvery)
	}
}

func (n Node) isWatched() bool {
	presence, err := os.Open(path.Join(n.Run, watchdogFile))
	if err != nil {
		return false
	}
	defer presence.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(presence.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

func (n Node) awaitWatchdog() error {
	for since := time.Now(); !n.isWatched(); time.Sleep(20 * time.Millisecond) {
		if time.Since(since) > watchdogWithin {
			return errors.New("the helper pod's watchdog does not run, and no pod is paused without one")
		}
	}
	return nil
}
