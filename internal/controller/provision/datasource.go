package provision

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

const snapshotGroup = "snapshot.storage.k8s.io"

// reference is a claim's data source, from whichever of its two fields.
type reference struct {
	group, kind, namespace, name string
}

func referenceOf(claim *corev1.PersistentVolumeClaim) (reference, bool) {
	text := func(s *string, absent string) string {
		if s == nil || *s == "" {
			return absent
		}
		return *s
	}
	if ref := claim.Spec.DataSourceRef; ref != nil {
		return reference{text(ref.APIGroup, ""), ref.Kind, text(ref.Namespace, claim.Namespace), ref.Name}, true
	}
	if ref := claim.Spec.DataSource; ref != nil {
		return reference{text(ref.APIGroup, ""), ref.Kind, claim.Namespace, ref.Name}, true
	}
	return reference{}, false
}

// ForPopulator reports whether a volume populator, and not we, is to give the claim its volume.
func ForPopulator(claim *corev1.PersistentVolumeClaim) bool {
	ref, ok := referenceOf(claim)
	return ok && ref.group != "" && ref.group != snapshotGroup
}

// Resolve returns the volume that the claim is to be a copy of, or nil if it has no data source.
func Resolve(cache *kube.Cache, claim *corev1.PersistentVolumeClaim) (*volume.Volume, error) {
	ref, ok := referenceOf(claim)
	switch {
	case !ok:
		return nil, nil //nolint:nilnil // Having no source is not an error.
	case ref.group != "" || ref.kind != "PersistentVolumeClaim":
		return nil, fmt.Errorf("a %s is not supported as dataSource, since directories have no snapshots; "+
			"name a PersistentVolumeClaim to get a copy of it", ref.kind)
	case ref.namespace != claim.Namespace:
		return nil, errors.New("a dataSource in another namespace is not supported")
	}

	key := ref.namespace + "/" + ref.name
	pv, err := volumeOf(cache, claim, key)
	if err != nil {
		return nil, err
	}
	if pv == nil || !volume.MadeBy(pv, cache.Provisioner) || volume.PathOf(pv) == "" {
		return nil, fmt.Errorf("the dataSource claim %s does not have a volume of provisioner %s", key, cache.Provisioner)
	}
	if has, wants := pv.Spec.Capacity.Storage(), claim.Spec.Resources.Requests.Storage(); has.Cmp(*wants) > 0 {
		return nil, fmt.Errorf("the dataSource claim %s has %s, more than the %s requested; request at least as much", key, has, wants)
	}
	return new(volume.FromPV(pv)), nil
}

// volumeOf returns the PV of the source claim, or nil. If that claim was deleted after the clone was asked for,
// it is the PV that the claim has left, also where a new claim has its name by now.
func volumeOf(cache *kube.Cache, clone *corev1.PersistentVolumeClaim, key string) (*corev1.PersistentVolume, error) {
	source, exists := cache.Claims.Get(key)
	if !exists || clone.CreationTimestamp.Before(&source.CreationTimestamp) {
		left := slices.DeleteFunc(cache.Volumes.ReleasedBy(key), func(pv *corev1.PersistentVolume) bool { return !volume.AskedInTime(clone, pv) })
		if len(left) > 0 {
			return slices.MinFunc(left, func(a, b *corev1.PersistentVolume) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }), nil
		}
	}
	switch {
	case !exists:
		return nil, task.BlockedOn(key, "the dataSource claim %s does not exist", key)
	case source.DeletionTimestamp.Before(&clone.CreationTimestamp):
		return nil, fmt.Errorf("the dataSource claim %s is being deleted", key)
	case source.Status.Phase != corev1.ClaimBound:
		return nil, task.BlockedOn(key, "the dataSource claim %s is %s, and must be Bound", key, source.Status.Phase)
	}
	if pv, ok := cache.Volumes.Get(source.Spec.VolumeName); ok && volume.FromPV(pv).Claim.UID == source.UID {
		return pv, nil
	}
	return nil, nil //nolint:nilnil // The caller words it.
}
