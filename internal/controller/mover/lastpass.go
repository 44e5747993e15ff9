package mover

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/switchover"
	"local-path-provisioner/internal/kube"
)

// A fence keeps a workload down, so nothing that is done behind one may take long without progress.
const (
	// readyWithin is how long the helpers of a last pass may take to start, while the pods still run.
	readyWithin = time.Minute
	// beginWithin is how long after the pods' end the last pass must have been heard of.
	beginWithin = 2 * time.Minute
)

// stopAndCopy fences the PVs, has the pods stop, and makes the last pass.
func (r *run) stopAndCopy(ctx context.Context) error {
	if r.State().RollsBack() {
		// An earlier controller may have filled the targets, and etcd may have gone back to that.
		if err := r.fillFromSnapshots(ctx); err != nil {
			return err
		}
	}
	if err := r.checkStillDown(ctx); err != nil {
		return err
	}
	fenced, err := r.Fence(ctx)
	if err != nil {
		return err
	}
	if m := r.State(); m.ToStandby {
		// Nothing changes the standby of a PV that is fenced.
		if err := checkStandbys(m, fenced); err != nil {
			return err
		}
	}
	switch m := r.State(); {
	case !m.HasLastPass():
		err = r.enterLastPass(ctx, fenced)
	case m.ToStandby:
		err = r.lastSync(ctx, fenced)
	default:
		err = r.lastPass(ctx, fenced)
	}
	if err != nil {
		return err
	}
	if err := r.ConfirmFences(ctx, fenced); err != nil {
		return err
	}
	r.madeLastPass = true
	return nil
}

func (r *run) lastPass(ctx context.Context, fenced switchover.Fences) (err error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	var bounding sync.WaitGroup
	bounding.Go(func() { giveUp(r.boundLastPass(ctx)) })
	defer bounding.Wait()
	defer giveUp(nil)
	// No earlier helper's result is taken for this one's: etcd may have gone back to it, and the workload have run since.
	last := wire.Transfer{Kind: wire.LastPass, Round: rand.String(12), Verify: r.State().Verify}
	if r.State().NoEvict {
		err = r.awaitPodsAndCopy(ctx, fenced, last)
	} else {
		err = r.evictAndCopy(ctx, fenced, last)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (r *run) awaitPodsAndCopy(ctx context.Context, fenced switchover.Fences, last wire.Transfer) error {
	if err := r.enterLastPass(ctx, fenced); err != nil {
		return err
	}
	return r.transfer(ctx, last, nil)
}

// evictAndCopy starts the helpers before it evicts, so that their start adds nothing to the downtime, and their failure causes none.
func (r *run) evictAndCopy(ctx context.Context, fenced switchover.Fences, last wire.Transfer) error {
	var stopped atomic.Bool
	var ready sync.Map
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return r.transfer(ctx, last, func(pv string) bool {
			ready.Store(pv, true)
			return stopped.Load()
		})
	})
	group.Go(func() error {
		since, resumed := time.Now(), r.State().Phase == move.LastPass
		err := kube.Poll(ctx, func() (bool, error) {
			count := 0
			for range ready.Range {
				count++
			}
			if count < len(fenced) && time.Since(since) > readyWithin {
				return false, task.BlockedOn(r.State().Node, "the helper pods for the last pass have not all started within %s", readyWithin)
			}
			return count == len(fenced) || resumed, nil
		})
		if err == nil {
			err = r.enterLastPass(ctx, fenced)
		}
		stopped.Store(err == nil)
		return err
	})
	return group.Wait()
}

// enterLastPass stops the pods, and saves the phase that follows.
func (r *run) enterLastPass(ctx context.Context, fenced switchover.Fences) error {
	evicted, err := r.StopPods(ctx, fenced)
	if evicted {
		r.evicted.Store(true)
	}
	if err != nil || r.State().Phase == move.LastPass {
		return err
	}
	return r.Save(ctx, func(m *move.Move) {
		m.Phase, m.Stopped, m.Message = move.LastPass, time.Now(), ""
		for i := range m.Volumes {
			m.Volumes[i].Progress = wire.Progress{Total: m.Volumes[i].Progress.Total}
		}
	})
}

// boundLastPass returns, with the cause, once the workload is down and nothing has been heard of the last pass for too long.
func (r *run) boundLastPass(ctx context.Context) error {
	r.heard.Store(nil)
	stopped := time.Now()
	return kube.Poll(ctx, func() (bool, error) {
		heard := r.heard.Load()
		switch {
		case r.State().Phase != move.LastPass:
			stopped = time.Now()
		case heard == nil && time.Since(stopped) > beginWithin:
			return true, fmt.Errorf("the last pass has not begun %s after the pods' end", beginWithin)
		case heard != nil && time.Since(*heard) > 2*stalledAfter:
			return true, fmt.Errorf("the helpers of the last pass have been silent for %s", 2*stalledAfter)
		}
		return false, nil
	})
}
