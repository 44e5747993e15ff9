package admin

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/workload"
)

// WarnIfSplit takes the claims that are copied at one instant, and names those that their pods have besides.
func WarnIfSplit(console Console, claims []volume.Claim, pods []corev1.Pod) {
	has := func(key string) bool {
		return slices.ContainsFunc(claims, func(claim volume.Claim) bool { return claim.String() == key })
	}
	var others []string
	var user *corev1.Pod
	for i := range pods {
		keys := kube.ClaimsOf(&pods[i])
		if slices.ContainsFunc(keys, has) {
			if keys = slices.DeleteFunc(keys, has); len(keys) > 0 {
				others, user = append(others, keys...), &pods[i]
			}
		}
	}
	if user == nil {
		return
	}
	slices.Sort(others)
	console.Note("Warning: %s uses %s together with %s, which this copy does not have from the same instant. A database that spans them may not "+
		"recover from it. To copy a node's claims together, name them all, or their workload.",
		workload.Describe(user), ClaimWords(claims), strings.Join(slices.Compact(others), ", "))
}

// ClaimWords names some claims for a message, as "claim a/b" or "claims a/b, a/c".
func ClaimWords(claims []volume.Claim) string {
	var names []string
	for _, claim := range claims {
		names = append(names, claim.String())
	}
	if len(names) == 1 {
		return "claim " + names[0]
	}
	return "claims " + strings.Join(names, ", ")
}
