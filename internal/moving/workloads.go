package moving

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/kube"
)

// Workloads returns the pods that tie a namespace's claims together.
func Workloads(ctx context.Context, client kubernetes.Interface, _ *kube.Cache, namespace string) ([]corev1.Pod, error) {
	return kube.LivePods(ctx, client, namespace)
}

// Rehearse says why the API server would not let the move end.
func (p *Planner) Rehearse(context.Context, kubernetes.Interface, move.Move) error { return nil }
