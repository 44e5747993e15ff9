package podspec_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube/kubetest"
)

func mountAt(c corev1.Container, path string) *corev1.VolumeMount {
	if i := slices.IndexFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == path }); i >= 0 {
		return &c.VolumeMounts[i]
	}
	return nil
}

func wantVolumesForAllMounts(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, mount := range c.VolumeMounts {
			if !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }) {
				t.Errorf("%s mounts %s, which the pod lacks", c.Name, mount.Name)
			}
		}
	}
}

func TestOnlyAResidentThatKeepsStandbysHasAWatchdog(t *testing.T) {
	plain, version := kubetest.Install(), kubetest.Version(t, nil)
	plain.AllowPause = true
	syncing := plain
	syncing.Standby = true
	bases := map[string]corev1.HostPathType{kubetest.Base: corev1.HostPathDirectory}

	without := plain.ResidentPod(plain.PlanResident(version), "n", bases, "key", nil).Spec.Containers
	if len(without) != 1 || slices.Contains(without[0].Args, "--standby") || plain.PlanResident(version).Digest == syncing.PlanResident(version).Digest {
		t.Errorf("without standbys it has %+v, or would not be replaced", without)
	}
	plan := syncing.PlanResident(version)
	pod := syncing.ResidentPod(plan, "n", bases, "key", nil)
	with := pod.Spec.Containers
	if plan.Unusable != nil || len(with) != 2 || !slices.Equal(with[0].Args, []string{"--standby", "--base=" + kubetest.Base}) {
		t.Fatalf("with them it has %+v: %v", with, plan.Unusable)
	}
	if watchdog := with[1]; watchdog.Name != podspec.ContainerOf(wire.Watchdog) || mountAt(watchdog, wire.NodeCgroups) == nil || mountAt(watchdog, kubetest.Base) != nil {
		t.Errorf("its watchdog is %+v", watchdog)
	}
	wantVolumesForAllMounts(t, pod)
}

func TestOnlyThePromotionOfAStandbySeesTheRestOfItsGroup(t *testing.T) {
	filling := task.Filling{Move: "m", Subject: "db", Source: kubetest.Volume("db", "a", "db"), Target: kubetest.Volume("db", "b", "db")}
	for _, standby := range []bool{false, true} {
		pod := build(t, kubetest.Install(), nil, filling.Promote(wire.Metadata{}, wire.Promotion{Chosen: true, Standby: standby}))
		if root := mountAt(pod.Spec.Containers[0], wire.HostRoot); (root != nil) != standby || standby && !root.ReadOnly {
			t.Errorf("for a standby: %t, the node's root is mounted as %+v", standby, root)
		}
		wantVolumesForAllMounts(t, pod)
	}
}
