package mover

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	corev1 "k8s.io/api/core/v1"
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

// These keep a node that is down, or a disk that hangs, from holding up the end of a move.
const (
	rollBackWithin = 2 * time.Minute
	tidyWithin     = 20 * time.Second
)

// promote leads to Switching or, since a workload is down meanwhile, soon to Undoing.
func (r *run) promote(ctx context.Context) error {
	switch err := r.Promote(ctx, !r.madeLastPass); {
	case ctx.Err() != nil:
		return ctx.Err()
	case task.Refused(err, wire.Outdated):
		return r.giveUp(ctx, calledOffError{move.Failed, err.Error(), move.DisksAhead})
	case err != nil:
		return r.giveUp(ctx, calledOffError{move.Failed, err.Error(), move.MaybePromoted})
	}
	lost := r.lost(ctx)
	return r.Save(ctx, func(m *move.Move) {
		m.Phase, m.Message, m.Lost = move.Switching, "", lost
		for i := range m.Volumes {
			m.Volumes[i].Target.HasMetadata = true
		}
	})
}

// switchOver gives the claims their promoted directories, and leaves the old ones to be retired.
func (r *run) switchOver(ctx context.Context) error {
	pvs, err := r.Point(ctx)
	if err != nil {
		return err
	}
	m := r.State()
	messages := make([]string, len(m.Volumes))
	for i, v := range m.Volumes {
		if pvs[i] == nil {
			messages[i] = fmt.Sprintf("someone has deleted the PV; its data is both at %s and at %s", v.Source.Where(), v.Target.Where())
			continue
		}
		messages[i] = describeSwitch(m, v)
		if err := r.ScheduleRetirement(ctx, v); err != nil {
			return err
		}
	}
	if m.Failover && r.standbys != nil {
		if err := r.DeleteLeftBehind(ctx); err != nil {
			return err
		}
	} else if r.allowed {
		if err := r.EvictStranded(ctx); err != nil {
			r.Log.WithError(err).Warn("Could not look for pods that were sent to a move's source")
		}
	}
	return r.end(ctx, move.Moved, messages)
}

func claimNames(m move.Move) (names []string) {
	for _, v := range m.Volumes {
		names = append(names, v.Source.Claim.Name)
	}
	return names
}

func describeSwitch(m move.Move, v move.Volume) string {
	message, fate := "the volume is now at "+v.Target.Where(), "archived for a day"
	switch {
	case m.Failover:
		// It is a bound, and is rounded up to where the text can always be the same.
		seconds := max(2, int(math.Ceil(m.Lost.Seconds())))
		return fmt.Sprintf("failed over from %s: at most %d seconds of writes are lost, those after %s; %s. If %s returns, its copy is retired, "+
			"and kept with whatever it has been given since", v.Source.Node, seconds, m.OldestData().UTC().Format(time.RFC3339), message, v.Source.Node)
	case v.Outranked != nil:
		return fmt.Sprintf("%s; the copy at %s is retired, and kept until you remove it", message, v.Outranked.Where())
	case m.DataIsThere:
		return message
	case m.RollsBack():
		return fmt.Sprintf("the volume is back at %s, in %s; what it held until now is kept for a day, and `kubectl local-path rollback --undo %s -n %s` returns to that",
			v.Chosen, v.Target.Where(), strings.Join(claimNames(m), " "), v.Source.Claim.Namespace)
	case m.PurgeSource:
		fate = "removed"
	case m.ToStandby:
		fate = "the standby now"
	}
	if m.ToStandby {
		v.Progress = m.Progress()
	}
	return fmt.Sprintf("%s; the last pass sent %s, and the switch came %s after the last pod's end; the old directory is %s",
		message, humanize.IBytes(uint64(v.Progress.Sent)), time.Since(m.Stopped).Round(100*time.Millisecond), fate)
}

// undo gives the claims their old PVs first, and then deals with the copies.
func (r *run) undo(ctx context.Context) error {
	if err := r.settleDoubt(ctx); err != nil {
		return err
	}
	pvs, notPutBack := r.PutBack(ctx)
	notStopped := r.stopHelpers(ctx)
	if err := errors.Join(notPutBack, notStopped); err != nil {
		return err
	}
	messages := make([]string, len(pvs))
	for i, v := range r.State().Volumes {
		m := doubting(r.State(), pvs[i])
		if err := r.abandon(ctx, m, v); err != nil {
			return err
		}
		r.tidySource(ctx, m, v)
		messages[i] = r.describeUndo(ctx, m, v)
		if pvs[i] != nil && volume.StaysFenced(pvs[i]) {
			messages[i] += "; no new pod can use the claim until you promote a copy, since its PV names an outdated one"
		}
	}
	return r.end(ctx, r.State().Outcome, messages)
}

// doubting returns the move with the doubt that it has about one source, given the PV that has been put back for that, or nil.
func doubting(m move.Move, pv *corev1.PersistentVolume) move.Move {
	if pv == nil && m.Doubt == "" {
		// Nothing shows that the source still has the data, and a later PV of that name may be a new, empty volume.
		m.Doubt = move.SourceLost
	}
	return m
}

