package helperpod

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/events"
)

// Attempt is one try at a task. helper_pod.go shows the order of its methods.
type Attempt struct {
	*Client
	// Result says how far the task has come, also after an error.
	Result task.Result

	task  task.Task
	guard task.Guard
	begun time.Time
	// newMark is the ID of the mark that this attempt has added for its pod, if it has.
	newMark string
	// runner runs the task by which a missing disk is told from a slow start.
	runner  task.Runner
	changed <-chan struct{}
	// stopListening and release, which frees the attempt's share of the node's limit, are for End.
	stopListening, release func()
}

// Begin starts an attempt, which the caller must End.
func (c *Client) Begin(runner task.Runner, t task.Task, guard *task.Guard) *Attempt {
	changed, stop := c.changes.Listen(t.Subject)
	return &Attempt{Client: c, task: t, guard: *cmp.Or(guard, &task.Guard{}), begun: time.Now(), runner: runner, changed: changed, stopListening: stop}
}

// End frees what the attempt holds. Its pod stays.
func (a *Attempt) End() {
	a.stopListening()
	a.releaseShare()
}

func (a *Attempt) releaseShare() {
	if a.release != nil {
		a.release()
		a.release = nil
	}
}

// Existing returns the helper that has the task's action and subject, or nil. It may be adopted if it does the same work and has not failed.
func (a *Attempt) Existing() (helper *Helper, adoptable bool) {
	if helper = a.find(a.task.Action, a.task.Subject); helper == nil {
		return nil, false
	}
	state := helper.Progress().State
	return helper, helper.Matches(a.task) && state != task.Failed && state != task.Stopping
}

// EnsureEnded reports whether a helper that cannot be adopted has ended, or there is none. It stops one that runs no step,
// or a transfer, which would wait for its peer for ever.
func (a *Attempt) EnsureEnded(ctx context.Context, old *Helper) (ended bool, err error) {
	if old == nil {
		return true, nil
	}
	if a.task.Action == task.Create && !old.Volume.SamePlace(a.task.Volume) {
		return false, task.BlockedOn(a.task.Subject, "helper pod %s is already making the volume at %s", old.Name, old.Volume.Where())
	}
	switch state := old.Progress().State; {
	case state.Ended():
		return true, nil
	case state == task.Waiting || state == task.Stalled || runs(old, wire.Send) || runs(old, wire.Receive):
		return false, a.stop(ctx, old)
	}
	return false, a.nodes.CheckReady(old.Spec.NodeName)
}

// Start creates the pod or the job, in place of old if that is not nil. With neither helper nor error, it cannot start yet.
func (a *Attempt) Start(ctx context.Context, old *Helper) (*Helper, error) {
	version := cmp.Or(a.task.Config, a.config())
	pod, err := a.install.Build(version, a.task)
	if err != nil {
		return nil, err
	}
	way, err := a.chooseRoute(ctx, version, pod)
	if way.wait || err != nil {
		return nil, err
	}
	if err := a.awaitLimit(ctx, pod, way.lane(pod)); err != nil {
		return nil, err
	}
	if a.guard.Confirm != nil {
		if err := a.guard.Confirm(ctx); err != nil {
			return nil, err
		}
	}
	if way.job != nil {
		return a.startJob(ctx, way, old)
	}
	if err := a.ensureMark(ctx, version, way.link, pod); err != nil {
		return nil, err
	}
	return a.startPod(ctx, version, pod, old)
}

func (a *Attempt) startPod(ctx context.Context, version *config.Version, pod *corev1.Pod, old *Helper) (started *Helper, err error) {
	if pod.OwnerReferences, err = a.owners.of(ctx, a.task.Action.Durable()); err != nil {
		return nil, err
	}
	setPriority(&pod.Spec, a.task, a.nodes.IsUnderPressure(pod.Spec.NodeName))
	if old != nil {
		if err := a.makeWay(ctx, old, pod); err != nil {
			return nil, err
		}
	}
	created, err := a.pods.Start(ctx, pod)
	switch {
	case apierrors.IsAlreadyExists(err):
		return nil, a.pods.FreeName(ctx, pod, a.task, version.Config.Timeout())
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return nil, err
	}
	// After any other error the pod may exist all the same.
	if a.Result.Started = true; err != nil {
		return nil, err
	}
	started = HelperOf(created)
	return started, a.awaitCached(ctx, started)
}

