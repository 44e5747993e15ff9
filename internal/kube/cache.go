package kube

import (
	"context"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
)

// Cache holds all that one provisioner watches.
type Cache struct {
	Provisioner string
	// CapacityProvisioner, if set, is a second name by which classes may ask for it. All PVs have the first.
	CapacityProvisioner string

	Claims  Claims
	Classes Watched[*storagev1.StorageClass]
	Volumes Volumes
	Nodes   Nodes
	// Snapshots is nil where they are switched off, or have not been listed.
	Snapshots *Snapshots
}

// NewCache returns caches that Start will fill. They never resync: what needs a timer has its own.
func NewCache(client kubernetes.Interface, log logrus.FieldLogger, provisioner string) *Cache {
	return &Cache{
		Provisioner: provisioner,
		Claims:      newClaims(client, log),
		Classes:     watch(log, storageinformers.NewStorageClassInformer(client, 0, cache.Indexers{}), func(*storagev1.StorageClass) {}),
		Volumes:     newVolumes(client, log),
		Nodes:       NewNodes(client, log),
	}
}

// Start fills the caches, and any others, and keeps them current until ctx ends.
func (c *Cache) Start(ctx context.Context, others ...cache.SharedIndexInformer) error {
	if c.Snapshots != nil {
		// A snapshot that is still to be taken keeps its volume from being deleted, so nothing is decided before they are known.
		c.Snapshots.start(ctx)
	}
	return Start(ctx, append(others, c.Claims.Informer, c.Classes.Informer, c.Volumes.Informer, c.Nodes.Informer)...)
}

// Serves reports whether a class names this provisioner.
func (c *Cache) Serves(sc *storagev1.StorageClass) bool { return c.ServesDriver(sc.Provisioner) }

// ClassOf returns a claim's class, with its parameters unread, if that names this provisioner.
func (c *Cache) ClassOf(claim *corev1.PersistentVolumeClaim) (storageclass.Class, bool) {
	sc, ok := c.Classes.Get(util.GetPersistentVolumeClaimClass(claim))
	return storageclass.Class{StorageClass: sc}, ok && c.Serves(sc)
}

// Claim returns the very claim, and not a later one with its name.
func (c *Cache) Claim(ref volume.Claim) (*corev1.PersistentVolumeClaim, bool) {
	claim, ok := c.Claims.Get(ref.String())
	if !ok || claim.UID != ref.UID {
		return nil, false
	}
	return claim, true
}

// OurVolume returns the PV of that name if it is this provisioner's.
func (c *Cache) OurVolume(name string) (*corev1.PersistentVolume, bool) {
	pv, ok := c.Volumes.Get(name)
	if !ok || !volume.MadeBy(pv, c.Provisioner) {
		return nil, false
	}
	return pv, true
}

// MoveOf returns the record of a PV's move, if it is being moved.
func (c *Cache) MoveOf(pv string) (*corev1.PersistentVolume, bool) {
	record, ok := c.Volumes.Get(volume.MovePVName(pv))
	if ok {
		_, ok = volume.MoveSource(record)
	}
	return record, ok
}

// OurVolumesOn returns this provisioner's volumes on a node's own disks or, for nil, on shared filesystems.
func (c *Cache) OurVolumesOn(node *corev1.Node) []volume.Volume {
	var volumes []volume.Volume
	for _, pv := range c.Volumes.Near(node) {
		if !volume.MadeBy(pv, c.Provisioner) {
			continue
		}
		v := volume.FromPV(pv)
		if node != nil {
			if found, err := c.Nodes.Locate(v.Node); err != nil || found.Name != node.Name {
				continue
			}
		}
		volumes = append(volumes, v)
	}
	return volumes
}

// VolumeOfClaim returns the PV that the claim with this namespace/name names, whoever has provisioned it.
func (c *Cache) VolumeOfClaim(key string) (*corev1.PersistentVolume, bool) {
	claim, ok := c.Claims.Get(key)
	if !ok {
		return nil, false
	}
	return c.Volumes.Get(claim.Spec.VolumeName)
}
