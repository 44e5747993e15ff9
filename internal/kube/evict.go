package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Evict evicts this very pod, and not a later one with its name. It returns the API server's error as it is.
//
// A dry run says so twice. The API server heeds either, but tells admission webhooks only of the query parameter,
// and some of them act on an eviction: Strimzi's Drain Cleaner restarts the broker.
func Evict(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod, dryRun bool) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	if dryRun {
		eviction.DeleteOptions.DryRun = []string{metav1.DryRunAll}
	}
	// The typed call takes no query parameters. A client that does not speak HTTP has no use for them.
	overHTTP, _ := client.CoreV1().RESTClient().(*rest.RESTClient)
	if !dryRun || overHTTP == nil {
		return client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction)
	}
	// A refusal is the answer that a dry run asks for, so it is not tried again.
	return overHTTP.Post().MaxRetries(0).Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Param("dryRun", metav1.DryRunAll).Body(eviction).Do(ctx).Error()
}
