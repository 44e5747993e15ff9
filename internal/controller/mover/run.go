package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/switchover"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	// A move is given up after so many failures without progress, or once it has stopped its workload in vain so many times.
	maxFailures = 5
	maxStops    = 3
)

// run is one controller's work on one move.
type run struct {
	switchover.Procedure
	allowed  bool
	standbys Standbys

	// evicted says that this try has cost the workload a pod.
	evicted atomic.Bool
	// heard is when the present last pass last told of its progress.
	heard atomic.Pointer[time.Time]
	// madeLastPass says that this very run has made the last pass.
	madeLastPass bool
	// filled says that this very run has seen the targets of a rollback whole.
	filled bool
}

// carryOut takes a move to its end.
func (m *Mover) carryOut(ctx context.Context, name string) error {
	record, err := m.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
	if cached, ok := m.Cache.Volumes.Get(name); err == nil && (!ok || cached.UID != record.UID) {
		return nil // It is queued again when the cache shows it.
	}
	if err != nil || !volume.MadeBy(record, m.Cache.Provisioner) {
		return kube.IgnoreNotFound(err)
	}
	if record.DeletionTimestamp != nil && !slices.Contains(record.Finalizers, move.Finalizer) {
		// It has been removed by force, and only another's finalizer holds it.
		return kube.DropVolume(ctx, m.Client, name)
	}
	if record.Annotations[move.AnnFirst] != name {
		return m.removeIfStray(ctx, record)
	}
	procedure, err := switchover.Open(m.Env, record)
	if err != nil {
		return err
	}
	r := &run{Procedure: procedure, allowed: m.Allowed, standbys: m.Standbys}
	if over, err := r.dropIfOver(ctx); over || err != nil {
		return err
	}
	for ended := false; !ended && err == nil; {
		ended, err = r.advance(ctx)
	}
	if err != nil && !errors.Is(err, switchover.ErrOvertaken) {
		r.Delayed(ctx, err.Error())
	}
	return err
}

// dropIfOver removes the records of a move that has ended already, and touches neither the volumes' PVs nor their directories.
func (r *run) dropIfOver(ctx context.Context) (over bool, err error) {
	m := r.State()
	for _, v := range m.Volumes {
		pv, err := r.Client.CoreV1().PersistentVolumes().Get(ctx, v.Source.PV, metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return false, err
		}
		if err == nil && m.IsOver(v, pv) {
			r.Events.Tell(v.Source.Claim.Ref(), events.MoveCancelled, fmt.Sprintf("PV %s is the record of a move that is over, and is removed; "+
				"the volume stays at %s", m.Name(), volume.FromPV(pv).Where()))
			// The other records follow as strays.
			return true, kube.DropVolume(ctx, r.Client, m.Name())
		}
	}
	return false, nil
}

// removeIfStray removes a record that belongs to another volume's move, once that move's own record has been removed by force.
func (m *Mover) removeIfStray(ctx context.Context, record *corev1.PersistentVolume) error {
	first, err := m.Client.CoreV1().PersistentVolumes().Get(ctx, record.Annotations[move.AnnFirst], metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return kube.DropVolume(ctx, m.Client, record.Name)
	} else if err != nil {
		return err
	}
	state, err := move.Of(first)
	if err != nil || slices.ContainsFunc(state.Volumes, func(v move.Volume) bool { return volume.MovePVName(v.Source.PV) == record.Name }) {
		return err
	}
	return kube.DropVolume(ctx, m.Client, record.Name)
}

// advance does the work of one phase, and records the next.
func (r *run) advance(ctx context.Context) (ended bool, err error) {
	if options, changed := r.newOptions(); changed {
		if err := r.Save(ctx, func(m *move.Move) { m.SetOptions(options) }); err != nil {
			return false, err
		}
	}
	m := r.State()
	switch m.Phase {
	case move.Promoting:
		return false, r.promote(ctx)
	case move.Switching:
		return true, r.switchOver(ctx)
	case move.Undoing:
		return true, r.undo(ctx)
	default:
	}
	if m.ToStandby && r.standbys == nil {
		return false, r.giveUp(ctx, cancelled("standbys have been switched off"))
	}
	working, stop := r.untilCalledOff(ctx)
	defer stop()
	var next move.Phase
	switch m.Phase {
	case move.Preparing:
		next, err = move.Copying, r.prepare(working)
	case move.Copying:
		next, err = move.Stopping, r.preCopy(working)
	case move.Stopping, move.LastPass:
		next, err = move.Promoting, r.stopAndCopy(working)
	default:
		return false, fmt.Errorf("the move has the phase %q, which this release does not know", m.Phase)
	}
	off, calledOff := errors.AsType[calledOffError](r.calledOff())
	if !calledOff {
		off, calledOff = errors.AsType[calledOffError](err)
	}
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case task.Refused(err, wire.Outdated):
		return false, r.giveUp(ctx, calledOffError{move.Failed, err.Error(), move.DisksAhead})
	case calledOff:
		return false, r.giveUp(ctx, off)
	case errors.Is(err, switchover.ErrPVGone):
		return false, r.giveUp(ctx, failed(switchover.ErrPVGone.Error()))
	case errors.Is(err, switchover.ErrOvertaken):
		return false, err
	case err != nil && errors.Is(context.Cause(working), errNewOptions):
		// The phase begins again, with what has been copied.
		return false, nil
	case err != nil:
		return false, r.retry(working, err)
	}
	return false, r.Save(ctx, func(m *move.Move) { m.Phase, m.Failures, m.Message = next, 0, "" })
}

