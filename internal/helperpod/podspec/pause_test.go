package podspec_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube/kubetest"

	corev1 "k8s.io/api/core/v1"
)

func TestEveryHelperCanThawAndNoScriptOfTheUsersCanFreeze(t *testing.T) {
	v := kubetest.Volume("a", "n1", "pvc-a")
	create, export := task.ForCreate(v, volume.Owner{}), task.ForExport(v, &wire.Metadata{}, wire.Stream{})
	const asUser = "apiVersion: v1\nkind: Pod\nmetadata: {name: helper-pod}\nspec:\n  securityContext: {runAsUser: 7}\n  containers: [{name: helper-pod}]\n"
	for want, test := range map[string]struct {
		work  task.Task
		files map[string]string
	}{
		"helper-pod":                    {work: create},
		"volume-thaw":                   {create, map[string]string{"setup": "mkdir $VOL_DIR"}},
		"volume-thaw ":                  {create, map[string]string{"helperPod.yaml": asUser}},
		"volume-survey":                 {work: task.Observe(task.Survey, wire.Survey, "n1", nil, 0)},
		"volume-export":                 {work: export.WithPause(&wire.Pause{Limit: time.Second})},
		"volume-export volume-watchdog": {work: export.WithPause(&wire.Pause{Pods: []string{"uid"}, Limit: time.Second})},
	} {
		for _, allowed := range []bool{true, false} {
			pod := build(t, podspec.Install{OwnImage: "ours", AllowPause: allowed}, test.files, test.work)
			var thawing []string
			for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
				if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == wire.NodeCgroups }) {
					thawing = append(thawing, c.Name)
				}
				if security := c.SecurityContext; security != nil && (security.Privileged != nil || slices.Contains(security.Capabilities.Add, "SYS_ADMIN")) {
					t.Errorf("%s has %+v", c.Name, security)
				}
			}
			if got := strings.Join(thawing, " "); allowed && got != strings.TrimSpace(want) || !allowed && got != "" {
				t.Errorf("with pauses allowed: %t, %q have the cgroups, want %q", allowed, got, want)
			}
		}
	}
}

func TestAGroupsHelperMountsEachBaseOnce(t *testing.T) {
	first := kubetest.Volume("a", "n1", "pvc-a")
	stream := wire.Stream{Group: []wire.Member{{Base: first.Base}, {Base: "/ssd"}, {Base: "/ssd"}}}
	pod := build(t, podspec.Install{OwnImage: "ours"}, nil, task.ForGroupExport([]volume.Volume{first}, stream))
	var mounted []string
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		source := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })].HostPath
		if source != nil && source.Path == mount.MountPath && *source.Type == corev1.HostPathDirectory {
			mounted = append(mounted, source.Path)
		}
	}
	if !slices.Equal(mounted, []string{first.Base, "/ssd"}) {
		t.Errorf("it mounts %q", mounted)
	}
}
