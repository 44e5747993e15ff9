package helperpod

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/resident"
	"local-path-provisioner/internal/kube/events"
)

// errNotYet says that a helper cannot start now, and that a change in the store will tell when to try again.
var errNotYet = errors.New("the helper cannot start yet")

// AdoptOrStart returns the helper that an earlier try or an earlier controller started, if that does the same work and has not failed.
// Any other is replaced, but only once it has ended.
func (a *Attempt) AdoptOrStart(ctx context.Context) (helper.Helper, error) {
	for {
		old := a.find(a.task.Action, a.task.Subject)
		if earlier, ok := old.(helper.Helper); ok && a.mayAdopt(earlier) {
			return earlier, nil
		}
		started, err := a.replace(ctx, old)
		if !errors.Is(err, errNotYet) {
			return started, err
		}
		if err := a.pause(ctx, a.changed, a.task.Volume.Node.Name); err != nil {
			return nil, err
		}
	}
}

func (a *Attempt) mayAdopt(earlier helper.Helper) bool {
	state := earlier.Progress().State
	return earlier.Info().Matches(a.task) && state != task.Failed && state != task.Stopping
}

// replace starts a helper in place of old, which may be nil.
func (a *Attempt) replace(ctx context.Context, old helper.Entry) (helper.Helper, error) {
	if old == nil {
		return a.start(ctx, nil)
	}
	info, status := old.Info(), old.Progress()
	if a.task.Action == task.Create && !info.Volume.SamePlace(a.task.Volume) {
		return nil, task.BlockedOn(a.task.Subject, "helper pod %s is already making the volume at %s", info.Name, info.Volume.Where())
	}
	if status.State.Ended() {
		return a.start(ctx, old)
	}
	// One that runs no step is stopped, and so is a transfer, which would wait for its peer for ever.
	if status.State == task.Waiting || status.State == task.Stalled || status.Runs(wire.Send) || status.Runs(wire.Receive) {
		if err := old.Stop(ctx); err != nil {
			return nil, err
		}
	} else if err := a.nodes.CheckReady(info.Node); err != nil {
		return nil, err
	}
	return nil, errNotYet
}

// start creates the pod or the job, in place of old if that is not nil.
func (a *Attempt) start(ctx context.Context, old helper.Entry) (helper.Helper, error) {
	version := cmp.Or(a.task.Config, a.config())
	pod, err := a.install.Build(version, a.task)
	if err != nil {
		return nil, err
	}
	way, err := a.route(ctx, version, pod)
	if err != nil {
		return nil, err
	}
	queue := helper.Queue{Node: pod.Spec.NodeName}
	if way.Job != nil {
		queue.Base = way.Job.Base
	}
	if err := a.awaitLimit(ctx, pod.Name, queue); err != nil {
		return nil, err
	}
	if a.guard.Confirm != nil {
		if err := a.guard.Confirm(ctx); err != nil {
			return nil, err
		}
	}
	if way.Job != nil {
		return a.startJob(ctx, way, old)
	}
	if err := a.ensureMark(ctx, version, way, pod); err != nil {
		return nil, err
	}
	return a.startPod(ctx, version, pod, old)
}

func (a *Attempt) route(ctx context.Context, version *config.Version, pod *corev1.Pod) (resident.Route, error) {
	if a.residents == nil {
		return resident.Route{}, nil
	}
	way, err := a.residents.Route(ctx, version, a.task, pod)
	if way.Warning != "" {
		a.notify(a.events.Warn, events.HelperFallback, "%s", way.Warning)
	}
	if way.Wait {
		return way, errNotYet
	}
	return way, err
}

func (a *Attempt) ensureMark(ctx context.Context, version *config.Version, way resident.Route, pod *corev1.Pod) error {
	if a.residents == nil {
		return nil
	}
	newMark, err := a.residents.EnsureMark(ctx, version, a.task, way, pod)
	a.newMark = cmp.Or(newMark, a.newMark)
	return err
}