func (r *run) giveUp(ctx context.Context, off calledOffError) error {
	return r.Save(ctx, func(m *move.Move) {
		m.Phase, m.Outcome, m.Message, m.Doubt = move.Undoing, off.outcome, off.why, off.doubt
	})
}

// retry lets the workload have its source again at once, and then waits before the next try.
func (r *run) retry(ctx context.Context, cause error) error {
	_, blocked := errors.AsType[*task.BlockedError](cause)
	evicted := r.evicted.Swap(false)
	phase := r.State().Phase
	// A fence that only waited, and cost no pod, is not held against the move.
	countsAsStop := phase == move.LastPass || phase == move.Stopping && (evicted || !blocked)
	if err := r.Save(ctx, func(m *move.Move) {
		switch {
		case countsAsStop:
			m.Phase, m.Stops = move.Copying, m.Stops+1
		case m.Phase == move.Stopping:
			m.Phase = move.Copying
		case !blocked:
			m.Failures++
		}
	}); err != nil {
		return err
	}
	m := r.State()
	if m.Failures >= maxFailures || m.Stops >= maxStops {
		off := failed(cause.Error())
		if task.Refused(cause, wire.Missing) {
			off.doubt = move.SourceMissing
		}
		return r.giveUp(ctx, off)
	}
	_, notPutBack := r.PutBack(ctx)
	notStopped := r.stopHelpers(ctx)
	r.Delayed(ctx, errors.Join(cause, notPutBack, notStopped).Error())
	_ = kube.Pause(ctx, loop.Delay(m.Failures+1)) // The next phase sees why it was cut short.
	return nil
}

// calledOffError is a reason to end a move that has not begun to switch.
type calledOffError struct {
	outcome move.Outcome
	why     string
	doubt   move.Doubt
}

func cancelled(why string) calledOffError { return calledOffError{outcome: move.Cancelled, why: why} }

func failed(why string) calledOffError { return calledOffError{outcome: move.Failed, why: why} }

func (c calledOffError) Error() string { return c.why }

var errNewOptions = errors.New("the move has new options")

// untilCalledOff returns a context that also ends when the move gets new options, unless its workload is down by then.
func (r *run) untilCalledOff(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		cancel(wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(context.Context) (bool, error) {
			if _, changed := r.newOptions(); changed && slices.Contains([]move.Phase{move.Copying, move.Stopping}, r.State().Phase) {
				return false, errNewOptions
			}
			return false, r.calledOff()
		}))
	})
	return ctx, func() {
		cancel(nil)
		watching.Wait()
	}
}

// calledOff reads only caches. Each of its reasons lasts, so that asking again gives the same.
func (r *run) calledOff() error {
	m := r.State()
	if !r.allowed {
		return cancelled("moves have been switched off")
	}
	if record, ok := r.Cache.Volumes.Get(m.Name()); !ok || record.UID != r.UID {
		return cancelled("its record is gone")
	}
	for _, v := range m.Volumes {
		record, recorded := r.Cache.MoveOf(v.Source.PV)
		claim, claimed := r.Cache.Claim(v.Source.Claim)
		pv, stored := r.Cache.Volumes.Get(v.Source.PV)
		_, hasSource := r.Cache.Nodes.Get(v.Source.Node.Name)
		_, hasTarget := r.Cache.Nodes.Get(m.Node)
		switch {
		case !hasSource && !m.DataIsThere:
			return calledOffError{move.Failed, fmt.Sprintf("node %s no longer exists", v.Source.Node.Name), move.SourceLost}
		case recorded && record.DeletionTimestamp != nil:
			return cancelled("it was cancelled")
		case !claimed || claim.DeletionTimestamp != nil:
			return cancelled(fmt.Sprintf("claim %s has been deleted", v.Source.Claim))
		case stored && volume.FromPV(pv).Bytes != v.Source.Bytes:
			return failed(fmt.Sprintf("claim %s has been expanded; move it again", v.Source.Claim))
		case !hasTarget:
			return failed(fmt.Sprintf("node %s no longer exists", m.Node))
		}
	}
	return nil
}
