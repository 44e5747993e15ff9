package workload

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/kube"
)

// listers has each kind of workload under the names that kubectl takes, in the singular.
var listers = map[string]lister{
	"statefulset": statefulSets, "sts": statefulSets, "deployment": deployments, "deploy": deployments,
	"daemonset": daemonSets, "ds": daemonSets, "cronjob": cronJobs, "cj": cronJobs, "job": jobs,
}

// ClaimsOf returns the namespace/name of each claim that a pod or a workload has, given as KIND/NAME. For a StatefulSet those are the
// claims of every replica that has one in the cache, also if it has been scaled down.
func ClaimsOf(ctx context.Context, client kubernetes.Interface, cache *kube.Cache, namespace, reference string) ([]string, error) {
	kind, name, _ := strings.Cut(reference, "/")
	// `kubectl get -o name` prints statefulset.apps/NAME.
	kind, _, _ = strings.Cut(strings.ToLower(kind), ".")
	list := listers[kind]
	if list == nil {
		kind = strings.TrimSuffix(kind, "s")
		list = listers[kind]
	}
	var pods []corev1.Pod
	var err error
	switch {
	case kind == "pod" || kind == "po":
		pods, err = podNamed(ctx, client, namespace, name)
	case list != nil:
		pods, err = podsOf(ctx, client, cache, list, namespace, name)
	default:
		return nil, fmt.Errorf("%.80q is neither a claim's name nor statefulset/NAME, deployment/NAME, daemonset/NAME, cronjob/NAME, job/NAME or pod/NAME", reference)
	}
	if err != nil {
		return nil, fmt.Errorf("looking for %.300q: %w", reference, err)
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("there is no %.300q in namespace %s", reference, namespace)
	}
	var claims []string
	for i := range pods {
		claims = append(claims, kube.ClaimsOf(&pods[i])...)
	}
	return claims, nil
}

func podNamed(ctx context.Context, client kubernetes.Interface, namespace, name string) ([]corev1.Pod, error) {
	// A backup's account may only list pods.
	list, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Name != name }), nil
}

func podsOf(ctx context.Context, client kubernetes.Interface, cache *kube.Cache, list lister, namespace, name string) (pods []corev1.Pod, err error) {
	found, err := list(ctx, client, namespace)
	i := slices.IndexFunc(found, func(w workload) bool { return w.Name == name })
	if i < 0 {
		return nil, err
	}
	var claims []string
	for _, claim := range cache.Claims.List() {
		if claim.Namespace == namespace {
			claims = append(claims, claim.Name)
		}
	}
	for _, podName := range found[i].podNames(claims) {
		pods = append(pods, found[i].pod(podName))
	}
	return pods, nil
}