func (a *Attempt) startPod(ctx context.Context, version *config.Version, pod *corev1.Pod, old helper.Entry) (helper.Helper, error) {
	owners, err := a.owners.Of(ctx, a.task.Action.Durable())
	if err != nil {
		return nil, err
	}
	pod.OwnerReferences = owners
	podspec.SetPriority(&pod.Spec, a.task, a.nodes.IsUnderPressure(pod.Spec.NodeName))
	if old != nil {
		// It may be all that tells of its task, so it goes only if the next pod would be admitted.
		if err := a.pods.API.Admit(ctx, pod); err != nil {
			return nil, err
		}
		if err := old.Remove(ctx); err != nil {
			return nil, err
		}
	}
	created, err := a.pods.API.Start(ctx, pod)
	switch {
	case apierrors.IsAlreadyExists(err):
		if err := a.pods.API.FreeName(ctx, pod, a.task, version.Config.Timeout()); err != nil {
			return nil, err
		}
		return nil, errNotYet
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return nil, err
	}
	// After any other error the pod may exist all the same.
	a.Result.Started = true
	if err != nil {
		return nil, err
	}
	started := a.pods.HelperOf(created)
	return started, a.awaitCached(ctx, started)
}

func (a *Attempt) startJob(ctx context.Context, way resident.Route, old helper.Entry) (helper.Helper, error) {
	defer a.releaseShare()
	a.residents.PrepareJob(way, a.task)
	switch old := old.(type) {
	case *resident.Job:
		way.Job.Replaces = old.Info().ID
	case *pods.Helper:
		if err := a.removeForJob(ctx, way, old); err != nil {
			return nil, err
		}
	}
	started, err := a.residents.StartJob(ctx, way)
	if errors.Is(err, resident.ErrRefused) {
		// The store will show what is in the way.
		return nil, errNotYet
	}
	a.Result.Started = true
	if err != nil {
		// The store will show whether the job is there.
		return nil, cmp.Or(ctx.Err(), errNotYet)
	}
	return started, a.awaitCached(ctx, started)
}

// removeForJob removes a pod that has ended, once it no longer is all that tells of a directory.
func (a *Attempt) removeForJob(ctx context.Context, way resident.Route, old *pods.Helper) error {
	if connected := a.residents.MarkAhead(ctx, way); !connected {
		return errNotYet
	}
	if err := old.Remove(ctx); err != nil {
		return err
	}
	return task.AwaitForgotten(ctx, a.Store, old.Operation())
}

// awaitLimit waits until the queue may have the helper of that name.
func (a *Attempt) awaitLimit(ctx context.Context, name string, queue helper.Queue) error {
	if err := a.nodes.CheckReady(queue.Node); err != nil {
		return err
	}
	// A helper that only reads, or for which a workload is down, does not wait, and the scheduler finds a place for one with no node.
	if a.task.ReadsOnly() || a.task.Urgent || queue.Node == "" || a.release != nil {
		return nil
	}
	kind := kindOf(a.task.Action, a.task.Volume)
	if a.find(task.Create, a.task.Subject) == nil && (a.task.Touched || a.task.Action == task.Rollback) {
		// Until this pod exists, a crash would leave the directory behind.
		done := a.limiter.Prefer(queue, name, kind)
		defer done()
	}
	freed, stop := a.limiter.Freed.Listen(queue)
	defer stop()
	a.queued.Add(1)
	defer a.queued.Add(-1)
	for waiting := (stage{since: time.Now()}); ; {
		a.release = a.limiter.Take(queue, name, kind)
		if a.release != nil {
			return nil
		}
		if waiting.due(15*time.Second, 30*time.Minute) {
			waiting.checks++
			a.notify(a.events.Tell, events.Queued, "the %s helper waits for other helper pods on %s to end", a.task.Action, queue.Node)
		}
		if err := a.pause(ctx, freed, queue.Node); err != nil {
			return err
		}
	}
}

func (a *Attempt) awaitCached(ctx context.Context, created helper.Helper) error {
	// A helper that came and went before the store showed it would otherwise be awaited for ever.
	const askAfter = 5 * time.Second
	for asked := time.Now(); ; {
		if _, ok := a.current(created); ok {
			return nil
		}
		if time.Since(asked) > askAfter {
			if exists, err := created.Exists(ctx); err == nil && !exists {
				return a.deleted(created)
			}
			asked = time.Now()
		}
		if err := sleep(ctx, a.changed); err != nil {
			return err
		}
	}
}
