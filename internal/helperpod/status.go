package helperpod

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// StopDeadline is the activeDeadlineSeconds that stops a helper and keeps it as the record of its task.
const StopDeadline = 1

// Status is what a helper's status means for its task.
type Status struct {
	State task.State
	// Step is the one that runs, waits or failed.
	Step Step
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

// StatusOf goes by the exits of the steps' containers. The pod's phase comes a second later, and never with a sidecar.
func StatusOf(pod *corev1.Pod, metadata Metadata) Status {
	s := stepsStatus(pod, metadata)
	switch {
	case pod.DeletionTimestamp != nil || stopped(pod) && !Terminal(pod):
		s.State = task.Stopping
	case stopped(pod):
		s.State, s.Err = task.Failed, fmt.Errorf("helper pod %s was stopped", pod.Name)
	case Terminal(pod) && !s.State.Ended():
		s.State, s.Err = task.Failed, fmt.Errorf("helper pod %s ended before %s finished%s: %s",
			pod.Name, s.Step.Name, place(pod, metadata), podFailure(pod))
	}
	return s
}

func stopped(pod *corev1.Pod) bool {
	return pod.Spec.ActiveDeadlineSeconds != nil && *pod.Spec.ActiveDeadlineSeconds == StopDeadline
}

// Terminal reports whether the pod no longer counts against a node: its kubelet is done with it, or it was stopped before it had one.
func Terminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || stopped(pod) && pod.Spec.NodeName == ""
}

func stepsStatus(pod *corev1.Pod, metadata Metadata) Status {
	s := Status{Result: task.Result{Recorded: metadata.Records}}
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, s.Step = range metadata.Steps {
		var state corev1.ContainerState
		if i := slices.IndexFunc(statuses, func(c corev1.ContainerStatus) bool { return c.Name == s.Step.Container }); i >= 0 {
			state = statuses[i].State
		}
		if state.Running == nil && state.Terminated == nil {
			if cause := obstacle(pod, statuses); cause != nil {
				s.State, s.Err = task.Stalled, CannotStart(pod, metadata, cause)
			}
			return s
		}
		s.Result.Started = true
		if state.Running != nil {
			s.State = task.Running
			return s
		}
		if state.Terminated.ExitCode != 0 {
			s.State, s.Err = task.Failed, stepFailure(pod, metadata, s.Step, state.Terminated)
			return s
		}
		addResult(&s.Result, s.Step, wire.ReadResult(s.Step.Name, wire.Exit{Message: state.Terminated.Message}))
	}
	s.State, s.Completed = task.Succeeded, true
	return s
}

// addResult adds the result of a step that has succeeded to that of its task.
func addResult(sum *task.Result, step Step, result wire.Result) {
	sum.NothingFound = sum.NothingFound || result.NothingFound
	sum.StaysInPlace = sum.StaysInPlace || result.StaysInPlace
	sum.FreeBytes = cmp.Or(result.FreeBytes, sum.FreeBytes)
	if result.Report != nil {
		sum.Report = *result.Report
	}
	switch wire.Verb(step.Name) {
	case wire.Copy, wire.Receive, wire.Import:
		sum.Sent, sum.Consistency, sum.Skipped, sum.Dropped = result.Sent, result.Consistency, result.Skipped, result.Dropped
	case wire.Prepare:
		sum.Prepared = true
	case wire.Limit, wire.Relimit:
		sum.LimitID = result.LimitID
	case wire.Rollback:
		sum.Kept = result.Kept
	default:
	}
}

// ErrPrivateRoot says that a pod cannot follow its node's mounts, as on a system that systemd did not start.
var ErrPrivateRoot = errors.New("the node's root is not a shared mount")

// QuotingKubelet returns err, which quotes the kubelet's text, with the cause that this text gives. A kubelet has no typed errors.
func QuotingKubelet(err error, text string) error {
	if wire.SaysUnwritable(text) {
		return task.Unwritable(err)
	}
	return err
}

