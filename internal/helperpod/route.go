package helperpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/events"
)

const (
	// Tasks wait residentWithin for a helper that is on its way, and drainWithin for the work of one that is outdated.
	residentWithin = 25 * time.Second
	drainWithin    = 3 * time.Second
)

// route says how a task gets to its node. The zero route is by its own pod.
type route struct {
	// wait says that a resident helper is about to be there.
	wait bool
	// link, if set, is to the helper that runs job or, without one, that marks a create as unfinished.
	link *link
	job  *wire.Job
	// fallback is why a resident helper does not take the task.
	fallback error
}

// chooseRoute raises one event for each reason that keeps a node's tasks from its resident helper, and that an admin could remove.
func (a *Attempt) chooseRoute(ctx context.Context, version *config.Version, pod *corev1.Pod) (route, error) {
	r, node := a.residents, pod.Spec.NodeName
	switch {
	case r == nil || node == "" && !r.Wanted || !slices.Contains(jobActions, a.task.Action):
		return route{}, nil
	case node == "":
		// The scheduler chooses a node for work on a shared filesystem.
		return route{link: r.linkWith(a.task.Volume.Root())}, nil
	case a.nodes.CheckReady(node) != nil:
		return route{}, a.nodes.CheckReady(node)
	case !r.Wanted:
		return r.routeInPodMode(a.task), nil
	}
	if err := r.findBase(ctx, a.task); err != nil {
		return route{}, CannotStart(pod, HelperOf(pod).Metadata, err)
	}
	way := r.route(version, a.task, pod)
	if way.fallback != nil && !alwaysInPod(a.task) && a.task.About != nil && r.isNews(node, way.fallback) {
		a.notify(a.events.Warn, events.HelperFallback, "%s%v", FallbackPrefix(node), way.fallback)
	}
	return way, nil
}

// FallbackPrefix is what the event HelperFallback says before its cause.
func FallbackPrefix(node string) string {
	return "on " + node + " this work gets a helper pod of its own, since "
}

// routeInPodMode waits to hear whether an earlier controller's resident helper has the task.
func (r *residents) routeInPodMode(t task.Task) route {
	if !r.unheard(r.store.residentOn(t.Volume.Node.Name)) {
		return route{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return route{wait: r.await(r.node(t.Volume.Node.Name), t).wait}
}

// findBase has the node's helper look for a base path that it has not mounted. It fails if that is missing, and the task may not make it.
func (r *residents) findBase(ctx context.Context, t task.Task) error {
	base, l := t.Volume.Root(), r.linkOf(t.Volume.Node.Name)
	if t.Observes() || l == nil || slices.Contains(l.Bases, base) {
		return nil
	}
	if seen, err := r.look(ctx, l, r.basesToMount(l.node)); err == nil && t.Volume.RequireBase && slices.Contains(seen.Missing, base) {
		return task.MissingBase(base)
	}
	return nil
}

func (r *residents) route(version *config.Version, t task.Task, pod *corev1.Pod) route {
	r.mu.Lock()
	defer r.mu.Unlock()
	plan, n := r.plan(version), r.node(t.Volume.Node.Name)
	if plan.Unusable != nil {
		return route{fallback: plan.Unusable}
	}
	job, unfit := r.install.job(plan, t, pod)
	if unfit != nil && t.Action != task.Create {
		return route{fallback: unfit}
	}
	n.lastWork = time.Now()
	base := t.Volume.Root()
	mounted := n.link.up() && (t.Observes() || slices.Contains(n.link.Bases, base))
	if !mounted && !t.Observes() && n.failure == nil {
		if !slices.Contains(r.basesOf(n.node), base) {
			return route{fallback: fmt.Errorf("%s is not among the node's base paths", base)}
		}
		if !t.Volume.RequireBase && !n.toMake.Has(base) && !n.unmade.Has(base) {
			n.toMake.Insert(base)
			r.queue.Add(n.node)
		}
	}
	way := route{fallback: unfit, job: job}
	switch {
	case !n.link.up() || r.outdated(n):
		way = r.await(n, t)
	case n.link.protocol < wire.ResidentProtocol:
		way = route{fallback: fmt.Errorf("the node's copy of image %s is older than the controller's", r.install.OwnImage)}
	case !mounted:
		way = route{fallback: fmt.Errorf("the resident helper cannot mount %s", base)}
	case n.link.Digest != plan.digest:
		way = route{fallback: errors.New("the config has changed since the work was planned")}
	}
	if mounted && !way.wait {
		way.link = n.link
	}
	return way
}

// await asks for a node's helper. It needs the lock.
func (r *residents) await(n *resident, t task.Task) route {
	// Each pass wakes the tasks that wait, so they must not start the next.
	if n.called.IsZero() {
		n.called = time.Now()
		r.queue.Add(n.node)
	}
	waited := time.Since(n.called)
	switch {
	case n.failure != nil:
		return route{fallback: n.failure}
	case n.link.up() && r.busy(n) && waited > drainWithin:
		return route{fallback: errors.New("the resident helper is outdated, and is replaced once its work has ended")}
	case waited > residentWithin:
		return route{fallback: fmt.Errorf("the resident helper is not ready after %s", residentWithin)}
	}
	n.waiting.Insert(t.Subject)
	return route{wait: true}
}

func (r *residents) isNews(node string, fallback error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	told := r.node(node).told
	defer told.Insert(fallback.Error())
	return !told.Has(fallback.Error())
}

// lane is what the task's limit counts by.
func (way route) lane(pod *corev1.Pod) string {
	return pod.Spec.NodeName + cmp.Or(way.job, &wire.Job{}).Base
}
