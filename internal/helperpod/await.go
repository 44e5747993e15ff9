package helperpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/events"
)

// stage is a stretch of a helper's life: waiting for one step, or running it. It is timed by our clock, not the node's.
type stage struct {
	state task.State
	step  Step
	since time.Time
	// looks counts how often the stage has been looked into.
	looks int
}

// elapsed reports, once each, when first has passed and then every further period.
func (s *stage) elapsed(first, period time.Duration) bool {
	if time.Since(s.since) < first+time.Duration(s.looks)*period {
		return false
	}
	s.looks++
	return true
}

func (s *stage) age() time.Duration { return time.Since(s.since).Round(time.Second) }

// Await follows the helper to its end.
func (a *Attempt) Await(ctx context.Context, started *Helper) error {
	// From here on, the pod itself counts against the node's limit.
	a.releaseShare()
	a.Result.Started = true
	a.owners.adopt(ctx, started)
	var now stage
	for last := started; ; {
		helper, ok := a.current(started.Pod)
		if !ok {
			return a.whyGone(last)
		}
		last = helper
		status := helper.Progress()
		a.Result.Prepared = a.Result.Prepared || status.Result.Prepared
		if now.since.IsZero() || now.state != status.State || now.step != status.Step {
			now = stage{state: status.State, step: status.Step, since: time.Now()}
		}

		var err error
		switch status.State {
		case task.Succeeded:
			return a.collect(ctx, helper, status)
		case task.Failed:
			return status.Err
		case task.Stalled:
			return a.giveUp(ctx, helper, a.withPressure(helper, status.Err))
		case task.Waiting:
			err = a.checkWaiting(ctx, helper, &now)
		case task.Running:
			err = a.checkRunning(ctx, helper, &now)
		case task.Stopping:
		}
		if err == nil && !status.RunsScript() {
			err = a.unwanted()
		}
		if err = cmp.Or(err, a.nodes.CheckReady(helper.Spec.NodeName)); err != nil {
			return err
		}
		if err := sleep(ctx, a.changed); err != nil {
			return err
		}
	}
}

func (a *Attempt) whyGone(helper *Helper) error {
	if err := a.unwanted(); err != nil {
		return err
	}
	return a.deleted(helper)
}

func (a *Attempt) collect(ctx context.Context, helper *Helper, status Status) (err error) {
	a.Result = status.Result
	switch {
	case a.task.Observes() && len(a.Result.Report.Bases) == 0:
		a.Result.Report, err = a.report(ctx, helper, status.Step)
	case a.task.Action == task.Rollback && a.Result.Kept == "":
		// A helper of an earlier release says it only in its log. The rollback is done whether or not that can be had.
		output, _ := a.tail(ctx, helper, status.Step)
		a.Result.Kept = wire.ReadLegacyKept(output)
	}
	return err
}

// withPressure explains why an image that was on the node may have to be pulled.
func (a *Attempt) withPressure(helper *Helper, err error) error {
	if !a.nodes.IsUnderPressure(helper.Spec.NodeName) || !errors.Is(err, task.ErrCannotPull) {
		return err
	}
	return fmt.Errorf("%w; the node is under pressure, and its kubelet removes unused images when its disk is full: "+
		"free some space on it by hand, and load the image again if no registry has it", err)
}

// giveUp ends a helper that cannot start. One that has touched the disk stays as the record of that.
func (a *Attempt) giveUp(ctx context.Context, helper *Helper, cause error) error {
	if a.task.Touched || helper.Progress().Result.Started {
		return errors.Join(cause, a.pods.Stop(ctx, helper.Pod))
	}
	err := a.pods.Remove(ctx, helper.Pod)
	if err == nil {
		a.withdrawMark(ctx, helper)
		// While the cache shows the pod, it counts as the record of a directory.
		err = task.AwaitForgotten(ctx, a.Store, helper.Operation())
	}
	a.Result.Started = err != nil
	return errors.Join(cause, err)
}

