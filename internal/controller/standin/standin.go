// Package standin keeps claims from binding to the PVs that only stand for a directory, also those that an earlier release made or someone has edited.
package standin

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
)

// Sealer gives each stand-in the form of volume.Sealed.
type Sealer struct{ loop.Env }

// Run works until ctx ends.
func (s Sealer) Run(ctx context.Context) {
	queue := loop.NewQueue(s.Log)
	s.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		if !change.Gone && volume.IsStandIn(change.Object) {
			queue.Add(change.Object.Name)
		}
	})
	queue.Run(ctx, 1, s.seal)
}

func (s Sealer) seal(ctx context.Context, name string) error {
	pv, ok := s.Cache.OurVolume(name)
	if !ok || !volume.IsStandIn(pv) || pv.Status.Phase == corev1.VolumeBound {
		return nil
	}
	if _, named := s.Cache.Claims.Naming(volume.FromPV(pv)); named {
		// An admin is binding it by hand.
		return nil
	}
	sealed := volume.Sealed(pv)
	if equality.Semantic.DeepEqual(pv, sealed) {
		return nil
	}
	ref := sealed.Spec.ClaimRef
	patch := kube.Fields{
		"metadata": kube.Fields{"resourceVersion": pv.ResourceVersion, "labels": sealed.Labels, "annotations": sealed.Annotations},
		"spec": kube.Fields{
			"storageClassName": sealed.Spec.StorageClassName, "persistentVolumeReclaimPolicy": sealed.Spec.PersistentVolumeReclaimPolicy,
			"claimRef": kube.Fields{"apiVersion": ref.APIVersion, "kind": ref.Kind, "namespace": ref.Namespace, "name": ref.Name, "uid": ref.UID, "resourceVersion": nil},
		},
	}
	// A change that got there first brings the PV back here.
	return kube.IgnoreStale(kube.Patch(ctx, s.Client.CoreV1().PersistentVolumes().Patch, name, patch))
}
