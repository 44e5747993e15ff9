package pods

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
	"local-path-provisioner/internal/helperpod/helper"
)

// StopDeadline is the activeDeadlineSeconds that stops a helper and keeps its pod.
const StopDeadline = 1

// Progress implements helper.Entry.
func (h *Helper) Progress() helper.Status {
	facts := helper.Facts{Phase: phaseOf(h.Pod)}
	if facts.Phase == helper.Ended {
		facts.WhyEnded = Failure(h.Pod)
	}
	for _, step := range h.Steps {
		state := StateOf(h.Pod, step.Container)
		if state.Running != nil {
			facts.Running = true
			break
		}
		if state.Terminated == nil {
			facts.Obstacle = Obstacle(h.Pod)
			break
		}
		facts.Exits = append(facts.Exits, exitOf(h.Pod, state.Terminated))
	}
	return helper.StatusOf(h.Info(), facts)
}

func phaseOf(pod *corev1.Pod) helper.Phase {
	switch {
	case pod.DeletionTimestamp != nil || stopped(pod) && !Terminal(pod):
		return helper.Stopping
	case stopped(pod):
		return helper.Stopped
	case Terminal(pod):
		return helper.Ended
	}
	return helper.Alive
}

func stopped(pod *corev1.Pod) bool {
	return pod.Spec.ActiveDeadlineSeconds != nil && *pod.Spec.ActiveDeadlineSeconds == StopDeadline
}

// Terminal reports whether the pod no longer counts against a node: its kubelet is done with it, or it was stopped before it had one.
func Terminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || stopped(pod) && pod.Spec.NodeName == ""
}

func statusesOf(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// StateOf returns the state of one of a pod's containers, which is empty until the kubelet tells of it.
func StateOf(pod *corev1.Pod, container string) corev1.ContainerState {
	for _, status := range statusesOf(pod) {
		if status.Name == container {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

func exitOf(pod *corev1.Pod, ended *corev1.ContainerStateTerminated) helper.Exit {
	exit := helper.Exit{
		Exit:     wire.Exit{Code: ended.ExitCode, Message: ended.Message},
		NoBinary: ended.Reason == "StartError" && strings.Contains(ended.Message, `"`+task.Binary+`": executable file not found`),
	}
	if ended.Reason != "" && ended.Reason != "Error" {
		exit.Details = append(exit.Details, ended.Reason)
	}
	if pod.Status.Reason != "" {
		exit.Details = append(exit.Details, Failure(pod))
	}
	return exit
}

// Evicted reports whether the API server has evicted the pod, as it does for a drain.
func Evicted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.DisruptionTarget && condition.Reason == "EvictionByEvictionAPI"
	})
}

// ErrPrivateRoot says that a pod cannot follow its node's mounts, as on a system that systemd did not start.
var ErrPrivateRoot = errors.New("the node's root is not a shared mount")

// Obstacle returns what, by the pod's status, keeps it from starting.
func Obstacle(pod *corev1.Pod) error {
	for _, status := range statusesOf(pod) {
		waiting := status.State.Waiting
		if waiting == nil {
			continue
		}
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable":
			err := fmt.Errorf("%w %s (%s): %s", task.ErrCannotPull, status.Image, waiting.Reason, wire.LastLines(waiting.Message))
			return helper.QuotingKubelet(err, waiting.Message)
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			if strings.Contains(waiting.Message, "not a shared or slave mount") {
				return fmt.Errorf("%w: %s", ErrPrivateRoot, wire.LastLines(waiting.Message))
			}
			return helper.QuotingKubelet(fmt.Errorf("%s: %s", waiting.Reason, wire.LastLines(waiting.Message)), waiting.Message)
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
	statuses := statusesOf(pod)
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

// Failure says why the kubelet ended a pod, or which container that is not a step of ours made it fail.
func Failure(pod *corev1.Pod) string {
	for _, status := range pod.Status.InitContainerStatuses {
		if exit := status.State.Terminated; pod.Status.Reason == "" && exit != nil && exit.ExitCode != 0 {
			return fmt.Sprintf("init container %s exited with %d: %s", status.Name, exit.ExitCode, wire.LastLines(exit.Message))
		}
	}
	return cmp.Or(pod.Status.Reason, string(pod.Status.Phase)) + ": " + wire.LastLines(pod.Status.Message)
}
