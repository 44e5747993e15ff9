//go:build linux

package simulation

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
)

// This file holds what admins and their tools do to our PVs.

// someRecord returns nil if no move is under way.
func (w *world) someRecord() *corev1.PersistentVolume {
	return pick(w, slices.DeleteFunc(all[*corev1.PersistentVolume](w.api), func(pv *corev1.PersistentVolume) bool {
		return pv.Annotations[move.AnnFirst] == ""
	}))
}

func (w *world) cancelMove() bool {
	record := w.someRecord()
	if record == nil {
		return false
	}
	w.step("delete %s", record.Name)
	w.api.remove(byAdmin, record)
	return true
}

func (w *world) removeRecord() bool {
	record := w.someRecord()
	if record == nil {
		return false
	}
	w.step("delete %s, and remove its finalizers", record.Name)
	edit(w.api, byAdmin, record, func(pv *corev1.PersistentVolume) { pv.Finalizers = nil })
	w.api.remove(byAdmin, record)
	return true
}

func (w *world) applySavedRecord() bool {
	saved := pick(w, w.savedRecords)
	if saved == nil || w.api.pv(saved.Name) != nil {
		return false
	}
	state, err := move.Of(saved)
	w.check(err)
	w.step("apply %s as it was saved while move %s was %s", saved.Name, state.ID, state.Phase)
	record := clone(saved)
	record.ResourceVersion = ""
	w.api.add(byAdmin, record)
	return true
}

func (w *world) setPolicies() bool {
	policy := corev1.PersistentVolumeReclaimDelete
	if w.chance(4) {
		policy = corev1.PersistentVolumeReclaimRetain
	}
	w.step("set every PV's policy to %s", policy)
	for _, pv := range all[*corev1.PersistentVolume](w.api) {
		edit(w.api, byAdmin, pv, func(pv *corev1.PersistentVolume) { pv.Spec.PersistentVolumeReclaimPolicy = policy })
	}
	return true
}

// dropClaimRefs also has the admin bind the claims again that this has left Lost.
func (w *world) dropClaimRefs() bool {
	whole := w.chance(2)
	if whole {
		w.step("drop every PV's claimRef")
	} else {
		w.step("drop the uid of every PV's claimRef")
	}
	for _, pv := range all[*corev1.PersistentVolume](w.api) {
		edit(w.api, byAdmin, pv, func(pv *corev1.PersistentVolume) {
			if whole || pv.Spec.ClaimRef == nil {
				pv.Spec.ClaimRef = nil
			} else {
				pv.Spec.ClaimRef.UID = ""
			}
		})
	}
	w.after(w.between(time.Second, 10*time.Second), w.rebindLostClaims)
	return true
}

func (w *world) rebindLostClaims() {
	for _, claim := range all[*corev1.PersistentVolumeClaim](w.api) {
		if pv := w.api.pv(claim.Spec.VolumeName); pv != nil && claim.Status.Phase == corev1.ClaimLost {
			w.step("  the admin binds %s again", claim.Name)
			edit(w.api, byAdmin, pv, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = referenceTo(claim) })
		}
	}
}
