package resident

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
)

const (
	// Tasks wait residentWithin for a helper that is on its way, and drainWithin for the work of one that is outdated.
	residentWithin = 25 * time.Second
	drainWithin    = 3 * time.Second
)

// Route says how a task gets to its node. The zero Route is by its own pod.
type Route struct {
	// Wait says that a resident helper is about to be there.
	Wait bool
	// Job is set if a resident helper takes the task.
	Job *wire.Job
	// Warning, if set, is the message of the event HelperFallback.
	Warning string

	// link, if set, is to the helper that runs Job or, without one, that marks a create as unfinished.
	link *link
	// fallback is why a resident helper does not take the task.
	fallback error
}

// jobActions are those that a resident helper takes. The others copy data, or come from an admin's command.
var jobActions = []task.Action{
	task.Create, task.Delete, task.Archive, task.Rollback, task.Disown, task.Record, task.Resize, task.Survey, task.Probe, task.Find, task.Verify, task.Standby,
}

// Route chooses between a job and the pod that was built for the task.
// It warns once of each reason that keeps a node's tasks from its resident helper, and that an admin could remove.
func (r *Client) Route(ctx context.Context, version *config.Version, t task.Task, pod *corev1.Pod) (Route, error) {
	node := pod.Spec.NodeName
	forStandbys := helpsStandbys(t) && r.isSyncing(node)
	switch {
	case forStandbys:
	case node == "" && !r.Wanted || !slices.Contains(jobActions, t.Action):
		return Route{}, nil
	case node == "":
		// The scheduler chooses a node for work on a shared filesystem.
		return Route{link: r.linkWith(t.Volume.Root())}, nil
	}
	if err := r.Cache.Nodes.CheckReady(node); err != nil {
		return Route{}, err
	}
	if !r.Wanted && !forStandbys {
		return r.routeInPodMode(t), nil
	}
	if err := r.findBase(ctx, t); err != nil {
		return Route{}, pods.HelperOf(pod).Info().CannotStart(err)
	}
	way := r.routeInResidentMode(version, t, pod)
	if way.fallback != nil && !podspec.AlwaysInPod(t) && t.About != nil {
		way.Warning = r.warnOnce(node, way.fallback)
	}
	return way, nil
}

// helpsStandbys reports whether a helper that is there for standbys takes the task in either mode. That spares a failover, and the
// placing of each standby, the start of a pod.
func helpsStandbys(t task.Task) bool {
	has := func(verb wire.Verb) bool { return slices.Contains(t.Steps, task.Step{Verb: verb}) }
	return t.Action == task.Verify || t.Action == task.Plan && has(wire.Survey) || t.Request.Settle && has(wire.Promote)
}

// FallbackPrefix is what the event HelperFallback says before its cause.
func FallbackPrefix(node string) string {
	return "on " + node + " this work gets a helper pod of its own, since "
}

// routeInPodMode waits to hear whether an earlier controller's resident helper has the task.
func (r *Client) routeInPodMode(t task.Task) Route {
	if !r.unheard(r.podCache.ResidentOn(t.Volume.Node.Name)) {
		return Route{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return Route{Wait: r.await(r.node(t.Volume.Node.Name), t).Wait}
}

// findBase has the node's helper look for a base path that it has not mounted. It fails if that is missing, and the task may not make it.
func (r *Client) findBase(ctx context.Context, t task.Task) error {
	base, l := t.Volume.Root(), r.linkOf(t.Volume.Node.Name)
	if t.Observes() || l == nil || slices.Contains(l.Bases, base) {
		return nil
	}
	if seen, err := r.probeBases(ctx, l, r.basesToMount(l.node)); err == nil && t.Volume.RequireBase && slices.Contains(seen.Missing, base) {
		return task.MissingBase(base)
	}
	return nil
}

func (r *Client) routeInResidentMode(version *config.Version, t task.Task, pod *corev1.Pod) Route {
	r.mu.Lock()
	defer r.mu.Unlock()
	plan, n := r.plan(version), r.node(t.Volume.Node.Name)
	if plan.Unusable != nil {
		return Route{fallback: plan.Unusable}
	}
	job, unfit := r.install.Job(plan, t, pod)
	if unfit != nil && t.Action != task.Create {
		return Route{fallback: unfit}
	}
	n.lastWork = time.Now()
	base := t.Volume.Root()
	mounted := n.link.up() && (t.Observes() || slices.Contains(n.link.Bases, base))
	if !mounted && !t.Observes() && n.failure == nil {
		if !slices.Contains(r.basesOf(n.node), base) {
			return Route{fallback: fmt.Errorf("%s is not among the node's base paths", base)}
		}
		if !t.Volume.RequireBase && !n.toMake.Has(base) && !n.unmade.Has(base) {
			n.toMake.Insert(base)
			r.queue.Add(n.node)
		}
	}
	way := Route{fallback: unfit, Job: job}
	switch {
	case !n.link.up() || r.outdated(n):
		way = r.await(n, t)
	case n.link.protocol < wire.ResidentProtocol:
		way = Route{fallback: fmt.Errorf("the node's copy of image %s is older than the controller's", r.install.OwnImage)}
	case !mounted:
		way = Route{fallback: fmt.Errorf("the resident helper cannot mount %s", base)}
	case n.link.Digest != plan.Digest:
		way = Route{fallback: errors.New("the config has changed since the work was planned")}
	}
	if mounted && !way.Wait {
		way.link = n.link
	}
	return way
}

// await asks for a node's helper. It needs the lock.
func (r *Client) await(n *resident, t task.Task) Route {
	// Each pass wakes the tasks that wait, so they must not start the next.
	if n.called.IsZero() {
		n.called = time.Now()
		r.queue.Add(n.node)
	}
	waited := time.Since(n.called)
	switch {
	case n.failure != nil:
		return Route{fallback: n.failure}
	case n.link.up() && r.busy(n) && waited > drainWithin:
		return Route{fallback: errors.New("the resident helper is outdated, and is replaced once its work has ended")}
	case waited > residentWithin:
		return Route{fallback: fmt.Errorf("the resident helper is not ready after %s", residentWithin)}
	}
	n.waiting.Insert(t.Subject)
	return Route{Wait: true}
}

// warnOnce returns the warning about a fallback the first time, and "" from then on.
func (r *Client) warnOnce(node string, fallback error) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	told, reason := r.node(node).told, fallback.Error()
	if told.Has(reason) {
		return ""
	}
	told.Insert(reason)
	return FallbackPrefix(node) + reason
}
