package cluster

import (
	"context"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/podspec"
)

// Snapshot fills a cache once, so that an admin's command goes by the controller's rules.
type Snapshot struct {
	*Cache
	client kubernetes.Interface
}

// NewSnapshot returns an empty cache that is never started.
func NewSnapshot(client kubernetes.Interface, provisioner string) Snapshot {
	return Snapshot{New(client, logrus.StandardLogger(), metav1.NamespaceAll, provisioner), client}
}

// ListVolumes reads the nodes and the PVs.
func (s Snapshot) ListVolumes(ctx context.Context) error {
	if err := fill(ctx, s.Nodes.Informer, s.client.CoreV1().Nodes().List, ""); err != nil {
		return err
	}
	return fill(ctx, s.Volumes.Informer, s.client.CoreV1().PersistentVolumes().List, "")
}

// ListAll adds the claims, the classes and every provisioner's helpers. It reads the helpers before the PVs,
// since one goes only after its PV is stored.
func (s Snapshot) ListAll(ctx context.Context) error {
	core := s.client.CoreV1()
	if err := fill(ctx, s.Claims.Informer, core.PersistentVolumeClaims("").List, ""); err != nil {
		return err
	}
	if err := fill(ctx, s.Classes.Informer, s.client.StorageV1().StorageClasses().List, ""); err != nil {
		return err
	}
	if err := fill(ctx, s.Helpers.Informer, core.Pods("").List, podspec.LabelManagedBy+"="+podspec.Binary); err != nil {
		return err
	}
	return s.ListVolumes(ctx)
}

func fill[L runtime.Object](ctx context.Context, into cache.SharedIndexInformer, list func(context.Context, metav1.ListOptions) (L, error), selector string) error {
	objects, err := list(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	return meta.EachListItem(objects, func(object runtime.Object) error { return into.GetStore().Add(object) })
}
