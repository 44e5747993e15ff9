//go:build linux

package standby

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/instant"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

// watchSpaceEvery is short enough that a workload cannot use up a disk's reserve in between. btrfs shows what is used only at each commit.
const watchSpaceEvery = 2 * time.Second

// sending is the source's side of one connection.
type sending struct {
	node    *Node
	link    link
	members []*followed
	// firstTook is how long the first sync has taken, which reads everything.
	firstTook time.Duration
	// short says that a stage has come to fill its disk.
	short atomic.Bool
}

// followed is one volume.
type followed struct {
	*instant.Follower
	volume *instant.Volume
	audit
}

func (s *sending) open(members []wire.SyncMember, mayStage bool) error {
	for _, m := range members {
		place, err := s.prove(m)
		if err != nil {
			return err
		}
		// An earlier helper may have ended only after this one began.
		s.node.sweep(m.Base)
		v, err := instant.Open(place, m.Proof.PV)
		if err != nil {
			return err
		}
		s.members = append(s.members, &followed{Follower: instant.NewFollower(v, mayStage), volume: v, audit: newAudit()})
	}
	return nil
}

func (s *sending) close() (err error) {
	for _, m := range s.members {
		err = errors.Join(err, m.Close())
		m.volume.Close()
	}
	return err
}

func (s *sending) prove(m wire.SyncMember) (volumedir.Place, error) {
	place, err := s.node.place(m)
	if err == nil {
		err = volumedir.Prove(place, m.Proof)
	}
	if err != nil {
		return place, fmt.Errorf("at %q, %w", m.Path, err)
	}
	return place, nil
}

// proveAll fails unless the directories that are being read still are the volumes.
func (s *sending) proveAll(duty wire.Duty) error {
	for i, m := range duty.Members {
		place, err := s.prove(m)
		if err != nil {
			return err
		}
		if err := transfer.CheckStillThere(place, s.members[i].volume.Dir); err != nil {
			return err
		}
	}
	return nil
}

func (s *sending) staged() bool { return slices.ContainsFunc(s.members, (*followed).Staged) }

// watchSpace ends the connection if a stage comes to fill its disk, however long a sync is taking. It then calls wake, and stop returns the cause.
func (s *sending) watchSpace(wake func()) (stop func() error) {
	var short error
	var watching sync.WaitGroup
	done := make(chan struct{})
	watching.Go(func() {
		for s.staged() && short == nil {
			select {
			case <-done:
				return
			// All groups look at the same moment, which wakes the process only once.
			case <-time.After(time.Until(time.Now().Truncate(watchSpaceEvery).Add(watchSpaceEvery))):
			}
			for _, m := range s.members {
				short = errors.Join(short, m.CheckSpace())
			}
		}
		if short != nil {
			s.short.Store(true)
			s.link.hangUp()
			wake()
		}
	})
	return func() error {
		close(done)
		watching.Wait()
		return short
	}
}

// synced is the result of a sync.
type synced struct {
	instant.Attempt
	sent int64
	// wasted is how long a sync took that the standby has dropped.
	wasted time.Duration
}

// opened is a sync that the standby has been told of.
type opened struct {
	at        time.Time
	journaled []bool
	count     transfer.Counters
}

func (s *sending) begin(duty wire.Duty) (*opened, error) {
	if err := s.proveAll(duty); err != nil {
		return nil, err
	}
	a, err := s.link.ask(request{Verb: begin})
	if err == nil && len(a.Journaled) != len(s.members) {
		err = fmt.Errorf("the standby has answered for %d of %d volumes", len(a.Journaled), len(s.members))
	}
	return &opened{at: time.Now(), journaled: a.Journaled}, err
}

func (s *sending) follow(o *opened) (copies []instant.Copy) {
	for i, m := range s.members {
		m.Begin(transfer.NewSource(s.link, 0, &o.count), func() error { return s.link.send(request{Verb: pass, Member: i}) })
		copies = append(copies, m)
	}
	return copies
}

func (s *sending) unchanged(o *opened) (bool, error) {
	if slices.Contains(o.journaled, false) {
		return false, nil
	}
	for _, m := range s.members {
		if unchanged, err := m.Unchanged(); !unchanged {
			return false, err
		}
	}
	return true, nil
}

