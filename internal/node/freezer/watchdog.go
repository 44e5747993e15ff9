//go:build linux

package freezer

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// watchdogFile has a byte for each helper, which its watchdog keeps locked.
	watchdogFile = "watchdog"
	watchEvery   = 200 * time.Millisecond
	// watchdogWithin is how long a watchdog's container may take to start after that of the copy.
	watchdogWithin = 20 * time.Second
)

var errUnwatched = errors.New("the helper pod's watchdog does not run, and no pod is paused without one")

// ThawAbandoned ends a pause whose helper has died, or hangs past its limit. It returns the cgroups that it has thawed, and
// whether a pause is still on record.
func (n Node) ThawAbandoned() (thawed []string, pending bool, err error) {
	return n.thawAbandoned(false)
}

// thawAbandoned also ends the pause of this helper, if that is ending.
func (n Node) thawAbandoned(ending bool) (thawed []string, pending bool, err error) {
	if info, err := os.Stat(path.Join(n.Run, recordFile)); err != nil || info.Size() == 0 {
		return nil, false, nil // Then this helper knows of no pause.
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
	if e := r.read(); e.Until < sinceBoot() || ending && e.Helper == n.Helper {
		return nil, true, h.setAll(e.Cgroups, h.thaw)
	}
	return nil, true, nil
}

// Watch thaws what others have abandoned, and tells of that, until ctx has ended and no pause is under way.
// The end of ctx ends its own helper's pause, since the kubelet may kill the watchdog before a copy that is busy in the kernel.
func (n Node) Watch(ctx context.Context, tell func(thawed []string, err error)) error {
	presence, err := os.OpenFile(path.Join(n.Run, watchdogFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer presence.Close()
	if err := unix.FcntlFlock(presence.Fd(), unix.F_OFD_SETLK, n.presence(unix.F_RDLCK)); err != nil {
		return fmt.Errorf("lock %s: %w", presence.Name(), err)
	}
	for {
		ending := ctx.Err() != nil
		thawed, pending, err := n.thawAbandoned(ending)
		if len(thawed) > 0 || err != nil {
			tell(thawed, err)
		}
		if ending && (!pending || err != nil) {
			return nil
		}
		time.Sleep(watchEvery)
	}
}

// presence returns a lock for the helper's byte of watchdogFile.
func (n Node) presence(kind int16) *unix.Flock_t {
	return &unix.Flock_t{Type: kind, Start: int64(crc32.ChecksumIEEE([]byte(n.Helper)) >> 2), Len: 1}
}

func (n Node) isWatched() bool {
	presence, err := os.Open(path.Join(n.Run, watchdogFile))
	if err != nil {
		return false
	}
	defer presence.Close()
	lock := n.presence(unix.F_WRLCK)
	return unix.FcntlFlock(presence.Fd(), unix.F_OFD_GETLK, lock) == nil && lock.Type != unix.F_UNLCK
}

func (n Node) awaitWatchdog() error {
	for since := time.Now(); !n.isWatched(); time.Sleep(20 * time.Millisecond) {
		if time.Since(since) > watchdogWithin {
			return errUnwatched
		}
	}
	return nil
}
