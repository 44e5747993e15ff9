//go:build linux

package simulation

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	helperpods "local-path-provisioner/internal/helperpod/pods"
)

// helper is a helper pod as its kubelet has it.
type helper struct {
	*machine
	// pod is as the kubelet last saw it, and status is what it will report.
	pod    *corev1.Pod
	status corev1.PodStatus
	// due is when next is called, unless that is nil.
	due  time.Time
	next func()
	// process is that of the container that runs.
	process *process
	// watchdog runs beside the last container, if the pod has one.
	watchdog *process
}

const (
	exitKilled  = 137
	exitUnknown = 255
)

func (m *machine) syncHelpers(stored []*corev1.Pod) {
	m.helpers = slices.DeleteFunc(m.helpers, func(h *helper) bool {
		deleted := !slices.ContainsFunc(stored, func(pod *corev1.Pod) bool { return pod.UID == h.pod.UID })
		if deleted {
			h.kill(exitKilled)
		}
		return deleted
	})
	for _, pod := range stored {
		if pod.Namespace == system {
			m.helperOf(pod).sync(pod)
		}
	}
}

func (m *machine) helperOf(pod *corev1.Pod) *helper {
	if i := slices.IndexFunc(m.helpers, func(h *helper) bool { return h.pod.UID == pod.UID }); i >= 0 {
		return m.helpers[i]
	}
	h := &helper{machine: m, pod: pod, status: *pod.Status.DeepCopy()}
	m.helpers = append(m.helpers, h)
	if len(h.states()) == 0 && !ended(h.status.Phase) {
		h.soon(h.mountVolumes)
	} else {
		// A restore of etcd has brought back a pod whose containers the node no longer has.
		h.kill(exitKilled)
	}
	return h
}

func (h *helper) sync(pod *corev1.Pod) {
	if h.process != nil && pod != h.pod {
		h.process.project(pod)
	}
	h.pod = pod
	if pod.DeletionTimestamp != nil {
		h.kill(exitKilled)
		h.api.removeNow(pod)
		return
	}
	if valueOf(pod.Spec.ActiveDeadlineSeconds) == helperpods.StopDeadline && !ended(h.status.Phase) {
		h.kill(exitKilled)
		h.status.Reason = "DeadlineExceeded"
	}
	if !reflect.DeepEqual(pod.Status, h.status) {
		edit(h.api, byKubernetes, pod, func(pod *corev1.Pod) { pod.Status = *h.status.DeepCopy() })
	}
}

// soon has the pod's next stage come after a pause, in which a fault can land.
func (h *helper) soon(next func()) {
	h.due, h.next = time.Now().Add(h.between(20*time.Millisecond, 300*time.Millisecond)), next
	h.wakeAt(h.due)
}

// advance goes on while the node has power, whether or not it reaches the API server.
func (h *helper) advance() {
	if h.process != nil && h.process.finished() {
		exit := h.process.exit
		h.reap()
		h.soon(func() { h.exited(exit) })
	}
	if next := h.next; next != nil && !time.Now().Before(h.due) {
		h.next = nil
		next()
	}
	if h.next != nil {
		h.wakeAt(h.due)
	}
}

func (h *helper) mountVolumes() {
	for _, v := range h.pod.Spec.Volumes {
		if v.HostPath == nil || h.mountHostPath(v.HostPath) {
			continue
		}
		h.api.add(byKubernetes, &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: string(h.pod.UID)}, InvolvedObject: corev1.ObjectReference{UID: h.pod.UID},
			Type: corev1.EventTypeWarning, Reason: "FailedMount", Message: "hostPath type check failed: " + v.HostPath.Path + " is not a directory",
		})
		h.due, h.next = time.Now().Add(4*time.Second), h.mountVolumes
		return
	}
	h.podIPs++
	h.status.PodIP = fmt.Sprintf("192.0.%d.%d", 2+h.podIPs/256, h.podIPs%256)
	h.startContainer()
}

// containers returns those that run one after the other.
func (h *helper) containers() []corev1.Container {
	return slices.Concat(h.pod.Spec.InitContainers, h.pod.Spec.Containers[:1])
}

// states returns those of the containers that have been started.
func (h *helper) states() (states []*corev1.ContainerState) {
	for _, statuses := range [][]corev1.ContainerStatus{h.status.InitContainerStatuses, h.status.ContainerStatuses} {
		for i := range statuses {
			states = append(states, &statuses[i].State)
		}
	}
	return states
}

func (h *helper) startContainer() {
	i := len(h.states())
	container := h.containers()[i]
	status := corev1.ContainerStatus{Name: container.Name, ContainerID: "simulated", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
	if i < len(h.pod.Spec.InitContainers) {
		h.status.InitContainerStatuses = append(h.status.InitContainerStatuses, status)
	} else {
		h.status.Phase, h.status.ContainerStatuses = corev1.PodRunning, append(h.status.ContainerStatuses, status)
	}
	h.soon(func() {
		if beside := h.pod.Spec.Containers[1:]; len(beside) > 0 && i == len(h.pod.Spec.InitContainers) {
			h.watchdog = h.run(beside[0])
		}
		h.process = h.run(container)
	})
}

func (h *helper) reap() {
	p := h.process
	h.process = nil
	p.wait()
	if h.watchdog != nil {
		// A real one stays until its pod is deleted, which would only cost time here.
		h.watchdog.cancel()
		h.background.Go(h.watchdog.wait)
		h.watchdog = nil
	}
	p.checkThawed()
	h.detail("%s of %s on %s ends with %d %s", p.verb, h.pod.Name, h.name, p.exit.ExitCode, p.exit.Message)
	if p.writes {
		h.scan()
	}
}

func (h *helper) exited(exit corev1.ContainerStateTerminated) {
	states := h.states()
	*states[len(states)-1] = corev1.ContainerState{Terminated: &exit}
	switch {
	case exit.ExitCode != 0:
		h.status.Phase = corev1.PodFailed
	case len(states) == len(h.containers()):
		h.status.Phase = corev1.PodSucceeded
	default:
		h.startContainer()
	}
}

// signal begins a kill, so that several can come at the same instant.
func (h *helper) signal() {
	if h.process != nil {
		h.process.kill()
	}
}

func (h *helper) kill(code int32) {
	if ended(h.status.Phase) {
		return
	}
	if h.process != nil {
		h.signal()
		h.reap()
	}
	h.next, h.status.Phase = nil, corev1.PodFailed
	for _, state := range h.states() {
		if state.Running != nil {
			*state = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}
		}
	}
}

// powerOff leaves a pod that has no container yet to start after the boot.
func (h *helper) powerOff() {
	if len(h.states()) > 0 {
		h.kill(exitUnknown)
	}
}
