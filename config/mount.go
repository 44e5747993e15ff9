package config

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// mountedKey returns the key of our ConfigMap that the controller's pod has mounted as file.
func (s Source) mountedKey(file string) (string, bool) {
	if s.Self == nil || s.Self.Namespace != s.Namespace || len(s.Self.Spec.Containers) == 0 {
		return "", false
	}
	name, inside := volumeAt(OwnContainer(s.Self), path.Clean(file))
	i := slices.IndexFunc(s.Self.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	if i < 0 {
		return "", false
	}
	source := s.Self.Spec.Volumes[i].ConfigMap
	if source == nil || source.Name != s.ConfigMapName {
		return "", false
	}
	for _, item := range source.Items {
		if path.Clean(item.Path) == inside {
			return item.Key, true
		}
	}
	return inside, len(source.Items) == 0
}

// OwnContainer tells the controller from a sidecar that was injected before it.
func OwnContainer(pod *corev1.Pod) corev1.Container {
	i := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return slices.Contains(c.Command, "start") || slices.Contains(c.Args, "start")
	})
	return pod.Spec.Containers[max(i, 0)]
}

// volumeAt returns the volume of the innermost mount that holds file, and the file's path in that volume.
func volumeAt(c corev1.Container, file string) (volume, inside string) {
	longest := 0
	for _, mount := range c.VolumeMounts {
		point := path.Clean(mount.MountPath) + "/"
		if rest, below := strings.CutPrefix(file+"/", point); below && len(point) > longest {
			longest, volume, inside = len(point), mount.Name, path.Join(mount.SubPath, rest)
		}
	}
	return volume, inside
}
