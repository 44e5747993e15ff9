package workload

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/kube"
)

// Use is one volume of a pod that has a claim.
type Use struct {
	// Claim is its namespace/name.
	Claim string
	// Ephemeral says that the claim ends with the pod, so that the pod's successor gets another.
	Ephemeral bool
}

// EveryUse is the rule for Together by which all of a pod's claims belong together.
func EveryUse(Use) bool { return true }

// Group is some claims that must be on one node.
type Group struct {
	// Claims holds each as namespace/name.
	Claims sets.Set[string]
	// Pods are those that use any of them.
	Pods []*corev1.Pod
}

// Besides returns the group's other claims, sorted.
func (g Group) Besides(claim string) []string { return sets.List(g.Claims.Clone().Delete(claim)) }

// Together returns the claims, and all others that pods tie to them, however many pods lie between. It is the one place that finds
// which claims belong together. The pods come from Pods, or from a watch. The rule says which uses tie a pod to a node.
func Together(claims []string, pods []corev1.Pod, ties func(Use) bool) Group {
	claimsOf, usersOf := make([][]string, len(pods)), map[string][]int{}
	for i := range pods {
		for _, use := range usesOf(&pods[i]) {
			if ties(use) {
				claimsOf[i] = append(claimsOf[i], use.Claim)
				usersOf[use.Claim] = append(usersOf[use.Claim], i)
			}
		}
	}
	group, reached := Group{Claims: sets.New[string]()}, sets.New[int]()
	for queue := slices.Clone(claims); len(queue) > 0; queue = queue[1:] {
		claim := queue[0]
		if group.Claims.Has(claim) {
			continue
		}
		group.Claims.Insert(claim)
		for _, i := range usersOf[claim] {
			reached.Insert(i)
			queue = append(queue, claimsOf[i]...)
		}
	}
	for _, i := range sets.List(reached) {
		group.Pods = append(group.Pods, &pods[i])
	}
	return group
}

func usesOf(pod *corev1.Pod) (uses []Use) {
	for _, v := range pod.Spec.Volumes {
		if claim, ok := kube.ClaimOf(pod, v); ok {
			uses = append(uses, Use{Claim: claim, Ephemeral: v.PersistentVolumeClaim == nil})
		}
	}
	return uses
}
