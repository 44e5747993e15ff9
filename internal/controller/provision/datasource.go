package provision

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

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
	return ok && ref.group != "" && ref.group != volume.SnapshotGroup
}

// Resolve returns the volume, or the tree of the snapshot, that the claim is to be a copy of, or nil if it has no data source.
func Resolve(cache *kube.Cache, claim *corev1.PersistentVolumeClaim) (*volume.Volume, error) {
	ref, ok := referenceOf(claim)
	switch {
	case !ok:
		return nil, nil //nolint:nilnil // Having no source is not an error.
	case ref.namespace != claim.Namespace:
		return nil, errors.New("a dataSource in another namespace is not supported")
	case volume.SnapshotSource(claim) != "":
		return resolveSnapshot(cache, claim)
	case ref.group != "" || ref.kind != "PersistentVolumeClaim":
		return nil, fmt.Errorf("a %s is not supported as dataSource; name a PersistentVolumeClaim or a VolumeSnapshot to get a copy of it", ref.kind)
	}

	key := ref.namespace + "/" + ref.name
	pv, err := cache.SourceVolume(claim, "dataSource", key)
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

func resolveSnapshot(cache *kube.Cache, claim *corev1.PersistentVolumeClaim) (*volume.Volume, error) {
	key := volume.SnapshotSource(claim)
	from, err := cache.ReadySnapshot(key, claim.CreationTimestamp)
	if err != nil {
		return nil, fmt.Errorf("the dataSource cannot be used: %w", err)
	}
	if has, wants := resource.NewQuantity(from.Bytes(), resource.BinarySI), claim.Spec.Resources.Requests.Storage(); has.Cmp(*wants) > 0 {
		return nil, fmt.Errorf("VolumeSnapshot %s has the restoreSize %s, more than the %s requested; request at least as much", key, has, wants)
	}
	return new(from.Tree()), nil
}
