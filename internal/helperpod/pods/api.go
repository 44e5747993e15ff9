// Package pods is the helper that is a pod of its own: the API calls on it, its cache, and what its status means.
package pods

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
)

// API makes the calls on the pods of the helpers' namespace.
type API struct {
	typedcorev1.PodInterface
	events     typedcorev1.EventInterface
	configMaps typedcorev1.ConfigMapInterface
}

// In returns the pods of a namespace.
func In(client kubernetes.Interface, namespace string) API {
	core := client.CoreV1()
	return API{PodInterface: core.Pods(namespace), events: core.Events(namespace), configMaps: core.ConfigMaps(namespace)}
}

// Start creates the pod. Its error wraps the API's.
func (p API) Start(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	return p.create(ctx, pod, metav1.CreateOptions{})
}

// Admit returns the error that Start would, once the pod's name is free.
func (p API) Admit(ctx context.Context, pod *corev1.Pod) error {
	if _, err := p.create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func (p API) create(ctx context.Context, pod *corev1.Pod, options metav1.CreateOptions) (*corev1.Pod, error) {
	created, err := p.Create(ctx, pod, options)
	switch {
	case err == nil:
		return created, nil
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "violates PodSecurity"):
		return nil, fmt.Errorf("helper pod refused by Pod Security: label namespace %s pod-security.kubernetes.io/enforce=privileged (%w)", pod.Namespace, err)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "insufficient quota to match these scopes"):
		return nil, fmt.Errorf("helper pod refused: in this cluster, priority class %s needs a ResourceQuota with that scope in namespace %s; "+
			"add one, or install in kube-system (%w)", pod.Spec.PriorityClassName, pod.Namespace, err)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " quota: "):
		return nil, fmt.Errorf("helper pod refused by a ResourceQuota in namespace %s: raise it, or set resources in the helper pod template (%w)", pod.Namespace, err)
	default:
		return nil, fmt.Errorf("helper pod not created: %w", err)
	}
}

// Remove deletes that very pod at once, without waiting for its node to say that it has stopped.
func (p API) Remove(ctx context.Context, pod *corev1.Pod) error {
	return p.remove(ctx, pod, new(int64(0)))
}

// Dismiss deletes that very pod. It keeps its name until its node has stopped it.
func (p API) Dismiss(ctx context.Context, pod *corev1.Pod) error { return p.remove(ctx, pod, nil) }

func (p API) remove(ctx context.Context, pod *corev1.Pod, grace *int64) error {
	err := p.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: grace, Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	if kube.IgnoreStale(err) != nil {
		return fmt.Errorf("deleting helper pod %s: %w", pod.Name, err)
	}
	return nil
}

// Stop has the kubelet end that very pod's containers, and leaves the pod to tell of its task.
func (p API) Stop(ctx context.Context, pod *corev1.Pod) error {
	patch := kube.Fields{"metadata": kube.Fields{"uid": pod.UID}, "spec": kube.Fields{"activeDeadlineSeconds": StopDeadline}}
	if err := kube.Patch(ctx, p.Patch, pod.Name, patch); kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("stopping helper pod %s: %w", pod.Name, err)
	}
	return nil
}

// SetPeer fills in that very pod's wire.PeerFile. The kubelet rewrites the file as soon as it sees the pod change.
func (p API) SetPeer(ctx context.Context, pod *corev1.Pod, peer wire.Peer) error {
	metadata := kube.Fields{"uid": pod.UID, "annotations": podspec.PeerAnnotations(peer)}
	if err := kube.Patch(ctx, p.Patch, pod.Name, kube.Fields{"metadata": metadata}); err != nil {
		return fmt.Errorf("telling helper pod %s of the other: %w", pod.Name, err)
	}
	return nil
}

// Exists asks the API server whether that very pod is still there.
func (p API) Exists(ctx context.Context, pod *corev1.Pod) (bool, error) {
	live, err := p.Get(ctx, pod.Name, metav1.GetOptions{})
	return err == nil && live.UID == pod.UID, kube.IgnoreNotFound(err)
}
