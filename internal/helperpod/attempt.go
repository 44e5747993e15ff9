package helperpod

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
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
	changed <-chan struct{}
	// stopListening and release, which frees the attempt's share of the node's limit, are for End.
	stopListening, release func()
}

// Begin starts an attempt, which the caller must End. The guard may be nil.
func (c *Client) Begin(t task.Task, guard *task.Guard) *Attempt {
	changed, stop := c.changes.Listen(t.Subject)
	return &Attempt{Client: c, task: t, guard: *cmp.Or(guard, &task.Guard{}), begun: time.Now(), changed: changed, stopListening: stop}
}

// End frees what the attempt holds. Its helper stays.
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

// Discard removes the helper of a task that is not durable, unless a step is changing the disk or has a snapshot to remove. The janitor removes what stays.
func (a *Attempt) Discard(ctx context.Context, started helper.Helper) {
	now, ok := a.current(started)
	if !ok {
		return
	}
	harmless := a.task.ReadsOnly() && !a.task.Request.Snapshot
	op := helper.OperationOf(now)
	if op.State == task.Running && !harmless {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := a.Forget(ctx, op); err == nil {
		_ = task.AwaitForgotten(ctx, a.Store, op)
	}
}

// pause waits to be woken. It fails if the task is no longer wanted, or the node is not Ready.
func (a *Attempt) pause(ctx context.Context, wake <-chan struct{}, node string) error {
	if err := a.unwanted(); err != nil {
		return err
	}
	if err := a.nodes.CheckReady(node); err != nil {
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
func (a *Attempt) deleted(last helper.Helper) error {
	a.owners.Doubt()
	err := fmt.Errorf("helper pod %s %w", last.Info().Name, task.ErrDeleted)
	if pod, ok := last.(*pods.Helper); ok && pods.Evicted(pod.Pod) {
		return fmt.Errorf("%w: it was evicted from %s, as when a node is drained", err, pod.Spec.NodeName)
	}
	return err
}
