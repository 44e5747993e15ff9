package volume

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// fence is what no node can meet.
var fence = []corev1.NodeSelectorRequirement{
	{Key: Prefix + "being-moved", Operator: corev1.NodeSelectorOpExists},
	{Key: Prefix + "being-moved", Operator: corev1.NodeSelectorOpDoesNotExist},
	// The scheduler of Kubernetes 1.29 tries only the hostnames that a PV leaves possible, if there are any. If that one node is
	// cordoned, it does not see that the pod waits for a volume, and lets five minutes pass after the switch.
	{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"being-moved"}},
	{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"being-moved-elsewhere"}},
}

func isFence(requirement corev1.NodeSelectorRequirement) bool {
	return slices.ContainsFunc(fence, func(part corev1.NodeSelectorRequirement) bool {
		return part.Key == requirement.Key && slices.Equal(part.Values, requirement.Values)
	})
}

func termsOf(pv *corev1.PersistentVolume) []corev1.NodeSelectorTerm {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return nil
	}
	return pv.Spec.NodeAffinity.Required.NodeSelectorTerms
}

// Fenced reports whether a move keeps new pods from using the PV.
func Fenced(pv *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(termsOf(pv), func(term corev1.NodeSelectorTerm) bool { return slices.ContainsFunc(term.MatchExpressions, isFence) })
}

// WithFence returns a copy of the PV that is fenced, or that is not. FromPV reads both alike.
func WithFence(pv *corev1.PersistentVolume, fenced bool) *corev1.PersistentVolume {
	pv = pv.DeepCopy()
	terms := termsOf(pv)
	for i := range terms {
		if terms[i].MatchExpressions = slices.DeleteFunc(terms[i].MatchExpressions, isFence); fenced {
			terms[i].MatchExpressions = append(terms[i].MatchExpressions, fence...)
		}
	}
	return pv
}