// obstacle returns what, by the pod's status, keeps it from starting.
func obstacle(pod *corev1.Pod, statuses []corev1.ContainerStatus) error {
	for _, status := range statuses {
		waiting := status.State.Waiting
		if waiting == nil {
			continue
		}
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable":
			return fmt.Errorf("%w %s (%s): %s", task.ErrCannotPull, status.Image, waiting.Reason, wire.LastLines(waiting.Message))
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			if strings.Contains(waiting.Message, "not a shared or slave mount") {
				return fmt.Errorf("%w: %s", ErrPrivateRoot, wire.LastLines(waiting.Message))
			}
			return fmt.Errorf("%s: %s", waiting.Reason, wire.LastLines(waiting.Message))
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return errors.New("it cannot be scheduled: " + condition.Message)
		}
	}
	return nil
}

// Stranded reports whether a pod that has waited so long for its next step has lost its sandbox, as in a reboot, after a container was made in it.
// The kubelet gives no new one to a pod that never restarts, and if no container failed it leaves the pod Pending for ever.
func Stranded(pod *corev1.Pod, waited time.Duration) bool {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	if !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.ContainerID != "" }) {
		return false
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReadyToStartContainers {
			return condition.Status == corev1.ConditionFalse && waited >= 5*time.Second
		}
	}
	// Before Kubernetes 1.29 a kubelet does not tell of the sandbox, so there is only the silence to go by.
	return waited >= time.Minute && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil })
}

// CannotStart words the cause of a helper's not starting.
func CannotStart(pod *corev1.Pod, metadata Metadata, cause error) error {
	return fmt.Errorf("the %s helper cannot start%s: %w", metadata.Action, place(pod, metadata), cause)
}

func stepFailure(pod *corev1.Pod, metadata Metadata, step Step, exit *corev1.ContainerStateTerminated) error {
	result := wire.ReadResult(step.Name, wire.Exit{Code: exit.ExitCode, Message: exit.Message})
	if result.Refusal != nil {
		refusal := wire.RefusalError{Kind: result.Refusal.Kind, Message: wire.LastLines(result.Refusal.Message)}
		return fmt.Errorf("%s was refused%s: %w", step.Name, place(pod, metadata), refusal)
	}
	how := fmt.Sprintf("exit %d", exit.ExitCode)
	if exit.Reason != "" && exit.Reason != "Error" {
		how += ", " + exit.Reason
	}
	if pod.Status.Reason != "" {
		how += ", " + podFailure(pod)
	}
	err := fmt.Errorf("%s failed%s (%s): %s", step.Name, place(pod, metadata), how, cmp.Or(wire.LastLines(result.Failure.Message), "no output"))
	if exit.Reason == "StartError" && strings.Contains(exit.Message, `"`+task.Binary+`": executable file not found`) {
		return fmt.Errorf("%w; %w", err, task.ErrNoBinary)
	}
	switch result.Failure.Cause {
	case wire.CauseOtherVolume:
		return fmt.Errorf("%w; %w", err, task.ErrOtherVolume)
	case wire.CauseUnwritable:
		return task.Unwritable(err)
	}
	return QuotingKubelet(err, how)
}

// podFailure says why the kubelet ended a pod, or which container that is not a step of ours made it fail.
func podFailure(pod *corev1.Pod) string {
	for _, status := range pod.Status.InitContainerStatuses {
		if exit := status.State.Terminated; pod.Status.Reason == "" && exit != nil && exit.ExitCode != 0 {
			return fmt.Sprintf("init container %s exited with %d: %s", status.Name, exit.ExitCode, wire.LastLines(exit.Message))
		}
	}
	return cmp.Or(pod.Status.Reason, string(pod.Status.Phase)) + ": " + wire.LastLines(pod.Status.Message)
}

func place(pod *corev1.Pod, metadata Metadata) string {
	var text string
	if pod.Spec.NodeName != "" {
		text = " on " + pod.Spec.NodeName
	}
	if metadata.Volume.Path != "" {
		text += " for " + metadata.Volume.Path
	}
	return text
}
