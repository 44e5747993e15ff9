package podspec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/task"
)

// State is how a helper stands.
type State int

const (
	// Waiting for its next step to start.
	Waiting State = iota
	// Stalled is waiting for a known cause that will not pass by itself.
	Stalled
	// Running a step.
	Running
	// Stopping at our or someone's request. Whatever its steps now return does not count.
	Stopping
	// Succeeded in every step.
	Succeeded
	// Failed in a step, or before one.
	Failed
)

// Ended reports whether no step runs or ever will.
func (s State) Ended() bool { return s == Succeeded || s == Failed }

// StopDeadline is the activeDeadlineSeconds that stops a helper and keeps it as the record of its task.
const StopDeadline = 1

// Verdict is what a helper's status means for its task.
type Verdict struct {
	State State
	// Step is the one that runs, waits or failed.
	Step Step
	// Err is the cause of Stalled and Failed.
	Err    error
	Result task.Result
	// Completed says that every step exited with 0, whatever became of the pod.
	Completed bool
}

// RunsScript reports whether a script is running now.
func (v Verdict) RunsScript() bool {
	return v.State == Running && (v.Step.Name == string(task.Setup) || v.Step.Name == string(task.Teardown))
}

// Judge goes by the exits of the steps' containers. The pod's phase comes a second later, and never with a sidecar.
func Judge(pod *corev1.Pod, note Note) Verdict {
	v := judgeSteps(pod, note)
	switch {
	case pod.DeletionTimestamp != nil || stopped(pod) && !Terminal(pod):
		v.State = Stopping
	case stopped(pod):
		v.State, v.Err = Failed, fmt.Errorf("helper pod %s was stopped", pod.Name)
	case Terminal(pod) && !v.State.Ended():
		v.State, v.Err = Failed, fmt.Errorf("helper pod %s ended before %s finished%s: %s",
			pod.Name, v.Step.Name, place(pod, note), podFailure(pod))
	}
	return v
}

func stopped(pod *corev1.Pod) bool {
	return pod.Spec.ActiveDeadlineSeconds != nil && *pod.Spec.ActiveDeadlineSeconds == StopDeadline
}

// Terminal reports whether the pod takes no slot on a node any more: its kubelet is done with it, or it was stopped before it had one.
func Terminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || stopped(pod) && pod.Spec.NodeName == ""
}

func judgeSteps(pod *corev1.Pod, note Note) Verdict {
	v := Verdict{Result: task.Result{Recorded: note.Records}}
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, v.Step = range note.Steps {
		var state corev1.ContainerState
		if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == v.Step.Container }); i >= 0 {
			state = statuses[i].State
		}
		if state.Running == nil && state.Terminated == nil {
			if cause := obstacle(pod, statuses); cause != "" {
				v.State, v.Err = Stalled, CannotStart(pod, note, cause)
			}
			return v
		}
		v.Result.Started = true
		if state.Running != nil {
			v.State = Running
			return v
		}
		if state.Terminated.ExitCode != 0 {
			v.State, v.Err = Failed, stepFailure(pod, note, v.Step, state.Terminated)
			return v
		}
		v.Result.NothingFound = v.Result.NothingFound || state.Terminated.Message == nodework.NothingFound
		switch nodework.Verb(v.Step.Name) { //nolint:exhaustive // Only these leave something to note.
		case nodework.Survey:
			// Where the message is no report, the log has it.
			_ = json.Unmarshal([]byte(strings.TrimPrefix(state.Terminated.Message, nodework.ReportPrefix)), &v.Result.Report)
		case nodework.Prepare:
			v.Result.Prepared = true
		case nodework.Limit:
			v.Result.LimitID = strings.TrimSpace(state.Terminated.Message)
		}
	}
	v.State, v.Completed = Succeeded, true
	return v
}

// obstacle returns what, by the pod's status, keeps it from starting.
func obstacle(pod *corev1.Pod, statuses []corev1.ContainerStatus) string {
	for _, status := range statuses {
		waiting := status.State.Waiting
		if waiting == nil {
			continue
		}
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable":
			return fmt.Sprintf("cannot pull image %s (%s): %s", status.Image, waiting.Reason, LastLines(waiting.Message))
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			return waiting.Reason + ": " + LastLines(waiting.Message)
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return "it cannot be scheduled: " + condition.Message
		}
	}
	return ""
}

// Stranded reports whether the pod lost its sandbox, as in a reboot, after a container was made in it.
// The kubelet gives no new one to a pod that never restarts, and if no container failed it leaves the pod Pending for ever.
func Stranded(pod *corev1.Pod) bool {
	noSandbox := func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionFalse
	}
	made := func(s corev1.ContainerStatus) bool { return s.ContainerID != "" }
	return slices.ContainsFunc(pod.Status.Conditions, noSandbox) &&
		slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), made)
}

// CannotStart words the cause of a helper's not starting.
func CannotStart(pod *corev1.Pod, note Note, cause string) error {
	return fmt.Errorf("the %s helper cannot start%s: %s", note.Action, place(pod, note), cause)
}

// otherVolume matches a node's refusal, and not an error about a workload's file that has those words in its name.
var otherVolume = regexp.MustCompile(`(?m)^"/(\\.|[^"\\])*" ` + nodework.OtherVolume)

func stepFailure(pod *corev1.Pod, note Note, step Step, exit *corev1.ContainerStateTerminated) error {
	how := fmt.Sprintf("exit %d", exit.ExitCode)
	if exit.Reason != "" && exit.Reason != "Error" {
		how += ", " + exit.Reason
	}
	if pod.Status.Reason != "" {
		how += ", " + podFailure(pod)
	}
	err := fmt.Errorf("%s failed%s (%s): %s", step.Name, place(pod, note), how, cmp.Or(LastLines(exit.Message), "no output"))
	if exit.Reason == "StartError" && strings.Contains(exit.Message, `"`+Binary+`": executable file not found`) {
		return fmt.Errorf("%w; %w", err, task.ErrNoBinary)
	}
	if otherVolume.MatchString(exit.Message) {
		return fmt.Errorf("%w; %w", err, task.ErrOtherVolume)
	}
	return err
}

// podFailure says why the kubelet ended a pod, or which container that is not a step of ours made it fail.
func podFailure(pod *corev1.Pod) string {
	for _, status := range pod.Status.InitContainerStatuses {
		if exit := status.State.Terminated; pod.Status.Reason == "" && exit != nil && exit.ExitCode != 0 {
			return fmt.Sprintf("init container %s exited with %d: %s", status.Name, exit.ExitCode, LastLines(exit.Message))
		}
	}
	return cmp.Or(pod.Status.Reason, string(pod.Status.Phase)) + ": " + LastLines(pod.Status.Message)
}

func place(pod *corev1.Pod, note Note) string {
	var text string
	if pod.Spec.NodeName != "" {
		text = " on " + pod.Spec.NodeName
	}
	if note.Volume.Path != "" {
		text += " for " + note.Volume.Path
	}
	return text
}

// LastLines returns the end of a program's output as one line that is safe to show in a terminal.
func LastLines(output string) string {
	const maxLines, maxRunes = 5, 700
	lines := strings.FieldsFunc(output, func(r rune) bool { return r == '\n' || r == '\r' })
	text := []rune(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.Join(lines[max(0, len(lines)-maxLines):], " | ")))
	if len(text) > maxRunes {
		return "…" + string(text[len(text)-maxRunes:])
	}
	return strings.TrimSpace(string(text))
}
