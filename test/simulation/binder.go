//go:build linux

package simulation

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// bind does what Kubernetes' PV controller and its two protection controllers do.
// A claim takes only a PV that names it, and never one that is merely available.
func (w *world) bind() {
	for _, claim := range all[*corev1.PersistentVolumeClaim](w.api) {
		if claim.Annotations[volume.AnnBindCompleted] == "" {
			w.syncUnboundClaim(claim)
		} else {
			w.syncBoundClaim(claim)
		}
		if claim.DeletionTimestamp != nil && !w.hasPod(claim) {
			edit(w.api, byKubernetes, claim, func(c *corev1.PersistentVolumeClaim) { c.Finalizers = without(c.Finalizers, claimProtection) })
		}
	}
	for _, pv := range all[*corev1.PersistentVolume](w.api) {
		w.syncVolume(pv)
		if pv.DeletionTimestamp != nil && pv.Status.Phase != corev1.VolumeBound && slices.Contains(pv.Finalizers, volumeProtection) {
			edit(w.api, byKubernetes, pv, func(pv *corev1.PersistentVolume) { pv.Finalizers = without(pv.Finalizers, volumeProtection) })
		}
	}
}

func (w *world) hasPod(claim *corev1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(all[*corev1.Pod](w.api), func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != "" && kube.Uses(pod, volume.Claim{Namespace: claim.Namespace, Name: claim.Name})
	})
}

func (w *world) syncUnboundClaim(claim *corev1.PersistentVolumeClaim) {
	if claim.Spec.VolumeName != "" {
		if pv := w.api.pv(claim.Spec.VolumeName); pv != nil && (pv.Spec.ClaimRef == nil || storagehelpers.IsVolumeBoundToClaim(pv, claim)) {
			w.join(pv, claim)
		}
		return
	}
	for _, pv := range all[*corev1.PersistentVolume](w.api) {
		if pv.DeletionTimestamp == nil && storagehelpers.IsVolumeBoundToClaim(pv, claim) {
			w.join(pv, claim)
			return
		}
	}
	if claim.Annotations[volume.AnnSelectedNode] != "" && claim.Annotations[storagehelpers.AnnStorageProvisioner] == "" {
		edit(w.api, byKubernetes, claim, func(c *corev1.PersistentVolumeClaim) {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, storagehelpers.AnnStorageProvisioner, provisioner)
		})
	}
}

func (w *world) syncBoundClaim(claim *corev1.PersistentVolumeClaim) {
	pv := w.api.pv(claim.Spec.VolumeName)
	if pv != nil && (pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID == claim.UID) {
		w.join(pv, claim)
	} else if claim.Status.Phase != corev1.ClaimLost {
		edit(w.api, byKubernetes, claim, func(c *corev1.PersistentVolumeClaim) { c.Status.Phase = corev1.ClaimLost })
	}
}

func (w *world) join(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) {
	if pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID {
		edit(w.api, byKubernetes, pv, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = referenceTo(claim) })
	}
	w.setPhase(pv, corev1.VolumeBound)
	if claim.Status.Phase != corev1.ClaimBound {
		edit(w.api, byKubernetes, claim, func(c *corev1.PersistentVolumeClaim) {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, volume.AnnBindCompleted, "yes")
			c.Spec.VolumeName = pv.Name
			c.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: pv.Spec.AccessModes, Capacity: pv.Spec.Capacity}
		})
	}
}

func referenceTo(claim *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion,
	}
}

func (w *world) syncVolume(pv *corev1.PersistentVolume) {
	ref := pv.Spec.ClaimRef
	if ref == nil || ref.UID == "" {
		w.setPhase(pv, corev1.VolumeAvailable)
		return
	}
	switch claim := named[*corev1.PersistentVolumeClaim](w.api, ref.Namespace, ref.Name); {
	case claim == nil || claim.UID != ref.UID:
		w.setPhase(pv, corev1.VolumeReleased)
	case claim.Spec.VolumeName == "" || claim.Spec.VolumeName == pv.Name:
		// The claim's turn binds the two.
	case pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		w.setPhase(pv, corev1.VolumeReleased)
	default:
		edit(w.api, byKubernetes, pv, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "" })
	}
}

func (w *world) setPhase(pv *corev1.PersistentVolume, phase corev1.PersistentVolumePhase) {
	if pv.Status.Phase != phase {
		edit(w.api, byKubernetes, pv, func(pv *corev1.PersistentVolume) {
			pv.Status = corev1.PersistentVolumeStatus{Phase: phase, LastPhaseTransitionTime: new(stamp())}
		})
	}
}
