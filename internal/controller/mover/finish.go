package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/ownership"
)

// rollBackWithin keeps a node that is down, or a disk that hangs, from holding up the end of a move.
const rollBackWithin = 2 * time.Minute

// switchOver gives the claims their new directories, and leaves the old ones to be archived like any deleted volume's.
func (r *run) switchOver(ctx context.Context) error {
	pvs, err := r.swapAll(ctx, switched)
	if err != nil {
		return err
	}
	m := r.now()
	messages := make([]string, len(m.Volumes))
	for i, v := range m.Volumes {
		messages[i] = "the volume is now at " + v.Target.Where()
		if pvs[i] == nil {
			messages[i] = fmt.Sprintf("someone has deleted the PV; its data is both at %s and at %s", v.Source.Where(), v.Target.Where())
		} else if !m.DataIsThere {
			messages[i] += fmt.Sprintf("; the last pass sent %s, and the switch came %s after the last pod's end; the old directory is archived for a day",
				humanize.IBytes(uint64(v.Progress.Sent)), time.Since(m.Stopped).Round(100*time.Millisecond))
			if err := kube.EnsureVolume(ctx, r.Client, m.Vacated(v, r.Cache.Provisioner)); err != nil {
				return err
			}
		}
	}
	if err := r.evictStranded(ctx); err != nil {
		r.Log.WithError(err).Warn("Could not look for pods that were sent to a move's source")
	}
	return r.end(ctx, move.Moved, messages)
}

// undo gives the claims their old PVs first, and then leaves the copies to be torn down like any deleted volume's.
func (r *run) undo(ctx context.Context) error {
	if err := errors.Join(r.restore(ctx), r.stopHelpers(ctx)); err != nil {
		return err
	}
	m := r.now()
	messages := make([]string, len(m.Volumes))
	for i, v := range m.Volumes {
		messages[i] = fmt.Sprintf("the volume stays at %s: %s", v.Source.Where(), m.Message)
		switch {
		case m.DataIsThere || m.Outcome == move.Refused:
		case v.Prepared:
			if err := kube.EnsureVolume(ctx, r.Client, m.Abandoned(v, r.Cache.Provisioner)); err != nil {
				return err
			}
		default:
			if err := r.rollBack(ctx, m, v); ctx.Err() != nil {
				return ctx.Err()
			} else if err != nil {
				r.Events.Warn(v.Source.Claim.Ref(), events.NotRolledBack, fmt.Sprintf("an empty directory may remain at %s: %v", v.Target.Where(), err))
			}
		}
	}
	return r.end(ctx, m.Outcome, messages)
}

// rollBack removes a target whose setup has not succeeded, unless it holds someone else's data.
func (r *run) rollBack(ctx context.Context, m move.Move, v move.Volume) error {
	ctx, cancel := context.WithTimeout(ctx, rollBackWithin)
	defer cancel()
	directory := ownership.Directory{Volume: v.Target}
	directory.PV, directory.Of = volume.MovePVName(v.Source.PV), v.Source.PV
	guard := &task.Guard{Confirm: func(context.Context) error {
		return ownership.State{Cache: r.Cache, Operations: r.Operations}.MayDestroy(directory)
	}}
	rollback := task.On(task.Move, v.Target, wire.Rollback)
	rollback.Subject = m.Subject(v)
	// The runner waits for the setup's pod to end. A node that is down may be back in time.
	for tries := 0; ; tries++ {
		_, err := r.Runner.Run(ctx, rollback, guard)
		if _, exists := r.Cache.Nodes.Get(m.Node); err == nil || !exists || kube.Pause(ctx, loop.Delay(min(tries, 3))) != nil {
			return err
		}
	}
}

// end leaves the result on each PV, and removes the records. The one with the state goes last.
func (r *run) end(ctx context.Context, outcome move.Outcome, messages []string) error {
	m := r.now()
	for i, v := range slices.Backward(m.Volumes) {
		name := volume.MovePVName(v.Source.PV)
		record, err := r.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return err
		}
		if err != nil || record.Annotations[move.AnnFirst] != m.Name() {
			continue
		}
		annotations := kube.Fields{move.AnnResult: move.Encode(move.Result{ID: m.ID, Outcome: outcome, Message: messages[i]})}
		if pv, ok := r.Cache.Volumes.Get(v.Source.PV); ok && pv.Annotations[move.AnnRequest] == m.Asked {
			annotations[move.AnnRequest] = nil
		}
		if err := r.patch(ctx, v.Source.PV, kube.Fields{"annotations": annotations}); err != nil {
			return err
		}
		if err := r.removeRecord(ctx, name); err != nil {
			return err
		}
		r.report(v, outcome, messages[i])
	}
	return nil
}

func (r *run) report(v move.Volume, outcome move.Outcome, message string) {
	switch claim, begun := v.Source.Claim.Ref(), r.now().Begun; outcome {
	case move.Moved:
		r.Events.Tell(claim, events.Moved, message)
		r.Metrics.Observe(task.Move, v.Source.Class, begun, nil)
	case move.Cancelled:
		r.Events.Tell(claim, events.MoveCancelled, message)
	default:
		r.Events.Warn(claim, events.MoveFailed, message)
		r.Metrics.Observe(task.Move, v.Source.Class, begun, errors.New(message))
	}
}

func (m *Mover) removeRecord(ctx context.Context, name string) error {
	if err := m.Client.CoreV1().PersistentVolumes().Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return kube.IgnoreNotFound(err)
	}
	return m.patch(ctx, name, kube.Fields{"finalizers": nil})
}
