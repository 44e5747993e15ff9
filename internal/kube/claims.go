package kube

import (
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

const (
	indexVolume   = "volume"
	indexSource   = "source"
	indexSnapshot = "snapshot"
)

// Claims caches every claim.
type Claims struct {
	Watched[*corev1.PersistentVolumeClaim]
}

func newClaims(client kubernetes.Interface, log logrus.FieldLogger) Claims {
	informer := coreinformers.NewPersistentVolumeClaimInformer(client, metav1.NamespaceAll, 0, cache.Indexers{
		indexVolume: indexIf(func(claim *corev1.PersistentVolumeClaim) (string, bool) {
			return claim.Spec.VolumeName, claim.Status.Phase != corev1.ClaimBound
		}),
		indexSource: indexIf(func(claim *corev1.PersistentVolumeClaim) (string, bool) {
			return volume.CloneSource(claim), claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil
		}),
		indexSnapshot: indexIf(func(claim *corev1.PersistentVolumeClaim) (string, bool) {
			return volume.SnapshotSource(claim), claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil
		}),
	})
	return Claims{watch(log, informer, func(claim *corev1.PersistentVolumeClaim) {
		// The library writes an unbound claim back whole, so that one must keep all that it has.
		if claim.Spec.VolumeName != "" {
			claim.Annotations, claim.Labels = followed(claim.Annotations), nil
			if !IsEphemeral(claim) {
				claim.OwnerReferences = nil
			}
		}
	})}
}

// IsEphemeral reports whether a claim goes with its pod.
func IsEphemeral(claim *corev1.PersistentVolumeClaim) bool {
	owner := metav1.GetControllerOf(claim)
	return owner != nil && owner.Kind == "Pod"
}

// followed returns those annotations of a bound claim whose changes the controller acts on, or nil.
func followed(annotations map[string]string) (some map[string]string) {
	for _, key := range []string{
		move.AnnRequest, volume.AnnSchedule, standby.AnnInterval, standby.AnnBandwidth, standby.AnnMaxAge, standby.AnnFailover, wire.AnnMaxPause,
	} {
		if value, ok := annotations[key]; ok {
			some = labels.Merge(some, labels.Set{key: value})
		}
	}
	return some
}

// Naming returns a claim whose volumeName is the volume's PV.
func (c Claims) Naming(v volume.Volume) (*corev1.PersistentVolumeClaim, bool) {
	if claim, ok := c.Get(v.Claim.String()); ok && v.PV != "" && claim.Spec.VolumeName == v.PV {
		return claim, true
	}
	if others := c.ByIndex(indexVolume, v.PV); len(others) > 0 {
		return others[0], true
	}
	return nil, false
}

// ClonesOf returns the claims that wait to be made as copies of a claim of this name.
func (c Claims) ClonesOf(source volume.Claim) []*corev1.PersistentVolumeClaim {
	return c.ByIndex(indexSource, source.String())
}

// RestoredFrom returns the claims that wait to be made from the VolumeSnapshot with this namespace/name.
func (c Claims) RestoredFrom(snapshot string) []*corev1.PersistentVolumeClaim {
	return c.ByIndex(indexSnapshot, snapshot)
}
