package capacity

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership/placement"
)

const (
	annNode   = volume.Prefix + "node"
	indexNode = "node"
	// drift is the share by which files that come and go must move a figure before it is written.
	drift = 0.01
)

// labels are those that the CSI provisioner puts on its own objects.
func (p *Publisher) labels() labels.Set {
	return labels.Set{"csi.storage.k8s.io/drivername": p.Cache.CapacityProvisioner, "csi.storage.k8s.io/managed-by": task.Binary}
}

func (p *Publisher) newCache() kube.Watched[*storagev1.CSIStorageCapacity] {
	informer := storageinformers.NewFilteredCSIStorageCapacityInformer(p.Client, p.Namespace, 0, cache.Indexers{
		indexNode: kube.IndexBy(func(object *storagev1.CSIStorageCapacity) []string { return []string{object.Annotations[annNode]} }),
	}, func(options *metav1.ListOptions) { options.LabelSelector = p.labels().String() })
	return kube.Watch(p.Log, informer, func(object *storagev1.CSIStorageCapacity) *storagev1.CSIStorageCapacity {
		object.Labels, object.OwnerReferences, object.NodeTopology = nil, nil, nil
		return object
	})
}

func (p *Publisher) objectFor(node string, o offer) *storagev1.CSIStorageCapacity {
	topology := labels.Set{}
	if o.site.Node != nil {
		key := corev1.LabelHostname
		if _, labelled := o.site.Node.Labels[key]; !labelled {
			key = o.class.NodeAffinityKey
		}
		topology[key] = o.site.Node.Labels[key]
	}
	return p.newObject(o.class.Name, node, topology)
}

// newObject names the object after all that cannot be changed in it.
func (p *Publisher) newObject(class, node string, topology labels.Set) *storagev1.CSIStorageCapacity {
	identity := sha256.Sum256(fmt.Appendf(nil, "%q", []string{p.Cache.CapacityProvisioner, class, node, topology.String()}))
	return &storagev1.CSIStorageCapacity{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.Namespace, Name: fmt.Sprintf("local-path-%.10x", identity), Labels: p.labels(), Annotations: map[string]string{annNode: node},
		},
		StorageClassName: class, NodeTopology: &metav1.LabelSelector{MatchLabels: topology},
	}
}

func bytesOf(object *storagev1.CSIStorageCapacity) int64 {
	if object.Capacity == nil {
		return 0
	}
	return object.Capacity.Value()
}

// write changes an object at once for an allocation or after a refusal, and otherwise only if it has drifted.
func (p *Publisher) write(ctx context.Context, object *storagev1.CSIStorageCapacity, room placement.Room, exact bool) error {
	p.mu.Lock()
	last, compared := p.published[object.Name]
	p.mu.Unlock()
	object.Capacity = resource.NewQuantity(room.Bytes, resource.BinarySI)
	var err error
	switch cached, exists := p.objects.Get(p.Namespace + "/" + object.Name); {
	case !exists:
		err = p.create(ctx, object)
	case compared && last.Allocated != room.Allocated && last.Bytes != room.Bytes,
		exact && bytesOf(cached) != room.Bytes,
		math.Abs(float64(bytesOf(cached)-room.Bytes)) > drift*float64(room.Bytes):
		err = kube.Patch(ctx, p.Client.StorageV1().CSIStorageCapacities(p.Namespace).Patch, object.Name, kube.Fields{"capacity": object.Capacity})
	}
	if apierrors.IsAlreadyExists(err) {
		return nil // The cache is behind, and brings the node back here.
	}
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.published[object.Name] = room
	}
	return err
}

// create gives the object to the CSIDriver, so that it goes when the product is uninstalled.
func (p *Publisher) create(ctx context.Context, object *storagev1.CSIStorageCapacity) error {
	driver, err := p.Client.StorageV1().CSIDrivers().Get(ctx, p.Cache.CapacityProvisioner, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("the scheduler heeds capacity only for a provisioner that has a CSIDriver object: %w", err)
	}
	object.OwnerReferences = []metav1.OwnerReference{{APIVersion: storagev1.SchemeGroupVersion.String(), Kind: "CSIDriver", Name: driver.Name, UID: driver.UID}}
	_, err = p.Client.StorageV1().CSIStorageCapacities(p.Namespace).Create(ctx, object, metav1.CreateOptions{})
	return err
}

func (p *Publisher) remove(ctx context.Context, object *storagev1.CSIStorageCapacity) error {
	if err := p.Client.StorageV1().CSIStorageCapacities(p.Namespace).Delete(ctx, object.Name, metav1.DeleteOptions{}); kube.IgnoreNotFound(err) != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.published, object.Name)
	return nil
}
