//go:build cgroupv2

package cgroupv2

import (
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// sliceOf returns the name of the unit that systemd's driver gives a pod that is not guaranteed.
func sliceOf(pod *corev1.Pod) string {
	return "kubepods-" + strings.ToLower(string(pod.Status.QOSClass)) + "-pod" + strings.ReplaceAll(string(pod.UID), "-", "_") + ".slice"
}

// cgroupOf asks systemd for the folder of a pod's cgroup.
func cgroupOf(e *kit.Env, pod *corev1.Pod) string {
	e.T.Helper()
	cgroup := strings.TrimSpace(e.OnNode(guest, `systemctl show --property ControlGroup --value "$1"`, sliceOf(pod)))
	if cgroup == "" {
		e.T.Fatalf("systemd has no cgroup for %s", sliceOf(pod))
	}
	return path.Join("/sys/fs/cgroup", cgroup)
}

func TestContainerIsAConfinedScopeInItsPodsSlice(t *testing.T) {
	e := withGuest(t)
	t.Logf("\n%s%s", e.Kubectl("get", "nodes", "-o", "wide"), e.OnNode(guest, `systemctl --version | head -1; runc --version | head -1; grep cgroup /proc/mounts`))
	pod := e.StartPod("idle", "", kit.ScheduledOn(guest))
	scope := "cri-containerd-" + strings.TrimPrefix(kit.ReadyContainer(*pod), "containerd://") + ".scope"
	wantPhrase(e, e.OnNode(guest, `systemctl show --property Slice "$1"`, scope), "Slice="+sliceOf(pod))
	// It has a cgroup namespace of its own, which with cgroup v1 it would not.
	if got := e.Exec(pod.Name, "cat /proc/self/cgroup"); got != "0::/\n" {
		t.Errorf("the container sees its cgroups as %q", got)
	}
	wantPhrase(e, e.Exec(pod.Name, "cat /proc/self/attr/current"), "cri-containerd.apparmor.d (enforce)")
}
