package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	// A move is given up after so many failures without progress, or once it has stopped its workload in vain so many times.
	maxFailures = 5
	maxStops    = 3
	// remindEvery keeps a warning visible, since events expire after an hour.
	remindEvery = 30 * time.Minute
)

// run is one controller's work on one move.
type run struct {
	*Mover
	// record tells the record that has the state from a later one with its name.
	record types.UID

	mu    sync.Mutex
	state move.Move
	// saved is the state's text in the record.
	saved string
	told  time.Time
	// evicted says that this try has cost the workload a pod.
	evicted atomic.Bool
	// heard is when the present last pass last told of its progress.
	heard atomic.Pointer[time.Time]
	// madeLastPass says that this very run has made the last pass.
	madeLastPass bool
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
		return m.removeStandIn(ctx, name)
	}
	if record.Annotations[move.AnnFirst] != name {
		return m.removeIfStray(ctx, record)
	}
	r := &run{Mover: m, record: record.UID, saved: record.Annotations[move.AnnState]}
	if r.state, err = move.Of(record); err != nil {
		return err
	}
	if over, err := r.dropIfOver(ctx); over || err != nil {
		return err
	}
	for ended := false; !ended && err == nil; {
		ended, err = r.advance(ctx)
	}
	return err
}

// dropIfOver removes the records of a move that has ended already, and touches neither the volumes' PVs nor their directories.
func (r *run) dropIfOver(ctx context.Context) (over bool, err error) {
	m := r.now()
	for _, v := range m.Volumes {
		pv, err := r.Client.CoreV1().PersistentVolumes().Get(ctx, v.Source.PV, metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return false, err
		}
		if err == nil && m.IsOver(v, pv) {
			r.Events.Tell(v.Source.Claim.Ref(), events.MoveCancelled, fmt.Sprintf("PV %s is the record of a move that is over, and is removed; "+
				"the volume stays at %s", m.Name(), volume.FromPV(pv).Where()))
			// The other records follow as strays.
			return true, r.removeStandIn(ctx, m.Name())
		}
	}
	return false, nil
}

func (m *Mover) finder(subject string) copies.Finder {
	return copies.Finder{Cache: m.Cache, Config: m.Config().Config, Runner: m.Runner, For: subject}
}

// removeIfStray removes a record that belongs to another volume's move, once that move's own record has been removed by force.
func (m *Mover) removeIfStray(ctx context.Context, record *corev1.PersistentVolume) error {
	first, err := m.Client.CoreV1().PersistentVolumes().Get(ctx, record.Annotations[move.AnnFirst], metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return m.removeStandIn(ctx, record.Name)
	} else if err != nil {
		return err
	}
	state, err := move.Of(first)
	if err != nil || slices.ContainsFunc(state.Volumes, func(v move.Volume) bool { return volume.MovePVName(v.Source.PV) == record.Name }) {
		return err
	}
	return m.removeStandIn(ctx, record.Name)
}

// now returns a copy of the state.
func (r *run) now() move.Move {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.copy()
}

func (r *run) copy() move.Move {
	state := r.state
	state.Volumes = slices.Clone(state.Volumes)
	return state
}

// save changes the state, if the record still has the one that this run knows. Of two controllers that overlap, only one gets past it.
func (r *run) save(ctx context.Context, change func(*move.Move)) error {
	// A write that is cut short may arrive all the same, and this run would then take it for another's.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.copy()
	change(&next)
	text, path := move.Encode(next), "/metadata/annotations/"+strings.ReplaceAll(move.AnnState, "/", "~1")
	patch := move.Encode([]map[string]string{{"op": "test", "path": path, "value": r.saved}, {"op": "replace", "path": path, "value": text}})
	if _, err := r.Client.CoreV1().PersistentVolumes().Patch(ctx, next.Name(), types.JSONPatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("%w: %w", errOvertaken, err)
	}
	r.state, r.saved = next, text
	return nil
}

