package helperpod

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube/events"
)

// stage is a stretch of a helper's life: waiting for one step, or running it. It is timed by our clock, not the node's.
type stage struct {
	state task.State
	step  podspec.Step
	since time.Time
	// checks counts how often the stage has been checked, or an event has told of it.
	checks int
}

// due reports whether the next check is: the first when first has passed, and then one every period.
func (s *stage) due(first, period time.Duration) bool {
	return time.Since(s.since) >= first+time.Duration(s.checks)*period
}

func (s *stage) age() time.Duration { return time.Since(s.since).Round(time.Second) }

// Await follows the helper to its end.
func (a *Attempt) Await(ctx context.Context, started helper.Helper) error {
	// From here on, the helper itself counts against the node's limit.
	a.releaseShare()
	a.Result.Started = true
	if pod, ok := started.(*pods.Helper); ok {
		a.owners.Adopt(ctx, pod)
	}
	var now stage
	for last := started; ; {
		current, ok := a.current(started)
		if !ok {
			return a.whyGone(last)
		}
		last = current
		status := current.Progress()
		a.Result.Prepared = a.Result.Prepared || status.Result.Prepared
		if now.since.IsZero() || now.state != status.State || now.step != status.Step {
			now = stage{state: status.State, step: status.Step, since: time.Now()}
		}
		if status.State == task.Succeeded {
			return a.collect(ctx, current, status)
		}
		if status.State == task.Failed {
			return status.Err
		}
		if err := a.check(ctx, current, status, &now); err != nil {
			return err
		}
		if err := sleep(ctx, a.changed); err != nil {
			return err
		}
	}
}

// check returns why a helper that has not ended is to be awaited no longer.
func (a *Attempt) check(ctx context.Context, h helper.Helper, status helper.Status, now *stage) error {
	var err error
	if status.State == task.Running {
		err = a.checkRunning(ctx, h, now)
	} else if pod, ok := h.(*pods.Helper); ok && status.State != task.Stopping {
		err = a.checkStartup(ctx, pod, status, now)
	}
	if err != nil {
		return err
	}
	if !status.RunsScript() {
		if err := a.unwanted(); err != nil {
			return err
		}
	}
	return a.nodes.CheckReady(h.Info().Node)
}

func (a *Attempt) whyGone(last helper.Helper) error {
	if err := a.unwanted(); err != nil {
		return err
	}
	return a.deleted(last)
}

func (a *Attempt) collect(ctx context.Context, h helper.Helper, status helper.Status) (err error) {
	a.Result = status.Result
	switch {
	case a.task.Observes() && len(a.Result.Report.Bases) == 0:
		a.Result.Report, err = readReport(ctx, h, status.Step)
	case a.task.Action == task.Rollback && a.Result.Kept == "":
		// A helper of an earlier release says it only in its log. The rollback is done whether or not that can be had.
		output, _ := h.Tail(ctx, status.Step)
		a.Result.Kept = wire.ReadLegacyKept(output)
	}
	return err
}

// readReport returns the report that a step has printed.
func readReport(ctx context.Context, h helper.Helper, step podspec.Step) (report wire.Report, err error) {
	output, err := h.Output(ctx, step)
	if err != nil {
		return report, err
	}
	if err := json.Unmarshal([]byte(wire.LastWith(output, wire.ReportPrefix)), &report); err != nil {
		return report, fmt.Errorf("helper pod %s printed no report: %w", h.Info().Name, err)
	}
	return report, nil
}

// checkRunning holds a script to its timeout, and tells of a copy's progress.
func (a *Attempt) checkRunning(ctx context.Context, h helper.Helper, now *stage) error {
	info := h.Info()
	// A log that cannot be read leaves a message without its last lines, which is no reason to fail.
	tail := func() string {
		output, _ := h.Tail(ctx, now.step)
		return output
	}
	if now.step.Name == string(wire.Copy) {
		if now.due(3*time.Second, 30*time.Second) {
			now.checks++
			a.notify(a.events.Tell, events.Copying, "copying volume %s on %s: %s", info.Volume.Making.Source.PV, info.Node,
				cmp.Or(wire.LastLines(wire.LastWith(tail(), wire.ProgressPrefix)), "under way"))
		}
		return nil
	}
	timeout := a.config().Config.Timeout()
	if a.task.ReadsOnly() || now.step.Name == string(wire.Receive) || now.step.Name == string(wire.Import) || !now.due(timeout, 10*time.Minute) {
		return nil
	}
	now.checks++
	late := fmt.Sprintf("%s is still running on %s for %s after %s (cmdTimeoutSeconds is %.0f)",
		now.step.Name, info.Node, info.Volume.Path, now.age(), timeout.Seconds())
	output := cmp.Or(wire.LastLines(tail()), "no output")
	if now.step.Name == string(task.Setup) {
		return errors.Join(fmt.Errorf("%s, and is stopped: %s", late, output), h.Stop(ctx))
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
