package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// Fields is an object in a merge patch. A nil value removes its key.
type Fields = map[string]any

// Patch changes an object with a merge patch, given the Patch method of its client.
func Patch[T any](ctx context.Context, send func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error),
	name string, patch Fields, subresources ...string,
) error {
	text, err := json.Marshal(patch)
	if err == nil {
		_, err = send(ctx, name, types.MergePatchType, text, metav1.PatchOptions{}, subresources...)
	}
	return err
}

// EnsureVolume creates a PV, unless there is one of its name.
func EnsureVolume(ctx context.Context, client kubernetes.Interface, pv *corev1.PersistentVolume) error {
	if _, err := client.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating PV %s: %w", pv.Name, err)
	}
	return nil
}

// IgnoreNotFound returns nil if the object is gone.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// IgnoreStale returns nil if the object is gone, or is no longer the one that a precondition named.
func IgnoreStale(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return IgnoreNotFound(err)
}

// PatchVolume changes the metadata of a PV, if it exists.
func PatchVolume(ctx context.Context, client kubernetes.Interface, pv string, metadata Fields) error {
	return IgnoreNotFound(Patch(ctx, client.CoreV1().PersistentVolumes().Patch, pv, Fields{"metadata": metadata}))
}

// DropVolume lets a PV go without its directory being touched.
func DropVolume(ctx context.Context, client kubernetes.Interface, pv string) error {
	if err := client.CoreV1().PersistentVolumes().Delete(ctx, pv, metav1.DeleteOptions{}); err != nil {
		return IgnoreNotFound(err)
	}
	return PatchVolume(ctx, client, pv, Fields{"finalizers": nil})
}