// advance does the work of one phase, and records the next.
func (r *run) advance(ctx context.Context) (ended bool, err error) {
	if options, changed := r.newOptions(); changed {
		if err := r.save(ctx, func(m *move.Move) { m.SetOptions(options) }); err != nil {
			return false, err
		}
	}
	m := r.now()
	switch m.Phase {
	case move.Promoting:
		return false, r.promote(ctx)
	case move.Switching:
		return true, r.orDelayed(ctx, r.switchOver(ctx))
	case move.Undoing:
		return true, r.orDelayed(ctx, r.undo(ctx))
	default:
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
	off, calledOff := errors.AsType[calledOffError](cmp.Or(r.calledOff(), err))
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case task.Refused(err, wire.Outdated):
		return false, r.giveUp(ctx, calledOffError{move.Failed, err.Error(), move.DisksAhead})
	case calledOff:
		return false, r.giveUp(ctx, off)
	case errors.Is(err, errOvertaken):
		return false, err
	case err != nil && errors.Is(context.Cause(working), errNewOptions):
		// The phase begins again, with what has been copied.
		return false, nil
	case err != nil:
		return false, r.retry(working, err)
	}
	return false, r.save(ctx, func(m *move.Move) { m.Phase, m.Failures, m.Message = next, 0, "" })
}

func (r *run) giveUp(ctx context.Context, off calledOffError) error {
	return r.save(ctx, func(m *move.Move) {
		m.Phase, m.Outcome, m.Message, m.Doubt = move.Undoing, off.outcome, off.why, off.doubt
	})
}

// retry lets the workload have its source again at once, and then waits before the next try.
func (r *run) retry(ctx context.Context, cause error) error {
	_, blocked := errors.AsType[*task.BlockedError](cause)
	evicted := r.evicted.Swap(false)
	if err := r.save(ctx, func(m *move.Move) {
		switch {
		case m.Phase == move.LastPass, m.Phase == move.Stopping && (evicted || !blocked):
			m.Phase, m.Stops = move.Copying, m.Stops+1
		case m.Phase == move.Stopping:
			m.Phase = move.Copying
		case !blocked:
			m.Failures++
		}
	}); err != nil {
		return err
	}
	m := r.now()
	if m.Failures >= maxFailures || m.Stops >= maxStops {
		off := failed(cause.Error())
		if task.Refused(cause, wire.Missing) {
			off.doubt = move.SourceMissing
		}
		return r.giveUp(ctx, off)
	}
	r.delayed(ctx, errors.Join(cause, r.restore(ctx), r.stopHelpers(ctx)).Error())
	_ = kube.Pause(ctx, loop.Delay(m.Failures+1)) // The next phase sees why it was cut short.
	return nil
}

// delayed tells what holds the move up, unless that has just been told.
func (r *run) delayed(ctx context.Context, why string) {
	r.mu.Lock()
	known := r.state.Message == why && time.Since(r.told) < remindEvery
	if !known {
		r.told = time.Now()
	}
	r.mu.Unlock()
	if known || ctx.Err() != nil {
		return
	}
	for _, v := range r.now().Volumes {
		r.Events.Warn(v.Source.Claim.Ref(), events.MoveDelayed, fmt.Sprintf("the move to %s waits: %s", v.Target.Where(), why))
	}
	if r.now().Phase != move.Undoing {
		_ = r.save(ctx, func(m *move.Move) { m.Message = why }) // The next save that matters fails too.
	}
}

func (r *run) orDelayed(ctx context.Context, err error) error {
	if err != nil && !errors.Is(err, errOvertaken) {
		r.delayed(ctx, err.Error())
	}
	return err
}

func (r *run) tell(format string, args ...any) {
	for _, v := range r.now().Volumes {
		r.Events.Tell(v.Source.Claim.Ref(), events.Moving, fmt.Sprintf("moving to %s: ", v.Target.Where())+fmt.Sprintf(format, args...))
	}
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
			if _, changed := r.newOptions(); changed && slices.Contains([]move.Phase{move.Copying, move.Stopping}, r.now().Phase) {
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
	m := r.now()
	if !r.Allowed {
		return cancelled("moves have been switched off")
	}
	if record, ok := r.Cache.Volumes.Get(m.Name()); !ok || record.UID != r.record {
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