// sync brings the standby to one instant if it can. If it cannot, a standby that has been whole stays as it was.
func (s *sending) sync(ctx context.Context, duty wire.Duty) (result synced, err error) {
	if begun := time.Now(); s.firstTook == 0 {
		defer func() { s.firstTook = time.Since(begun) }()
	}
	o, err := s.begin(duty)
	if err != nil {
		return result, err
	}
	unchanged, err := s.unchanged(o)
	if err != nil {
		return result, err
	}
	if unchanged {
		result.Consistency, result.At = wire.Unchanged, o.at
		_, err := s.link.ask(request{Verb: confirm})
		return result, err
	}
	defer releaseMemorySoon()
	if result.Attempt, err = instant.Next(s.follow(o), s.pauser(ctx, duty)); err != nil {
		return result, err
	}
	if result.Consistency == wire.Changed {
		result.wasted, err = s.abort(o)
	} else {
		err = s.commit(o, duty, result.At)
	}
	result.sent = o.count.Sent.Load()
	return result, err
}

// pauser freezes nothing for a duty that has been called off.
func (s *sending) pauser(ctx context.Context, duty wire.Duty) instant.Pauser {
	pauser := instant.PauserOn(s.node.Freezer, &duty.Pause)
	freeze := pauser.Freeze
	pauser.Freeze = func(pods []string, limit time.Duration) (instant.Frozen, error) {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return freeze(pods, limit)
	}
	return pauser
}

func (s *sending) commit(o *opened, duty wire.Duty, at time.Time) error {
	var bytes []int64
	for _, m := range s.members {
		if err := m.Finish(); err != nil {
			return err
		}
		bytes = append(bytes, m.Bytes())
	}
	// A volume that was removed meanwhile has been read as an empty one.
	if err := s.proveAll(duty); err != nil {
		return err
	}
	if _, err := s.link.ask(request{Verb: commit, After: at.Sub(o.at), Bytes: bytes}); err != nil {
		return err
	}
	for _, m := range s.members {
		m.Keep(true)
	}
	return nil
}

// abort still fills a standby that has never been whole, so that a sync without a workload would be short.
func (s *sending) abort(o *opened) (wasted time.Duration, err error) {
	for i, m := range s.members {
		if o.journaled[i] {
			m.Drop()
			wasted = time.Since(o.at)
			continue
		}
		if err := m.Finish(); err != nil {
			return 0, err
		}
		m.Keep(false)
	}
	_, err = s.link.ask(request{Verb: abort})
	return wasted, err
}

// syncLast is sync for volumes whose pods have ended, and that no process has mounted.
func (s *sending) syncLast(duty wire.Duty) (sent int64, err error) {
	o, err := s.begin(duty)
	if err != nil {
		return 0, err
	}
	defer releaseMemorySoon()
	stopped := changes.AwaitTick()
	var witnesses []*transfer.Witness
	for _, c := range s.follow(o) {
		witness, err := c.CatchUp()
		if err != nil {
			return 0, err
		}
		witnesses = append(witnesses, witness)
	}
	for _, witness := range witnesses {
		holds, err := witness.Holds()
		if err != nil {
			return 0, err
		}
		if !holds || witness.ChangedAfter(stopped) || s.checkUnused() != nil {
			return 0, errors.New("the volume has been used during the last sync")
		}
	}
	err = s.commit(o, duty, time.Now())
	return o.count.Sent.Load(), err
}

func (s *sending) checkUnused() error {
	for _, m := range s.members {
		if err := checkUnmounted(m.volume.Dir, s.node.Proc); err != nil {
			return err
		}
	}
	return nil
}

func checkUnmounted(dir *fstree.Dir, proc string) error {
	user, err := dir.MountedBy(proc)
	if err != nil {
		return fmt.Errorf("cannot tell whether the directory is in use: %w; under SELinux, set seLinuxOptions.type to spc_t in the helper pod template", err)
	}
	if user != "" {
		return errors.New("the directory is in use: " + user)
	}
	return nil
}
