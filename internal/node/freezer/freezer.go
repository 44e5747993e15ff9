//go:build linux

// Package freezer pauses pods through their cgroups, which takes no capability.
//
// A pod must never stay frozen. So a pause is written to the node's record before it begins, and whoever pauses holds that file's
// lock. Three parties end a pause: its own timer, a watchdog in another container, and any later helper on the node.
package freezer

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Node is where a helper has two folders of its node mounted.
type Node struct {
	// Cgroups is the node's /sys/fs/cgroup, and Run a folder in its memory that all helpers share.
	Cgroups, Run string
	// Helper names the helper pod, so that its copy and its watchdog know each other.
	Helper string
}

// Reasons why a pause did not begin, or did not hold.
var (
	ErrNoPods  = errors.New("none of the pods that used the volume when the copy began is still on the node")
	ErrTooLong = errors.New("the pause reached its limit")
	ErrThawed  = errors.New("something else thawed a pod during the pause")
)

// Pause is some pods that are frozen. A node has one at a time.
type Pause struct {
	hierarchy
	cgroups []string
	record  *record
	begun   time.Time
	timer   *time.Timer

	mu sync.Mutex
	// lasted is set once the pods have been thawed.
	lasted time.Duration
	thawed bool
	err    error
}

// Freeze returns once no process of these pods runs. They are thawed by End, and in any case when the limit is reached.
func (n Node) Freeze(pods []string, limit time.Duration) (*Pause, error) {
	if err := n.awaitWatchdog(); err != nil {
		return nil, err
	}
	record, err := n.lockRecord()
	if err != nil {
		return nil, err
	}
	// The lock may have taken long.
	if !n.isWatched() {
		return nil, errors.Join(errUnwatched, record.Close())
	}
	p := &Pause{hierarchy: hierarchyIn(n.Cgroups), record: record}
	if err := p.prepare(n.Helper, pods, limit); err != nil {
		return nil, errors.Join(err, record.Close())
	}
	p.begun = time.Now()
	p.timer = time.AfterFunc(limit, func() { p.thaw(ErrTooLong) })
	if err := p.freeze(); err != nil {
		p.thaw(err)
		_, err = p.End()
		return nil, err
	}
	return p, nil
}

func (p *Pause) prepare(helper string, pods []string, limit time.Duration) error {
	if err := p.record.thaw(p.hierarchy); err != nil {
		return err
	}
	found, err := p.find(pods)
	if err != nil {
		return fmt.Errorf("the node's cgroups cannot be read: %w", err)
	}
	if len(found) == 0 {
		return ErrNoPods
	}
	if !slices.ContainsFunc(found, p.canFreeze) {
		return errors.New("the node's cgroups cannot freeze, which with cgroup v2 takes Linux 5.2")
	}
	// A pod that someone else has frozen is theirs to thaw.
	p.cgroups = slices.DeleteFunc(found, p.isStopped)
	return p.record.write(entry{Cgroups: p.cgroups, Until: sinceBoot() + limit, Helper: helper})
}

func (p *Pause) freeze() error {
	// With cgroup v1, a process that was busy in the kernel is stopped only by asking again.
	for {
		if err := p.askToFreeze(); err != nil {
			return err
		}
		if p.allStopped(p.cgroups) {
			return nil
		}
		time.Sleep(time.Millisecond)
	}
}

func (p *Pause) askToFreeze() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.thawed {
		return p.err
	}
	return p.setAll(p.cgroups, p.version.freeze)
}

// thaw does nothing after the first time. cause is why the pause does not count, or nil.
func (p *Pause) thaw(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.thawed {
		return
	}
	// If this fails, the record stays for the watchdog.
	notThawed := p.record.thaw(p.hierarchy)
	p.thawed, p.lasted = true, time.Since(p.begun)
	p.err = errors.Join(cause, notThawed, p.record.Close())
}

// End thaws the pods, and returns how long they were frozen. It fails unless they were frozen until now.
func (p *Pause) End() (time.Duration, error) {
	p.timer.Stop()
	var cause error
	if !p.allStopped(p.cgroups) {
		cause = ErrThawed
	}
	p.thaw(cause)
	return p.lasted, p.err
}
