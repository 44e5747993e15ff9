package resident

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
)

func TestWhichEndsSpeakAgainstAnotherHelper(t *testing.T) {
	for name, c := range map[string]struct {
		exit *corev1.ContainerStateTerminated
		key  string
		want bool
	}{
		"it has crashed":              {&corev1.ContainerStateTerminated{ExitCode: 2, Reason: "Error"}, "key", true},
		"it was out of memory":        {&corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}, "key", true},
		"the kubelet has refused it":  {nil, "key", true},
		"its program cannot run":      {&corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Error"}, "", true},
		"the mounts have changed":     {&corev1.ContainerStateTerminated{Reason: "Completed"}, "key", false},
		"the node has lost its power": {&corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Unknown"}, "key", false},
		"the runtime has lost it":     {&corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown"}, "key", false},
	} {
		status := corev1.ContainerStatus{Name: "helper", State: corev1.ContainerState{Terminated: c.exit}}
		pod := &pods.Helper{Pod: &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}}}}
		pod.Resident = &podspec.ResidentSpec{Container: status.Name, Key: c.key}
		if got := isAtFault(pod); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
