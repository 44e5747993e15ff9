package kube

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// SourceVolume returns the PV of the claim that a clone or a snapshot is to be made of, or nil. If that claim was deleted after the
// copy was asked for, it is the PV that the claim has left, also where a new claim has its name by now. role is what the asker calls it.
func (c *Cache) SourceVolume(asker metav1.Object, role, key string) (*corev1.PersistentVolume, error) {
	asked := asker.GetCreationTimestamp()
	source, exists := c.Claims.Get(key)
	if !exists || asked.Before(&source.CreationTimestamp) {
		left := slices.DeleteFunc(c.Volumes.ReleasedBy(key), func(pv *corev1.PersistentVolume) bool { return !volume.AskedInTime(asker, pv) })
		if len(left) > 0 {
			return slices.MinFunc(left, func(a, b *corev1.PersistentVolume) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }), nil
		}
	}
	switch {
	case !exists:
		return nil, task.BlockedOn(key, "the %s claim %s does not exist", role, key)
	case source.DeletionTimestamp.Before(&asked):
		return nil, fmt.Errorf("the %s claim %s is being deleted", role, key)
	case source.Status.Phase != corev1.ClaimBound:
		return nil, task.BlockedOn(key, "the %s claim %s is %s, and must be Bound", role, key, source.Status.Phase)
	}
	if pv, ok := c.Volumes.Get(source.Spec.VolumeName); ok && volume.FromPV(pv).Claim.UID == source.UID {
		return pv, nil
	}
	return nil, nil //nolint:nilnil // The caller words it.
}
