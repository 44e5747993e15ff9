package podspec

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

const (
	cgroupsVolume = "node-cgroups"
	runVolume     = "node-run"
)

// addFreezer lets a pod freeze and thaw others. Where pauses are allowed every helper gets that, since any may be the next on
// a node after one that was lost during a pause. No script of the user's gets it.
func (b builder) addFreezer(spec *corev1.PodSpec) error {
	if !b.AllowPause || b.OwnImage == "" {
		return nil
	}
	if b.task.Request.Pause.Possible() {
		watchdog, err := b.container(task.Step{Verb: wire.Watchdog})
		if err != nil {
			return err
		}
		spec.Containers = append(spec.Containers, watchdog)
	}
	if !slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(c corev1.Container) bool { return b.canThaw(spec, c) }) {
		// It is not one of the task's steps, so it does not count as work on the volume.
		thaw, err := b.container(task.Step{Verb: wire.Thaw})
		if err != nil {
			return err
		}
		spec.InitContainers = slices.Insert(spec.InitContainers, 0, thaw)
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			if b.canThaw(spec, c) {
				containers[i].VolumeMounts = slices.Concat(c.VolumeMounts, freezerMounts())
			}
		}
	}
	spec.Volumes = append(spec.Volumes, freezerVolumes()...)
	return nil
}

// canThaw reports whether a container runs our program as root, who owns the cgroups' files.
func (b builder) canThaw(spec *corev1.PodSpec, c corev1.Container) bool {
	isBuiltin := c.Image == b.OwnImage && len(c.Command) > 0 && c.Command[0] == task.Binary
	isOurScript := b.script() != "" && b.native() && c.Name == b.template.Name
	user := cmp.Or(cmp.Or(c.SecurityContext, &corev1.SecurityContext{}).RunAsUser, cmp.Or(spec.SecurityContext, &corev1.PodSecurityContext{}).RunAsUser)
	return (isBuiltin || isOurScript) && (user == nil || *user == 0)
}

func freezerMounts() []corev1.VolumeMount {
	return []corev1.VolumeMount{{Name: cgroupsVolume, MountPath: wire.NodeCgroups}, {Name: runVolume, MountPath: wire.NodeRun}}
}

func freezerVolumes() []corev1.Volume {
	return []corev1.Volume{
		hostPath(cgroupsVolume, "/sys/fs/cgroup", corev1.HostPathDirectory), hostPath(runVolume, wire.RunDir, corev1.HostPathDirectoryOrCreate),
	}
}

// onlyThaws reports whether a step needs nothing but the freezer's mounts.
func onlyThaws(verb wire.Verb) bool { return verb == wire.Thaw || verb == wire.Watchdog }
