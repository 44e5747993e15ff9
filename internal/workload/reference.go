package workload

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// kinds gives the full name for each of kubectl's short ones.
var kinds = map[string]string{"sts": "statefulset", "deploy": "deployment", "ds": "daemonset", "cj": "cronjob", "rs": "replicaset", "po": "pod"}

// Reference returns the KIND/NAME of the workload that makes a pod, or that of the pod if nothing does.
func Reference(pod *corev1.Pod) string {
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return "pod/" + pod.Name
	}
	if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok && owner.Kind == "ReplicaSet" {
		return "deployment/" + name
	}
	return Canonical(owner.Kind + "/" + owner.Name)
}

// Canonical returns a KIND/NAME as Reference spells it, given any spelling that kubectl takes.
func Canonical(reference string) string {
	kind, name, _ := strings.Cut(reference, "/")
	kind, _, _ = strings.Cut(strings.ToLower(kind), ".")
	if full, short := kinds[kind]; short {
		kind = full
	}
	if singular := strings.TrimSuffix(kind, "s"); listers[singular] != nil || singular == "pod" {
		kind = singular
	}
	return kind + "/" + name
}
