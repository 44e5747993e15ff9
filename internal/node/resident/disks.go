//go:build linux

package resident

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	// recheckEvery bounds the work on a node whose pods come and go, since each of those changes its mounts.
	recheckEvery = 250 * time.Millisecond
	// answerWithin is how long a look waits for a disk.
	answerWithin = 3 * time.Second
)

var errMountChanged = errors.New("the mount of its base path has changed")

// disks compares the directories that the helper has mounted with those that their paths lead to on the node.
// Whatever touches a disk runs on a goroutine of its own, so that one which hangs holds up no other.
type disks struct {
	hostRoot string
	mounted  map[string]*atomic.Pointer[fstree.FileID]
	// changed gets a base that no longer is what the node has.
	changed       chan string
	checks, looks singleflight.Group
}

func newDisks(hostRoot string, bases []string) *disks {
	d := &disks{hostRoot: hostRoot, mounted: map[string]*atomic.Pointer[fstree.FileID]{}, changed: make(chan string, 1)}
	for _, base := range bases {
		d.mounted[base] = &atomic.Pointer[fstree.FileID]{}
	}
	return d
}

func identify(root, base string) (fstree.FileID, error) {
	var stat unix.Stat_t
	local, err := securejoin.SecureJoin(root, base)
	if err == nil {
		err = unix.Stat(local, &stat)
	}
	return fstree.IDOf(&stat), err
}

// check fails unless writing to the base writes to what the node has at that path now.
func (d *disks) check(base string) error {
	mounted, ok := d.mounted[base]
	if !ok {
		if _, err := identify(d.hostRoot, base); errors.Is(err, fs.ErrNotExist) {
			return wire.Refuse(wire.Missing, "the base path %q does not exist; is its disk mounted?", base)
		}
		return fmt.Errorf("the resident helper has not mounted %q", base)
	}
	if mounted.Load() == nil {
		ours, err := identify("/", base)
		if err != nil {
			return fmt.Errorf("base path %q: %w", base, err)
		}
		mounted.CompareAndSwap(nil, &ours)
	}
	theirs, err := identify(d.hostRoot, base)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("base path %q: %w", base, err)
	}
	if err == nil && theirs == *mounted.Load() {
		return nil
	}
	select {
	case d.changed <- base:
	default:
	}
	return errMountChanged
}

// watch checks every base now, and whenever a mount comes or goes.
func (d *disks) watch() error {
	mounts, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("watching the mounts: %w", err)
	}
	go func() {
		for {
			for base := range d.mounted {
				d.checks.DoChan(base, func() (any, error) { return nil, d.check(base) })
			}
			time.Sleep(recheckEvery)
			// After an interruption the bases are merely checked once more.
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(mounts), Events: unix.POLLPRI}}, -1)
		}
	}()
	return nil
}

func (d *disks) look(bases []string) (seen wire.Bases) {
	answers := make([]<-chan singleflight.Result, len(bases))
	for i, base := range bases {
		answers[i] = d.looks.DoChan(base, func() (any, error) { return d.unfinishedIn(base) })
	}
	deadline := time.Now().Add(answerWithin)
	for i, base := range bases {
		select {
		case answer := <-answers[i]:
			if answer.Err == nil {
				seen.Present, seen.Unfinished = append(seen.Present, base), append(seen.Unfinished, answer.Val.([]wire.Unfinished)...)
			} else if errors.Is(answer.Err, fs.ErrNotExist) {
				seen.Missing = append(seen.Missing, base)
			}
		case <-time.After(max(time.Until(deadline), time.Millisecond)):
		}
	}
	return seen
}

func (d *disks) unfinishedIn(base string) ([]wire.Unfinished, error) {
	local, err := securejoin.SecureJoin(d.hostRoot, base)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(local + "/."); err != nil {
		return nil, err
	}
	found, err := volumedir.ListUnfinished(local, time.Time{})
	for i := range found {
		found[i].Base = base
	}
	return found, err
}

func (d *disks) mark(u wire.Unfinished) error {
	if err := d.check(u.Base); err != nil {
		return err
	}
	return volumedir.MarkUnfinished(u)
}

func (d *disks) unmark(u wire.Unfinished) error {
	if err := d.check(u.Base); err != nil {
		return err
	}
	return volumedir.UnmarkUnfinished(u)
}
