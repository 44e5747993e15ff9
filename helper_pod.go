package main

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/events"
	"local-path-provisioner/internal/helperapi"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/reconcile"
	"local-path-provisioner/internal/slots"
	"local-path-provisioner/internal/task"
)

// helperPods is the task.Runner that does each task in a pod of its own.
type helperPods struct {
	install podspec.Install
	config  func() *config.Version
	pods    helperapi.Pods
	helpers cluster.Helpers
	nodes   cluster.Nodes
	slots   *slots.Slots

	changes reconcile.Signals
	// queued counts the tasks that wait for a slot.
	queued atomic.Int64
}

// helperCaches are what helperPods watches. They must be filled before the first Run.
type helperCaches struct {
	helpers cluster.Helpers
	nodes   cluster.Nodes
}

func newHelperPods(client kubernetes.Interface, caches helperCaches, install podspec.Install, version func() *config.Version, perNode int) *helperPods {
	h := &helperPods{
		install: install, config: version, pods: helperapi.In(client, install.Namespace),
		helpers: caches.helpers, nodes: caches.nodes, slots: slots.New(caches.helpers, perNode),
	}
	h.helpers.OnChange(func(change cluster.Change[*corev1.Pod]) {
		if note, err := podspec.NoteOf(change.Object); err == nil {
			h.changes.Notify(note.Subject)
		}
	})
	return h
}

// helperRun is one call of Run.
type helperRun struct {
	*helperPods
	task    task.Task
	changed <-chan struct{}
	result  task.Result
	// releaseSlot is set while the run holds a slot for a pod that the cache does not show yet.
	releaseSlot func()
}

// Run implements task.Runner. The pod of a durable task stays, as its record, until the janitor removes it.
func (h *helperPods) Run(ctx context.Context, t task.Task) (task.Result, error) {
	changed, stop := h.changes.Listen(t.Subject)
	defer stop()
	r := &helperRun{helperPods: h, task: t, changed: changed}

	helper, err := r.adoptOrStart(ctx)
	if r.releaseSlot != nil {
		r.releaseSlot()
	}
	if err != nil {
		return r.result, err
	}
	r.result.Started = true
	err = r.await(ctx, helper)
	if !t.Action.Durable() {
		r.discard(ctx, helper.Pod)
	}
	return r.result, err
}

func (r *helperRun) adoptOrStart(ctx context.Context) (cluster.Helper, error) {
	for {
		old, found := r.helpers.Find(r.task.Action, r.task.Subject)
		if found && r.adoptable(old) {
			return old, nil
		}
		free, err := !found, error(nil)
		if found {
			free, err = r.outlast(ctx, old)
		}
		var started *corev1.Pod
		if free {
			started, err = r.start(ctx, old.Pod)
		}
		if started != nil {
			note, err := podspec.NoteOf(started)
			return cluster.Helper{Pod: started, Note: note}, cmp.Or(err, r.awaitCached(ctx, started))
		}
		if err == nil {
			err = r.pause(ctx, r.changed, r.task.Volume.Node.Name)
		}
		if err != nil {
			return cluster.Helper{}, err
		}
	}
}

func (r *helperRun) adoptable(helper cluster.Helper) bool {
	state := helper.Verdict().State
	return helper.Matches(r.task) && state != podspec.Failed && state != podspec.Stopping
}

// outlast reports whether a helper that failed or does other work has ended. It cuts no step short.
func (r *helperRun) outlast(ctx context.Context, old cluster.Helper) (ended bool, err error) {
	if r.task.Action == task.Create && !old.Volume.SamePlace(r.task.Volume) {
		return false, task.BlockedOn(r.task.Subject, "helper pod %s is already making the volume at %s", old.Pod.Name, old.Volume.Where())
	}
	state := old.Verdict().State
	switch {
	case state.Ended():
		return true, nil
	case state == podspec.Waiting || state == podspec.Stalled:
		return false, r.pods.Stop(ctx, old.Pod)
	}
	return false, r.ready(old.Pod.Spec.NodeName)
}