// checkWaiting finds out why a helper is slow to start. Being slow, as when it pulls an image, is no failure.
func (a *Attempt) checkWaiting(ctx context.Context, helper *Helper, now *stage) error {
	// A teardown script whose check has passed would run unchecked if its node came back, so it stays with that node.
	checked := now.step.Name == string(task.Teardown) && helper.Progress().Result.Started
	if err := a.nodes.CheckReady(helper.Spec.NodeName); err != nil && helper.Volume.Shared && !checked {
		// Another node can do it, and this one could not even stop the pod.
		return errors.Join(err, a.pods.Remove(ctx, helper.Pod))
	}
	if Stranded(helper.Pod, now.age()) {
		// A step may have run without its node reporting it, so the pod stays as the record.
		cause := CannotStart(helper.Pod, helper.Metadata, errors.New("its pod's sandbox died, as when the node restarts; another pod takes its place"))
		return errors.Join(cause, a.pods.Stop(ctx, helper.Pod))
	}
	first := 15 * time.Second
	if helper.Volume.RequireBase {
		first = 3 * time.Second
	}
	if !now.elapsed(first, first*time.Duration(max(1, now.looks))) {
		return nil
	}
	if cause := a.obstacle(ctx, helper); cause != "" {
		return a.giveUp(ctx, helper, CannotStart(helper.Pod, helper.Metadata, errors.New(cause)))
	}
	if now.age() >= 15*time.Second {
		a.notify(a.events.Warn, events.HelperSlow, "helper pod %s/%s has not started %s on %s after %s: the node is busy, is pulling the image or has "+
			"stopped answering; still waiting", helper.Namespace, helper.Name, now.step.Name, helper.Spec.NodeName, now.age())
	}
	return nil
}

// obstacle returns a cause of not starting that the pod's status does not show, or "".
func (a *Attempt) obstacle(ctx context.Context, helper *Helper) string {
	base := helper.Volume.Root()
	complaint, err := a.pods.Complaint(ctx, helper.Pod)
	missing := strings.Contains(complaint, "hostPath type check failed: "+base+" ")
	if apierrors.IsForbidden(err) && helper.Volume.RequireBase {
		// Without permission to read the kubelet's events, look at the node.
		look := task.Observe("check", wire.Survey, helper.Spec.NodeName, []wire.Base{{Path: base}}, 0)
		look.Subject = helper.Subject
		seen, err := a.runner.Run(ctx, look, nil)
		missing = err == nil && len(seen.Report.Bases) == 1 && seen.Report.Bases[0].Missing
	}
	if missing {
		return task.MissingBase(base).Error()
	}
	return complaint
}

// checkRunning holds a script to its timeout, and tells of a copy's progress.
func (a *Attempt) checkRunning(ctx context.Context, helper *Helper, now *stage) error {
	// A log that cannot be read leaves a message without its last lines, which is no reason to fail.
	tail := func() string {
		output, _ := a.tail(ctx, helper, now.step)
		return output
	}
	if now.step.Name == string(wire.Copy) {
		if now.elapsed(3*time.Second, 30*time.Second) {
			a.notify(a.events.Tell, events.Copying, "copying volume %s on %s: %s", helper.Volume.Making.Source.PV, helper.Spec.NodeName,
				cmp.Or(wire.LastLines(wire.LastWith(tail(), wire.ProgressPrefix)), "under way"))
		}
		return nil
	}
	timeout := a.config().Config.Timeout()
	if a.task.ReadsOnly() || now.step.Name == string(wire.Receive) || now.step.Name == string(wire.Import) || !now.elapsed(timeout, 10*time.Minute) {
		return nil
	}
	late := fmt.Sprintf("%s is still running on %s for %s after %s (cmdTimeoutSeconds is %.0f)",
		now.step.Name, helper.Spec.NodeName, helper.Volume.Path, now.age(), timeout.Seconds())
	output := cmp.Or(wire.LastLines(tail()), "no output")
	if now.step.Name == string(task.Setup) {
		return errors.Join(fmt.Errorf("%s, and is stopped: %s", late, output), a.stop(ctx, helper))
	}
	a.notify(a.events.Warn, events.HelperSlow, "%s, and is left to finish: %s", late, output)
	return nil
}

// unwanted says why nobody waits for the task any more.
func (a *Attempt) unwanted() error {
	if limit := a.task.Limit; limit > 0 && time.Since(a.begun) >= limit {
		return fmt.Errorf("the %s pod has not finished after %s: the node is busy, is pulling the image or has a disk that hangs", a.task.Action, limit)
	}
	if a.guard.Wanted == nil {
		return nil
	}
	return a.guard.Wanted()
}

func (a *Attempt) notify(raise func(object runtime.Object, reason, message string), reason, format string, args ...any) {
	if a.task.About != nil {
		raise(a.task.About, reason, fmt.Sprintf(format, args...))
	}
}