// awaitLimit waits until the lane may have another helper.
func (a *Attempt) awaitLimit(ctx context.Context, pod *corev1.Pod, lane string) error {
	node := pod.Spec.NodeName
	// A helper that only reads, or for which a workload is down, does not wait, and the scheduler finds a place for one with no node.
	if err := a.nodes.CheckReady(node); err != nil || a.task.ReadsOnly() || a.task.Urgent || node == "" || a.release != nil {
		return err
	}
	kind := kindOf(a.task.Action, a.task.Volume)
	if a.find(task.Create, a.task.Subject) == nil && (a.task.Touched || a.task.Action == task.Rollback) {
		// Until this pod exists, a crash would leave the directory behind.
		defer a.limiter.Prefer(lane, pod.Name, kind)()
	}
	freed, stop := a.limiter.Freed.Listen(lane)
	defer stop()
	a.queued.Add(1)
	defer a.queued.Add(-1)
	for waiting := (stage{since: time.Now()}); ; {
		if a.release = a.limiter.Take(lane, pod.Name, kind); a.release != nil {
			return nil
		}
		if waiting.elapsed(15*time.Second, 30*time.Minute) {
			a.notify(a.events.Tell, events.Queued, "the %s helper waits for other helper pods on %s to end", a.task.Action, node)
		}
		if err := a.pause(ctx, freed, node); err != nil {
			return err
		}
	}
}

func (a *Attempt) awaitCached(ctx context.Context, created *Helper) error {
	// A pod that came and went while we did not look would otherwise be awaited for ever.
	const askAfter = 5 * time.Second
	for asked := time.Now(); ; {
		if _, ok := a.current(created.Pod); ok {
			return nil
		}
		if time.Since(asked) > askAfter {
			if exists, err := a.exists(ctx, created); err == nil && !exists {
				return a.deleted(created)
			}
			asked = time.Now()
		}
		if err := sleep(ctx, a.changed); err != nil {
			return err
		}
	}
}

// Discard removes the pod of a task that needs no record, unless a step is changing the disk or has a snapshot to remove. The janitor removes what stays.
func (a *Attempt) Discard(ctx context.Context, helper *Helper) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if now, ok := a.current(helper.Pod); ok && (now.Progress().State != task.Running || a.task.ReadsOnly() && !a.task.Request.Snapshot) {
		if op := now.Operation(); a.Forget(ctx, op) == nil {
			_ = task.AwaitForgotten(ctx, a.Store, op)
		}
	}
}

// Pause waits for a change to the task's helper. It fails if the task is no longer wanted, or its node is not Ready.
func (a *Attempt) Pause(ctx context.Context) error {
	return a.pause(ctx, a.changed, a.task.Volume.Node.Name)
}

func (a *Attempt) pause(ctx context.Context, wake <-chan struct{}, node string) error {
	if err := cmp.Or(a.unwanted(), a.nodes.CheckReady(node)); err != nil {
		return err
	}
	return sleep(ctx, wake)
}

// sleep waits for a change in the cache, or a second for what goes by the clock. It calls no API.
func sleep(ctx context.Context, wake <-chan struct{}) error {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(time.Second):
	}
	return ctx.Err()
}

// deleted returns the error of a helper that has gone, given how it was last seen.
func (a *Attempt) deleted(helper *Helper) error {
	a.owners.doubt()
	err := fmt.Errorf("helper pod %s %w", helper.Name, task.ErrDeleted)
	for _, condition := range helper.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Reason == evictedByAPI {
			return fmt.Errorf("%w: it was evicted from %s, as when a node is drained", err, helper.Spec.NodeName)
		}
	}
	return err
}

// evictedByAPI is the reason that the API server gives a pod which it evicts.
const evictedByAPI = "EvictionByEvictionAPI"
