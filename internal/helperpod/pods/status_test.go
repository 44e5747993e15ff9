package pods_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestVerdict(t *testing.T) {
	type states = []corev1.ContainerState
	v := kubetest.Volume("db", "n", "pvc-db")
	v.EnforceSize = true
	limited, done := kubetest.Exited(0, "id\n"), kubetest.Exited(0, "")
	stop := func(phase corev1.PodPhase) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Spec.ActiveDeadlineSeconds, pod.Status.Phase = new(int64(pods.StopDeadline)), phase
		}
	}
	for name, c := range map[string]struct {
		states states
		edit   func(*corev1.Pod)
		want   task.State
		text   string
	}{
		"unseen":           {want: task.Waiting},
		"between steps":    {states: states{limited, kubetest.Waiting}, want: task.Waiting},
		"running":          {states: states{limited, kubetest.Running}, want: task.Running},
		"before its phase": {states: states{limited, done}, want: task.Succeeded},
		"first step fails": {states: states{kubetest.Exited(1, "")}, want: task.Failed, text: "limit failed on n for /base/pvc-db (exit 1): no output"},
		"script fails":     {states: states{limited, kubetest.Exited(3, "a\r\nb\x1b\n")}, want: task.Failed, text: "(exit 3): a | b"},
		"no image": {
			states: states{{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "not found"}}},
			want:   task.Stalled, text: "cannot pull image",
		},
		"refused by the kubelet": {
			edit: func(pod *corev1.Pod) {
				pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfpods", Message: "full"}
			},
			want: task.Failed, text: "OutOfpods: full",
		},
		// A script may trap the signal and exit 0 with its work undone.
		"exits 0 when deleted": {states: states{limited, done}, edit: func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }, want: task.Stopping},
		"being stopped":        {states: states{limited, done}, edit: stop(corev1.PodRunning), want: task.Stopping},
		"exits 0 when stopped": {states: states{limited, done}, edit: stop(corev1.PodSucceeded), want: task.Failed, text: "was stopped"},
	} {
		helper := kubetest.Helper(t, task.ForCreate(v, volume.Owner{}), c.states...)
		if c.edit != nil {
			c.edit(helper.Pod)
		}
		got := helper.Progress()
		if got.State != c.want || c.text != "" && !strings.Contains(got.Err.Error(), c.text) {
			t.Errorf("%s: got %+v", name, got)
		}
		if got.State == task.Succeeded && got.Result.LimitID != "id" {
			t.Errorf("%s: the limit is %q", name, got.Result.LimitID)
		}
	}
}

func TestOnlyAPodThatLostItsSandboxIsStranded(t *testing.T) {
	for name, c := range map[string]struct {
		sandbox     corev1.ConditionStatus
		containerID string
		want        bool
	}{
		"before its first sandbox": {sandbox: corev1.ConditionFalse},
		"between steps":            {sandbox: corev1.ConditionTrue, containerID: "containerd://1"},
		"after a reboot":           {sandbox: corev1.ConditionFalse, containerID: "containerd://1", want: true},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{
			Conditions:            []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: c.sandbox}},
			InitContainerStatuses: []corev1.ContainerStatus{{ContainerID: c.containerID}},
		}}
		if got := pods.Stranded(pod, time.Hour); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	old := &corev1.Pod{Status: corev1.PodStatus{InitContainerStatuses: []corev1.ContainerStatus{{ContainerID: "containerd://1"}}}}
	if pods.Stranded(old, 30*time.Second) || !pods.Stranded(old, time.Minute) {
		t.Error("where the kubelet does not tell of the sandbox, want a minute's patience")
	}
}

func TestHelperStandsOnlyForItsOwnTask(t *testing.T) {
	v := kubetest.Volume("db", "n", "ns/db")
	helper := kubetest.Helper(t, task.ForDelete(v))
	if !helper.Matches(task.ForDelete(v)) {
		t.Fatal("it does not match its own task")
	}
	path, node, pv, claim := v, v, v, v
	path.Path, node.Node.Name, pv.UID, claim.Claim.UID = "/base/other", "m", "another", "another"
	for _, other := range []task.Task{task.ForDelete(path), task.ForDelete(node), task.ForDelete(pv), task.ForDelete(claim), task.ForArchive(v)} {
		if helper.Matches(other) {
			t.Errorf("it matches %+v", other)
		}
	}
}
