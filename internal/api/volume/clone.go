package volume

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// SnapshotGroup is the API group of VolumeSnapshots.
const SnapshotGroup = "snapshot.storage.k8s.io"

// CloneSource returns the namespace/name of the claim that this one is to be a copy of, or "".
func CloneSource(claim *corev1.PersistentVolumeClaim) string {
	return dataSource(claim, "", "PersistentVolumeClaim")
}

// SnapshotSource returns the namespace/name of the VolumeSnapshot that the claim is to be a copy of, or "".
func SnapshotSource(claim *corev1.PersistentVolumeClaim) string {
	return dataSource(claim, SnapshotGroup, "VolumeSnapshot")
}

func dataSource(claim *corev1.PersistentVolumeClaim, group, kind string) string {
	// Kubernetes fills dataSource in from a dataSourceRef that names no namespace, and not from one that does.
	source := claim.Spec.DataSource
	if ref := claim.Spec.DataSourceRef; source == nil && ref != nil && (ref.Namespace == nil || *ref.Namespace == claim.Namespace) {
		source = &corev1.TypedLocalObjectReference{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name}
	}
	if source == nil || source.Kind != kind || ptr.Deref(source.APIGroup, "") != group {
		return ""
	}
	return claim.Namespace + "/" + source.Name
}

// AskedInTime reports whether a clone or a snapshot was asked for while the Released PV of its source still had its claim.
// Before Kubernetes 1.29 a PV does not say when it was released, and only a reclaimable one counts.
func AskedInTime(asker metav1.Object, source *corev1.PersistentVolume) bool {
	if source.Status.Phase != corev1.VolumeReleased || FromPV(source).IsArchive() || FromPV(source).Of != "" {
		return false
	}
	if released := source.Status.LastPhaseTransitionTime; released != nil {
		return !released.Before(new(asker.GetCreationTimestamp()))
	}
	return Reclaimable(source)
}
