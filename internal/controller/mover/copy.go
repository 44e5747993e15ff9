package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/events"
)

const (
	// staleAfter is how old a pre-copy may be when the workload is stopped.
	staleAfter = time.Minute
	// A copy that reads nothing for so long is reported. A last pass is given up after twice that, since its workload is down.
	stalledAfter = 5 * time.Minute
)

// preCopy copies while the workload runs, and ends when that may be stopped.
func (r *run) preCopy(ctx context.Context) error {
	if _, err := r.PutBack(ctx); err != nil {
		return err
	}
	m := r.State()
	if m.RollsBack() {
		if err := r.fillFromSnapshots(ctx); err != nil {
			return err
		}
		return r.AwaitStoppable(ctx)
	}
	for {
		if err := r.copyAhead(ctx, m); err != nil {
			return err
		}
		copied := time.Now()
		if err := r.AwaitStoppable(ctx); err != nil {
			return err
		}
		if time.Since(copied) < staleAfter {
			return nil
		}
	}
}

// copyAhead leaves little for the last pass.
func (r *run) copyAhead(ctx context.Context, m move.Move) error {
	switch {
	case m.DataIsThere:
		return nil
	case m.ToStandby:
		return r.awaitCaughtUp(ctx)
	}
	r.Tell("copying while the volume is in use")
	transfer := wire.Transfer{Kind: wire.PreCopy, Bandwidth: (m.Bandwidth + int64(len(m.Volumes)) - 1) / int64(len(m.Volumes))}
	// A move that waits for its pods to end could hold pins for days.
	transfer.Pin = !m.NoEvict && !m.Verify
	return r.transfer(ctx, transfer, nil)
}

// transfer asks mayBegin, if that is set, with the name of each PV whose helpers are ready.
func (r *run) transfer(ctx context.Context, transfer wire.Transfer, mayBegin func(pv string) bool) error {
	m := r.State()
	return r.Each(ctx, func(ctx context.Context, i int, v move.Volume) error {
		copying, giveUp := context.WithCancelCause(ctx)
		defer giveUp(nil)
		log := progressLog{run: r, volume: i, changed: time.Now()}
		work := m.Filling(v).Transfer(v.Used, transfer)
		work.OnProgress = func(progress wire.Progress) {
			r.heard.Store(new(time.Now()))
			idle := log.note(ctx, progress)
			stalled := fmt.Errorf("the copy of claim %s has read nothing for minutes; a disk of %s or %s may hang", v.Source.Claim, v.Source.Node, v.Target.Node)
			if idle > 2*stalledAfter && transfer.Kind == wire.LastPass {
				giveUp(stalled)
			} else if idle > stalledAfter {
				r.Delayed(ctx, stalled.Error())
			}
		}
		result, err := r.Runner.Run(copying, work, &task.Guard{
			MayBegin: func() bool { return mayBegin == nil || mayBegin(v.Source.PV) },
		})
		if err != nil {
			log.write(ctx)
			return cmp.Or(context.Cause(copying), err)
		}
		r.Metrics.MoveBytes.WithLabelValues(string(transfer.Kind)).Add(float64(result.Sent))
		if result.Dropped != "" && transfer.Kind == wire.LastPass {
			r.Events.Warn(v.Source.Claim.Ref(), events.AttributesDropped, result.Dropped)
		}
		return r.Save(ctx, func(m *move.Move) {
			p := &m.Volumes[i].Progress
			p.Done, p.Sent, p.Waiting = max(p.Done, cmp.Or(p.Total, v.Used)), result.Sent, ""
		})
	})
}

// stopHelpers does not wait. A helper that has not ended keeps its directory from being destroyed.
func (r *run) stopHelpers(ctx context.Context) (err error) {
	m := r.State()
	for _, v := range m.Volumes {
		for _, op := range r.Operations.List(task.Filter{Subject: m.Subject(v)}) {
			if op.State.Ended() || op.Action == task.Send {
				err = errors.Join(err, r.Operations.Forget(ctx, op))
			} else {
				err = errors.Join(err, r.Operations.Cancel(ctx, op))
			}
		}
	}
	return err
}
