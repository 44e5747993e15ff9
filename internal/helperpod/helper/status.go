package helper

import (
	"cmp"
	"fmt"
	"strings"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
)

// Status is what a helper's status means for its task.
type Status struct {
	State task.State
	// Step is the one that runs, waits or failed.
	Step podspec.Step
	// Err is the cause of the states Stalled and Failed.
	Err    error
	Result task.Result
	// Completed says that every step exited with 0, whatever became of the pod.
	Completed bool
}

// RunsScript reports whether a script is running now.
func (s Status) RunsScript() bool {
	return s.State == task.Running && (s.Step.Name == string(task.Setup) || s.Step.Name == string(task.Teardown))
}

// Runs reports whether that built-in step is running now.
func (s Status) Runs(verb wire.Verb) bool {
	return s.State == task.Running && s.Step.Name == string(verb)
}

// Facts are what a kubelet or a resident helper says of a helper.
type Facts struct {
	// Exits are those of the first steps. Running says that the step after them has begun.
	Exits   []Exit
	Running bool
	// Obstacle, if set, keeps the step after Exits from beginning.
	Obstacle error

	Phase Phase
	// WhyEnded explains a helper that has Ended before its steps did.
	WhyEnded string
}

// Phase is how a helper stands, whatever its steps have done.
type Phase int

const (
	// Alive may run a step.
	Alive Phase = iota
	// Stopping has been told to stop, or is being deleted.
	Stopping
	// Stopped has ended because it was told to.
	Stopped
	// Ended has ended by itself, or by its node's doing.
	Ended
)

// Exit is how a step ended.
type Exit struct {
	wire.Exit
	// Details are what the kubelet adds to the code of a failure.
	Details []string
	// NoBinary says that the step's image lacks our program.
	NoBinary bool
}

// StatusOf goes by the exits of the steps. A pod's phase comes a second later, and never with a sidecar.
func StatusOf(info Info, facts Facts) Status {
	s := stepsStatus(info, facts)
	switch {
	case facts.Phase == Stopping:
		s.State = task.Stopping
	case facts.Phase == Stopped:
		s.State, s.Err = task.Failed, fmt.Errorf("helper pod %s was stopped", info.Name)
	case facts.Phase == Ended && !s.State.Ended():
		err := fmt.Errorf("helper pod %s ended before %s finished%s: %s", info.Name, s.Step.Name, info.place(), facts.WhyEnded)
		s.State, s.Err = task.Failed, QuotingKubelet(err, facts.WhyEnded)
	}
	return s
}

func stepsStatus(info Info, facts Facts) Status {
	s := Status{State: task.Waiting, Result: task.Result{Recorded: info.Records}}
	for i, step := range info.Steps {
		s.Step = step
		if i == len(facts.Exits) {
			if facts.Running {
				s.State, s.Result.Started = task.Running, true
			} else if facts.Obstacle != nil {
				s.State, s.Err = task.Stalled, info.CannotStart(facts.Obstacle)
			}
			return s
		}
		s.Result.Started = true
		exit := facts.Exits[i]
		result := wire.ReadResult(step.Name, exit.Exit)
		if exit.Code != 0 {
			s.State, s.Err = task.Failed, stepFailure(info, step, exit, result)
			s.Result.Answered = exit.Code == 1
			return s
		}
		addResult(&s.Result, step, result)
	}
	s.State, s.Completed = task.Succeeded, true
	return s
}

// addResult adds the result of a step that has succeeded to that of its task.
func addResult(sum *task.Result, step podspec.Step, result wire.Result) {
	sum.NothingFound = sum.NothingFound || result.NothingFound
	sum.StaysInPlace = sum.StaysInPlace || result.StaysInPlace
	sum.FreeBytes = cmp.Or(result.FreeBytes, sum.FreeBytes)
	if result.Report != nil {
		sum.Report = *result.Report
	}
	switch wire.Verb(step.Name) {
	case wire.Copy, wire.Receive, wire.Import:
		sum.Sent, sum.Moment, sum.Skipped, sum.Dropped = result.Sent, result.Moment, result.Skipped, result.Dropped
	case wire.TakeSnapshots:
		sum.TakenAt, sum.Moment, sum.Dropped = result.TakenAt, result.Moment, result.Dropped
	case wire.Prepare:
		sum.Prepared = true
	case wire.Limit, wire.Relimit:
		sum.LimitID = result.LimitID
	case wire.Rollback:
		sum.Kept = result.Kept
	default:
	}
}

func stepFailure(info Info, step podspec.Step, exit Exit, result wire.Result) error {
	if result.Refusal != nil {
		refusal := wire.RefusalError{Kind: result.Refusal.Kind, Message: wire.LastLines(result.Refusal.Message)}
		return fmt.Errorf("%s was refused%s: %w", step.Name, info.place(), refusal)
	}
	how := strings.Join(append([]string{fmt.Sprint("exit ", exit.Code)}, exit.Details...), ", ")
	err := fmt.Errorf("%s failed%s (%s): %s", step.Name, info.place(), how, cmp.Or(wire.LastLines(result.Failure.Message), "no output"))
	switch {
	case exit.NoBinary:
		return fmt.Errorf("%w; %w", err, task.ErrNoBinary)
	case result.Failure.Cause == wire.CauseOtherVolume:
		return fmt.Errorf("%w; %w", err, task.ErrOtherVolume)
	case result.Failure.Cause == wire.CauseUnwritable:
		return task.Unwritable(err)
	}
	return QuotingKubelet(err, how)
}

// QuotingKubelet returns err, which quotes the kubelet's text, with the cause that this text gives. A kubelet has no typed errors.
func QuotingKubelet(err error, text string) error {
	if wire.SaysUnwritable(text) {
		return task.Unwritable(err)
	}
	return err
}
