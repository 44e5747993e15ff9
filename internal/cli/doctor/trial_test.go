package doctor

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestTrialPodCanBeDrainedAndEndsBesideASidecar(t *testing.T) {
	trial := newTrial(Exam{Version: func() (*config.Version, error) { return kubetest.Version(t, nil), nil }}, "n", "class")
	pod := trial.pod(trial.claim())
	if metav1.GetControllerOf(pod) == nil {
		t.Error("it has no controller")
	}
	sidecar, own := corev1.ContainerStatus{Name: "a-sidecar", State: kubetest.Exited(0, "")}, corev1.ContainerStatus{Name: pod.Spec.Containers[0].Name}
	for _, c := range []struct {
		state           corev1.ContainerState
		written, failed bool
	}{{state: kubetest.Running}, {state: kubetest.Exited(0, ""), written: true}, {state: kubetest.Exited(1, "denied"), failed: true}} {
		own.State = c.state
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{sidecar, own}}
		if written, err := hasWritten(pod); written != c.written || (err != nil) != c.failed {
			t.Errorf("in state %v: written %t, %v", c.state, written, err)
		}
	}
}
