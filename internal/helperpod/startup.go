package helperpod

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/kube/events"
)

// Only a pod waits for its steps to start. A job runs from the moment that its resident helper takes it.

// checkStartup gives up on a pod that cannot start its next step.
func (a *Attempt) checkStartup(ctx context.Context, pod *pods.Helper, status helper.Status, now *stage) error {
	if status.State == task.Stalled {
		return a.giveUp(ctx, pod, a.withPressure(pod, status.Err))
	}
	return a.checkWaiting(ctx, pod, now)
}

// checkWaiting finds out why a helper is slow to start. Being slow, as when it pulls an image, is no failure.
func (a *Attempt) checkWaiting(ctx context.Context, pod *pods.Helper, now *stage) error {
	// A teardown script whose check has passed would run unchecked if its node came back, so it stays with that node.
	checked := now.step.Name == string(task.Teardown) && pod.Progress().Result.Started
	if err := a.nodes.CheckReady(pod.Spec.NodeName); err != nil && pod.Volume.Shared && !checked {
		// Another node can do it, and this one could not even stop the pod.
		return errors.Join(err, pod.Remove(ctx))
	}
	if pods.Stranded(pod.Pod, now.age()) {
		// A step may have run without its node reporting it, so the pod stays to tell of that.
		cause := pod.Info().CannotStart(errors.New("its pod's sandbox died, as when the node restarts; another pod takes its place"))
		return errors.Join(cause, pod.Stop(ctx))
	}
	first := 15 * time.Second
	if pod.Volume.RequireBase {
		first = 3 * time.Second
	}
	if !now.due(first, first*time.Duration(max(1, now.checks))) {
		return nil
	}
	now.checks++
	if cause := a.obstacle(ctx, pod); cause != nil {
		return a.giveUp(ctx, pod, pod.Info().CannotStart(cause))
	}
	if now.age() >= 15*time.Second {
		a.notify(a.events.Warn, events.HelperSlow, "helper pod %s/%s has not started %s on %s after %s: the node is busy, is pulling the image or has "+
			"stopped answering; still waiting", pod.Namespace, pod.Name, now.step.Name, pod.Spec.NodeName, now.age())
	}
	return nil
}

// obstacle returns a cause of not starting that the pod's status does not show, or nil.
func (a *Attempt) obstacle(ctx context.Context, pod *pods.Helper) error {
	base := pod.Volume.Root()
	complaint, err := a.pods.API.Complaint(ctx, pod.Pod)
	missing := strings.Contains(complaint, "hostPath type check failed: "+base+" ")
	if apierrors.IsForbidden(err) && pod.Volume.RequireBase {
		// Without permission to read the kubelet's events, ask the node.
		missing = a.baseIsMissing(ctx, pod)
	}
	if missing {
		return task.MissingBase(base)
	}
	if complaint == "" {
		return nil
	}
	return helper.QuotingKubelet(errors.New(complaint), complaint)
}

// withPressure explains why an image that was on the node may have to be pulled.
func (a *Attempt) withPressure(pod *pods.Helper, err error) error {
	if !a.nodes.IsUnderPressure(pod.Spec.NodeName) || !errors.Is(err, task.ErrCannotPull) {
		return err
	}
	return fmt.Errorf("%w; the node is under pressure, and its kubelet removes unused images when its disk is full: "+
		"free some space on it by hand, and load the image again if no registry has it", err)
}

// giveUp ends a helper that cannot start. One that has touched the disk stays, to tell of that.
func (a *Attempt) giveUp(ctx context.Context, pod *pods.Helper, cause error) error {
	if a.task.Touched || pod.Progress().Result.Started {
		return errors.Join(cause, pod.Stop(ctx))
	}
	err := pod.Remove(ctx)
	if err == nil {
		if a.newMark != "" {
			a.residents.WithdrawMark(ctx, a.task.Volume, a.newMark, pod)
		}
		// While the cache shows the pod, it counts as having a directory.
		err = task.AwaitForgotten(ctx, a.Store, pod.Operation())
	}
	a.Result.Started = err != nil
	return errors.Join(cause, err)
}

// baseIsMissing has another helper survey the pod's base path.
func (c *Client) baseIsMissing(ctx context.Context, pod *pods.Helper) bool {
	survey := task.Observe("check", wire.Survey, pod.Spec.NodeName, []wire.Base{{Path: pod.Volume.Root()}}, 0)
	survey.Subject = pod.Subject
	attempt := c.Begin(survey, nil)
	defer attempt.End()
	started, err := attempt.AdoptOrStart(ctx)
	if err != nil {
		return false
	}
	defer attempt.Discard(ctx, started)
	err = attempt.Await(ctx, started)
	bases := attempt.Result.Report.Bases
	return err == nil && len(bases) == 1 && bases[0].Missing
}
