package kube

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
)

const (
	indexStandby = "standby"
	// anyStandby can be no node's name.
	anyStandby = "/any"
)

func standbyPlaces(pv *corev1.PersistentVolume) []string {
	if s, ok := volume.StandbyOf(pv); ok {
		return []string{anyStandby, s.Copy.Node.Name, groupPlace(s)}
	}
	return nil
}

func groupPlace(s volume.Standby) string { return s.Copy.Node.Name + "/" + s.Group }

// SyncedAs returns this provisioner's PVs whose standbys have the same node and group as that one.
func (c *Cache) SyncedAs(s volume.Standby) []*corev1.PersistentVolume {
	return c.withStandbyAt(groupPlace(s))
}

// SyncedWith returns the PVs that SyncedAs returns for a PV's standby, or none if it has none.
func (c *Cache) SyncedWith(name string) []*corev1.PersistentVolume {
	all := c.WithStandby()
	i := slices.IndexFunc(all, func(pv *corev1.PersistentVolume) bool { return pv.Name == name })
	if i < 0 {
		return nil
	}
	s, _ := volume.StandbyOf(all[i])
	return c.SyncedAs(s)
}

// WithStandby returns this provisioner's PVs that have a standby. That includes those which a move has deleted for a moment,
// or their syncs would end just before the last one.
func (c *Cache) WithStandby() []*corev1.PersistentVolume { return c.withStandbyAt(anyStandby) }

func (c *Cache) withStandbyAt(place string) []*corev1.PersistentVolume {
	pvs := c.Volumes.ByIndex(indexStandby, place)
	for _, record := range c.Volumes.Moves() {
		m, _ := move.Of(record)
		for _, v := range m.Volumes {
			if v.Swapping == nil || !slices.Contains(standbyPlaces(v.Swapping), place) {
				continue
			}
			if !slices.ContainsFunc(pvs, func(pv *corev1.PersistentVolume) bool { return pv.Name == v.Source.PV }) {
				pvs = append(pvs, v.Swapping)
			}
		}
	}
	return slices.DeleteFunc(pvs, func(pv *corev1.PersistentVolume) bool { return !volume.MadeBy(pv, c.Provisioner) })
}

// StandbysOn returns the directories of the standbys on a node, which may be nil. Each has the name of its volume's PV.
func (c *Cache) StandbysOn(node *corev1.Node) (copies []volume.Volume) {
	if node == nil {
		return nil
	}
	for _, pv := range c.withStandbyAt(node.Name) {
		s, _ := volume.StandbyOf(pv)
		copies = append(copies, s.Copy)
	}
	return copies
}

// TakesPartInSyncs reports whether a node has a standby whose directory has been made, or a volume that has one.
func (c *Cache) TakesPartInSyncs(name string) bool {
	return slices.ContainsFunc(c.WithStandby(), func(pv *corev1.PersistentVolume) bool {
		s, _ := volume.StandbyOf(pv)
		node, err := c.Nodes.Locate(volume.FromPV(pv).Node)
		return s.Prepared && (s.Copy.Node.Name == name || err == nil && node.Name == name)
	})
}

// StandbyClaim returns a claim with the class from which it may have its annotations about standbys.
func (c *Cache) StandbyClaim(claim *corev1.PersistentVolumeClaim) standby.Claim {
	class, _ := c.Classes.Get(util.GetPersistentVolumeClaimClass(claim))
	return standby.Claim{PersistentVolumeClaim: claim, Class: class}
}

// OutOfService reports whether someone has said, by Kubernetes' taint, that the node is off.
func OutOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService })
}

// LastAlive returns the latest time at which a node can have run, if it is off: the time by which its kubelet would have renewed its lease.
// Without a lease to go by, that is now.
func LastAlive(ctx context.Context, client kubernetes.Interface, node string) time.Time {
	now := time.Now()
	lease, err := client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, node, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil {
		return now
	}
	// A kubelet renews after a quarter of the duration, and up to 4% later.
	period := time.Duration(*lease.Spec.LeaseDurationSeconds) * time.Second / 4
	if due := lease.Spec.RenewTime.Add(period + period/25); due.Before(now) {
		return due
	}
	return now
}