// start creates the pod, in place of old if that is not nil. With neither pod nor error, the name is not free yet.
func (r *helperRun) start(ctx context.Context, old *corev1.Pod) (*corev1.Pod, error) {
	version := cmp.Or(r.task.Config, r.config())
	pod, err := r.install.Build(version, r.task)
	if err != nil {
		return nil, err
	}
	if err := r.takeSlot(ctx, pod); err != nil {
		return nil, err
	}
	if r.task.Confirm != nil {
		if err := r.task.Confirm(ctx); err != nil {
			return nil, err
		}
	}
	if old != nil {
		if err := r.pods.MakeWay(ctx, old, pod); err != nil {
			return nil, err
		}
	}
	created, err := r.pods.Start(ctx, pod)
	switch {
	case apierrors.IsAlreadyExists(err):
		return nil, r.pods.FreeName(ctx, pod, r.task, version.Config.Timeout())
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return nil, err
	}
	// After any other error the pod may exist all the same.
	r.result.Started = true
	return created, err
}

func (r *helperRun) takeSlot(ctx context.Context, pod *corev1.Pod) error {
	node := pod.Spec.NodeName
	// Looking runs at no priority, so it evicts nothing, and the scheduler finds room for a pod with no node.
	if err := r.ready(node); err != nil || r.task.Observes() || node == "" || r.releaseSlot != nil {
		return err
	}
	kind := slots.KindOf(r.task.Action, r.task.Volume)
	if _, recorded := r.helpers.Find(task.Create, r.task.Subject); !recorded && (r.task.Touched || r.task.Action == task.Rollback) {
		// Until this pod exists, a crash would leave the directory behind.
		defer r.slots.Prefer(node, pod.Name, kind)()
	}
	freed, stop := r.slots.Freed.Listen(node)
	defer stop()
	r.queued.Add(1)
	defer r.queued.Add(-1)
	for waiting := (stage{since: time.Now()}); ; {
		if r.releaseSlot = r.slots.Take(node, pod.Name, kind); r.releaseSlot != nil {
			return nil
		}
		if waiting.due(15*time.Second, 30*time.Minute) {
			r.notify(false, events.Queued, "the %s helper waits for other helper pods on %s to end", r.task.Action, node)
		}
		if err := r.pause(ctx, freed, node); err != nil {
			return err
		}
	}
}

func (r *helperRun) awaitCached(ctx context.Context, created *corev1.Pod) error {
	// A pod that came and went while we did not look would otherwise be awaited for ever.
	const askAfter = 5 * time.Second
	for asked := time.Now(); ; {
		if _, ok := r.helpers.Current(created); ok {
			return nil
		}
		if time.Since(asked) > askAfter {
			if exists, err := r.pods.Exists(ctx, created); err == nil && !exists {
				return errDeleted(created)
			}
			asked = time.Now()
		}
		if err := r.sleep(ctx, r.changed); err != nil {
			return err
		}
	}
}

// discard removes the pod of a task that needs no record, unless a step is changing the disk. What stays is the janitor's.
func (r *helperRun) discard(ctx context.Context, pod *corev1.Pod) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	helper, ok := r.helpers.Find(r.task.Action, r.task.Subject)
	if !ok || helper.Pod.UID != pod.UID || helper.Verdict().State == podspec.Running && !r.task.Observes() {
		return
	}
	if r.pods.Remove(ctx, pod) == nil {
		// A next task of the same kind should not find this result in the cache.
		_ = r.helpers.AwaitGone(ctx, pod)
	}
}

// pause sleeps, unless there is no more point in waiting.
func (r *helperRun) pause(ctx context.Context, wake <-chan struct{}, node string) error {
	if err := cmp.Or(r.unwanted(), r.ready(node)); err != nil {
		return err
	}
	return r.sleep(ctx, wake)
}

// sleep waits for a change in the cache, or a second for what goes by the clock. It calls no API.
func (r *helperRun) sleep(ctx context.Context, wake <-chan struct{}) error {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(time.Second):
	}
	return ctx.Err()
}

// ready keeps a worker from being held by a node that will not answer.
func (h *helperPods) ready(node string) error {
	if node == "" || h.nodes.IsReady(node) {
		return nil
	}
	return task.BlockedOn(node, "node %s is not Ready; the work resumes when it is", node)
}

func errDeleted(pod *corev1.Pod) error {
	return fmt.Errorf("helper pod %s %w", pod.Name, task.ErrDeleted)
}

// count returns how many helpers wait for a slot or for their pod to start, and how many run.
func (h *helperPods) count() (waiting, running int) {
	waiting = int(h.queued.Load())
	for _, helper := range h.helpers.All() {
		if state := helper.Verdict().State; state == podspec.Running {
			running++
		} else if state == podspec.Waiting || state == podspec.Stalled {
			waiting++
		}
	}
	return waiting, running
}