// tidySource frees what a pre-copy has left on the source's disk for a last pass. If that fails, a later helper there does.
func (r *run) tidySource(ctx context.Context, m move.Move, v move.Volume) {
	if !m.HasLastPass() || !v.Prepared || m.Doubt == move.SourceMissing || !r.Cache.Nodes.IsReady(v.Source.Node.Name) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, tidyWithin)
	defer cancel()
	if _, err := r.Runner.Run(ctx, task.ForTidy(v.Source, m.Subject(v)), nil); err != nil {
		r.Log.WithError(err).WithField("pv", v.Source.PV).Warn("Could not remove what a move has put aside")
	}
}

// settleDoubt sees that no workload starts on a source which a target outranks.
func (r *run) settleDoubt(ctx context.Context) error {
	switch r.State().Doubt {
	case move.DisksAhead:
		return r.MarkOutdated(ctx)
	case move.MaybePromoted:
		if err := r.Reinstate(ctx); !task.Refused(err, wire.Outdated) {
			return err
		}
		// The PVs come first. Another source may have a new epoch by now, and a record with DisksAhead then counts as over.
		if err := r.MarkOutdated(ctx); err != nil {
			return err
		}
		return r.Save(ctx, func(m *move.Move) { m.Doubt = move.DisksAhead })
	default:
		return nil
	}
}

// abandon leaves a target to be torn down, which waits until the source has proved itself. Where that cannot be, the target is kept.
func (r *run) abandon(ctx context.Context, m move.Move, v move.Volume) error {
	switch {
	case m.HasTarget(), m.Outcome == move.Refused, m.Doubt == move.DisksAhead:
		return nil
	case !v.Prepared:
		if err := r.rollBack(ctx, m, v); err != nil && ctx.Err() == nil {
			r.Events.Warn(v.Source.Claim.Ref(), events.NotRolledBack, fmt.Sprintf("an empty directory may remain at %s: %v", v.Target.Where(), err))
		}
		return ctx.Err()
	case m.Doubt == move.SourceLost, m.Doubt == move.MaybePromoted:
		return nil
	}
	return kube.EnsureVolume(ctx, r.Client, m.Abandoned(v, r.Cache.Provisioner))
}

// describeUndo also raises the event that tells of a target which is kept.
func (r *run) describeUndo(ctx context.Context, m move.Move, v move.Volume) string {
	stays := fmt.Sprintf("the volume stays at %s: %s", v.Source.Where(), m.Message)
	var message string
	switch {
	case m.Doubt == move.DisksAhead:
		return fmt.Sprintf("no copy was changed: %s; `kubectl local-path copies %s -n %s` lists them, and `kubectl local-path promote` adopts one",
			m.Message, v.Source.Claim.Name, v.Source.Claim.Namespace)
	case m.ToStandby && m.Doubt == move.MaybePromoted:
		message = fmt.Sprintf("%s; the standby at %s is kept, and may have been promoted; `kubectl local-path copies %s -n %s` tells, and `promote` uses it either way",
			stays, v.Target.Where(), v.Source.Claim.Name, v.Source.Claim.Namespace)
	case m.HasTarget() || m.Doubt == "":
		return stays
	case m.Doubt == move.MaybePromoted:
		message = fmt.Sprintf("%s; the copy at %s is kept, since it may have been promoted, and `orphans remove` removes it", stays, v.Target.Where())
	case !v.Prepared:
		return fmt.Sprintf("the volume cannot be read at %s, and nothing has been copied: %s", v.Source.Where(), m.Message)
	default:
		message = fmt.Sprintf("the volume cannot be read at %s: %s; %s", v.Source.Where(), m.Message, r.Finder(m.Subject(v)).Kept(ctx, v.Target))
	}
	r.Events.Warn(v.Source.Claim.Ref(), events.CopyKept, message)
	return message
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
	rollback := m.Filling(v).Rollback()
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
	m := r.State()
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
		if err := kube.PatchVolume(ctx, r.Client, v.Source.PV, kube.Fields{"annotations": annotations}); err != nil {
			return err
		}
		if err := kube.DropVolume(ctx, r.Client, name); err != nil {
			return err
		}
		r.report(v, outcome, messages[i])
	}
	return nil
}

func (r *run) report(v move.Volume, outcome move.Outcome, message string) {
	switch claim, begun := v.Source.Claim.Ref(), r.State().Begun; outcome {
	case move.Moved:
		switch m := r.State(); {
		case m.Failover:
			r.Events.Warn(claim, events.FailedOver, message)
		case m.RollsBack():
			r.Events.Tell(claim, events.RolledBack, message)
		default:
			r.Events.Tell(claim, events.Moved, message)
		}
		r.Metrics.Observe(task.Move, v.Source.Class, begun, nil)
	case move.Cancelled:
		r.Events.Tell(claim, events.MoveCancelled, message)
	default:
		r.Events.Warn(claim, events.MoveFailed, message)
		r.Metrics.Observe(task.Move, v.Source.Class, begun, errors.New(message))
	}
}
