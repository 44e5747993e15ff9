package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/events"
	"local-path-provisioner/internal/helperapi"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/task"
)

// stage is a stretch of a helper's life: waiting for one step, or running it. It is timed by our clock, not the node's.
type stage struct {
	state podspec.State
	step  podspec.Step
	since time.Time
	// looks counts how often the stage has been looked into.
	looks int
}

// due reports, once each, when first has passed and then every further period.
func (s *stage) due(first, period time.Duration) bool {
	if time.Since(s.since) < first+time.Duration(s.looks)*period {
		return false
	}
	s.looks++
	return true
}

func (s *stage) age() time.Duration { return time.Since(s.since).Round(time.Second) }

// await follows the helper to its end.
func (r *helperRun) await(ctx context.Context, helper cluster.Helper) error {
	var now stage
	for {
		pod, ok := r.helpers.Current(helper.Pod)
		if !ok {
			return cmp.Or(r.unwanted(), errDeleted(helper.Pod))
		}
		helper.Pod = pod
		verdict := helper.Verdict()
		r.result.Prepared = r.result.Prepared || verdict.Result.Prepared
		if now.since.IsZero() || now.state != verdict.State || now.step != verdict.Step {
			now = stage{state: verdict.State, step: verdict.Step, since: time.Now()}
		}

		var err error
		switch verdict.State {
		case podspec.Succeeded:
			return r.collect(ctx, helper, verdict)
		case podspec.Failed:
			return verdict.Err
		case podspec.Stalled:
			return r.giveUp(ctx, helper, verdict.Err)
		case podspec.Waiting:
			err = r.checkWaiting(ctx, helper, &now)
		case podspec.Running:
			err = r.checkRunning(ctx, helper, &now)
		case podspec.Stopping:
		}
		if err == nil && !verdict.RunsScript() {
			err = r.unwanted()
		}
		if err = cmp.Or(err, r.ready(pod.Spec.NodeName)); err != nil {
			return err
		}
		if err := r.sleep(ctx, r.changed); err != nil {
			return err
		}
	}
}

func (r *helperRun) collect(ctx context.Context, helper cluster.Helper, verdict podspec.Verdict) (err error) {
	r.result = verdict.Result
	switch {
	case r.task.Observes() && len(r.result.Report.Bases) == 0:
		r.result.Report, err = r.pods.Report(ctx, helper.Pod, verdict.Step)
	case r.task.Action == task.Rollback:
		// The rollback is done whether or not its log can be had.
		output, _ := r.pods.Tail(ctx, helper.Pod, verdict.Step)
		r.result.Kept = podspec.LastLines(helperapi.LastWith(output, nodework.KeptPrefix))
	}
	return err
}

// giveUp frees the slot of a helper that cannot start. One that has touched the disk stays as the record of that.
func (r *helperRun) giveUp(ctx context.Context, helper cluster.Helper, cause error) error {
	if r.task.Touched || helper.Verdict().Result.Started {
		return errors.Join(cause, r.pods.Stop(ctx, helper.Pod))
	}
	err := r.pods.Remove(ctx, helper.Pod)
	r.result.Started = err != nil
	return errors.Join(cause, err)
}

// checkWaiting finds out why a helper is slow to start. Being slow, as when it pulls an image, is no failure.
func (r *helperRun) checkWaiting(ctx context.Context, helper cluster.Helper, now *stage) error {
	// A teardown script whose check has passed would run unchecked if its node came back, so it stays with that node.
	checked := now.step.Name == string(task.Teardown) && helper.Verdict().Result.Started
	if err := r.ready(helper.Pod.Spec.NodeName); err != nil && helper.Volume.Shared && !checked {
		// Another node can do it, and this one could not even stop the pod.
		return errors.Join(err, r.pods.Remove(ctx, helper.Pod))
	}
	if podspec.Stranded(helper.Pod) && now.age() >= 5*time.Second {
		// A step may have run without its node noting it, so the pod stays as the record.
		cause := podspec.CannotStart(helper.Pod, helper.Note, "its pod's sandbox died, as when the node restarts; another pod takes its place")
		return errors.Join(cause, r.pods.Stop(ctx, helper.Pod))
	}
	first := 15 * time.Second
	if helper.Volume.RequireBase {
		first = 3 * time.Second
	}
	if !now.due(first, first*time.Duration(max(1, now.looks))) {
		return nil
	}
	if cause := r.obstacle(ctx, helper); cause != "" {
		return r.giveUp(ctx, helper, podspec.CannotStart(helper.Pod, helper.Note, cause))
	}
	if now.age() >= 15*time.Second {
		r.notify(true, events.HelperSlow, "helper pod %s/%s has not started %s on %s after %s: the node is busy, is pulling the image or has "+
			"stopped answering; still waiting", helper.Pod.Namespace, helper.Pod.Name, now.step.Name, helper.Pod.Spec.NodeName, now.age())
	}
	return nil
}

// obstacle returns a cause of not starting that the pod's status does not show, or "".
func (r *helperRun) obstacle(ctx context.Context, helper cluster.Helper) string {
	base := helper.Volume.Root()
	complaint, err := r.pods.Complaint(ctx, helper.Pod)
	missing := strings.Contains(complaint, "hostPath type check failed: "+base+" ")
	if apierrors.IsForbidden(err) && helper.Volume.RequireBase {
		// Without the right to read the kubelet's events, look at the node.
		look := task.Observe("check", nodework.Survey, helper.Pod.Spec.NodeName, []nodework.Base{{Path: base}}, 0)
		look.Subject = helper.Subject
		seen, err := r.Run(ctx, look)
		missing = err == nil && len(seen.Report.Bases) == 1 && seen.Report.Bases[0].Missing
	}
	if missing {
		return task.MissingBase(base).Error()
	}
	return complaint
}

// checkRunning holds a script to its timeout, and tells of a copy's progress.
func (r *helperRun) checkRunning(ctx context.Context, helper cluster.Helper, now *stage) error {
	// A log that cannot be read leaves a message without its last lines, which is no reason to fail.
	tail := func() string {
		output, _ := r.pods.Tail(ctx, helper.Pod, now.step)
		return output
	}
	if now.step.Name == string(nodework.Copy) {
		if now.due(3*time.Second, 30*time.Second) {
			r.notify(false, events.Copying, "copying volume %s on %s: %s", helper.Volume.Making.Source.PV, helper.Pod.Spec.NodeName,
				cmp.Or(podspec.LastLines(helperapi.LastWith(tail(), nodework.ProgressPrefix)), "under way"))
		}
		return nil
	}
	timeout := r.config().Config.Timeout()
	if r.task.Observes() || !now.due(timeout, 10*time.Minute) {
		return nil
	}
	late := fmt.Sprintf("%s is still running on %s for %s after %s (cmdTimeoutSeconds is %.0f)",
		now.step.Name, helper.Pod.Spec.NodeName, helper.Volume.Path, now.age(), timeout.Seconds())
	output := cmp.Or(podspec.LastLines(tail()), "no output")
	if now.step.Name == string(task.Setup) {
		return errors.Join(fmt.Errorf("%s, and is stopped: %s", late, output), r.pods.Stop(ctx, helper.Pod))
	}
	r.notify(true, events.HelperSlow, "%s, and is left to finish: %s", late, output)
	return nil
}

func (r *helperRun) unwanted() error {
	if r.task.Wanted == nil {
		return nil
	}
	return r.task.Wanted()
}

func (r *helperRun) notify(warning bool, reason, format string, args ...any) {
	if r.task.Notify != nil {
		r.task.Notify(task.Notice{Warning: warning, Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
}
