package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// ListVolumes fills the caches of nodes and PVs once, for a command that does not watch.
func (c *Cache) ListVolumes(ctx context.Context, client kubernetes.Interface) error {
	if err := fill(ctx, c.Nodes.Informer, client.CoreV1().Nodes().List); err != nil {
		return err
	}
	return fill(ctx, c.Volumes.Informer, client.CoreV1().PersistentVolumes().List)
}

// ListClaims does the same for claims and classes.
func (c *Cache) ListClaims(ctx context.Context, client kubernetes.Interface) error {
	if err := fill(ctx, c.Claims.Informer, client.CoreV1().PersistentVolumeClaims("").List); err != nil {
		return err
	}
	return fill(ctx, c.Classes.Informer, client.StorageV1().StorageClasses().List)
}

func fill[L runtime.Object](ctx context.Context, into cache.SharedIndexInformer, list func(context.Context, metav1.ListOptions) (L, error)) error {
	objects, err := list(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	return meta.EachListItem(objects, func(object runtime.Object) error { return into.GetStore().Add(object) })
}
