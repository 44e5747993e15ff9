package workload

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
)

// Instants sorts some items into those whose volumes are read at one instant: pods tie them together, and they are on one node.
// It keeps their order. A volume on a shared filesystem is by itself, since its writers may be on any node.
func Instants[T any](items []T, volumeOf func(T) volume.Volume, pods []corev1.Pod) (groups [][]T) {
	isShared := func(key string) bool {
		return slices.ContainsFunc(items, func(item T) bool { return volumeOf(item).Shared && volumeOf(item).Claim.String() == key })
	}
	for left := items; len(left) > 0; {
		first := volumeOf(left[0])
		together := Together([]string{first.Claim.String()}, pods, func(use Use) bool { return !isShared(use.Claim) })
		var group, rest []T
		for _, item := range left {
			if v := volumeOf(item); together.Claims.Has(v.Claim.String()) && v.Node.Name == first.Node.Name {
				group = append(group, item)
			} else {
				rest = append(rest, item)
			}
		}
		groups, left = append(groups, group), rest
	}
	return groups
}
