package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/volume"
)

// LivePods lists the pods that have not ended, in one namespace or in all. No cache holds workloads' pods.
func LivePods(ctx context.Context, client kubernetes.Interface, namespace string) ([]corev1.Pod, error) {
	list, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"})
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	return list.Items, nil
}

// Uses reports whether a pod has the claim, by name or as an ephemeral volume.
func Uses(pod *corev1.Pod, claim volume.Claim) bool {
	return slices.Contains(ClaimsOf(pod), claim.String())
}

// ClaimsOf returns the namespace/name of each claim that a pod has.
func ClaimsOf(pod *corev1.Pod) (keys []string) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			keys = append(keys, pod.Namespace+"/"+v.PersistentVolumeClaim.ClaimName)
		} else if v.Ephemeral != nil {
			keys = append(keys, pod.Namespace+"/"+pod.Name+"-"+v.Name)
		}
	}
	return keys
}

// PendingOnANode selects the pods that have a node and do not run yet.
const PendingOnANode = "status.phase=Pending,spec.nodeName!="

// AwaitsNode reports whether a claim has neither a volume nor a node for one.
func AwaitsNode(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil && claim.Annotations[volume.AnnSelectedNode] == ""
}
