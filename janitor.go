package main

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/rollback"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
)

const (
	janitorPeriod   = 15 * time.Second
	janitorWorkers  = 8
	rollbackWorkers = 64
)

// janitor removes the helper pods that are done with, and has half-made volumes rolled back. It sees only pods with our labels.
type janitor struct {
	*controller.Controller
	// queue holds the subjects of helper pods, such as PV names and node names.
	queue loop.Queue

	mu   sync.Mutex
	seen map[string]lastSeen
}

// lastSeen is what the janitor remembers of a helper pod.
type lastSeen struct {
	state   task.State
	since   time.Time
	removed bool
}

func newJanitor(c *controller.Controller) *janitor {
	return &janitor{Controller: c, queue: loop.NewQueue(c.Log), seen: map[string]lastSeen{}}
}

// run works on start, on change and on a timer, until ctx ends.
func (j *janitor) run(ctx context.Context) {
	j.watch()
	var loops sync.WaitGroup
	loops.Go(func() { j.queue.Run(ctx, janitorWorkers, j.sweep) })
	loops.Go(func() { j.Rollback.Queue.Run(ctx, rollbackWorkers, j.rollBack) })
	wait.UntilWithContext(ctx, func(context.Context) {
		j.enqueue(task.Filter{})
		for _, pv := range j.Reservations.Names() {
			j.queue.Add(pv)
		}
	}, janitorPeriod)
	loops.Wait()
}

// sweep removes or stops those of a subject's helper pods that have no use any more.
func (j *janitor) sweep(ctx context.Context, subject string) (err error) {
	j.Rollback.Consider(subject)
	for _, op := range j.Helpers.List(task.Filter{Subject: subject}) {
		j.mu.Lock()
		seen, known := j.seen[op.ID]
		j.mu.Unlock()
		if !known || seen.removed {
			continue
		}
		facts := rollback.FactsOf(j.Cache, op.Volume, op.Node)
		facts.Held = op.Action != task.Create && op.Action.Durable() && j.Reservations.MayDestroy(ownership.Directory{Volume: op.Volume}) != nil
		facts.Unpaired = j.unpaired(op)
		if rollback.AwaitsPV(op, facts) {
			j.Reservations.Remember(op)
		}
		switch reason := rollback.ReasonToForget(op, facts, time.Since(seen.since)); {
		case reason != rollback.Keep:
			err = errors.Join(err, j.remove(ctx, op, reason))
		case rollback.MustStopDelete(op, facts), rollback.FailedButStillRunning(op, time.Since(seen.since)):
			err = errors.Join(err, j.Helpers.Cancel(ctx, op))
		}
	}
	return err
}

func (j *janitor) unpaired(op task.Operation) bool {
	_, moving := j.Cache.MoveOf(op.Volume.PV)
	_, cloning := j.Helpers.Get(task.Create, op.Subject)
	return (op.Action == task.Move || op.Action == task.Send) && !moving && !cloning
}

func (j *janitor) remove(ctx context.Context, op task.Operation, reason rollback.Reason) error {
	if err := j.Rollback.Forget(ctx, op, reason); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if seen, known := j.seen[op.ID]; known {
		seen.removed = true
		j.seen[op.ID] = seen
	}
	return nil
}

// rollBack undoes a half-made volume, and then wakes whatever waited for that.
func (j *janitor) rollBack(ctx context.Context, pv string) error {
	freed, err := j.Rollback.Reconcile(ctx, pv)
	if freed != nil {
		j.Dispatcher.WakeClaim(*freed)
		j.Dispatcher.Retry(pv)
	}
	return err
}

func (j *janitor) watch() {
	j.Helpers.Watch(func(op task.Operation, forgotten bool) {
		j.observe(op, forgotten)
		j.queue.Add(op.Subject)
	})
	j.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		j.queue.Add(change.Object.Name)
		if dir := volume.PathOf(change.Object); dir != "" && change.Old == nil {
			// A teardown may be on its way to the directory of this new PV.
			j.enqueue(task.Filter{Overlaps: dir})
		}
	})
	j.Cache.Claims.OnChange(func(change kube.Change[*corev1.PersistentVolumeClaim]) {
		j.queue.Add(volume.PVName(change.Object))
		if named := change.Object.Spec.VolumeName; named != "" {
			j.queue.Add(named)
		}
		if change.Old != nil {
			// After a break in the watch, a claim may turn into a later one with its name.
			j.queue.Add(volume.PVName(change.Old))
		}
	})
	j.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		if change.Gone {
			j.enqueue(task.Filter{Node: change.Object.Name})
		}
		if change.Gone || kube.Ready(change.Object) != kube.Ready(change.Old) {
			j.Rollback.NodeChanged(change.Object.Name)
		}
	})
}

func (j *janitor) enqueue(filter task.Filter) {
	for _, op := range j.Helpers.List(filter) {
		j.queue.Add(op.Subject)
	}
}

func (j *janitor) observe(op task.Operation, forgotten bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if was, known := j.seen[op.ID]; forgotten {
		delete(j.seen, op.ID)
	} else if !known || was.state != op.State {
		j.seen[op.ID] = lastSeen{state: op.State, since: time.Now(), removed: was.removed}
	}
}
