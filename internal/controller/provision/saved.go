package provision

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// releasedWithin is the time that Kubernetes gets to release a new PV whose claim does not exist.
const releasedWithin = time.Minute

// appliedAgain reports whether a Released PV is a saved one that someone has created again, and that has had no claim
// since. Kubernetes releases such a PV at once, often before its claim has been applied too. No user deleted a claim.
func (d Deleter) appliedAgain(pv *corev1.PersistentVolume) bool {
	v, ref := volume.FromPV(pv), pv.Spec.ClaimRef
	if ref == nil || v.IsArchive() || d.Reservations.SeenBound(pv) || boundByKubernetes(pv) {
		return false
	}
	// The library names a PV after its claim's UID, and refers to the claim with a resource version.
	provisioned := v.Base != "" || pv.Name == "pvc-"+string(ref.UID) && ref.ResourceVersion != ""
	released := pv.Status.LastPhaseTransitionTime
	return provisioned && slices.ContainsFunc(pv.ManagedFields, createdByAnother) &&
		(released == nil || released.Sub(pv.CreationTimestamp.Time) < releasedWithin)
}

// boundByKubernetes reports whether the PV got its claim's UID from whoever sets its phase, and so has had a claim, also if no
// controller saw that. The PV of an import or a restore is made without a UID, under whatever name the command's program has.
func boundByKubernetes(pv *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(pv.ManagedFields, func(binder metav1.ManagedFieldsEntry) bool {
		setsPhase := func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == binder.Manager && entry.Subresource == "status" && owns(entry, "phase")
		}
		return owns(binder, "claimRef") && owns(binder, "uid") && !created(binder) && slices.ContainsFunc(pv.ManagedFields, setsPhase)
	})
}

// The Rancher provisioner's binary has our name.
func createdByProvisioner(entry metav1.ManagedFieldsEntry) bool {
	return created(entry) && entry.Manager == task.Binary
}

func createdByAnother(entry metav1.ManagedFieldsEntry) bool {
	return created(entry) && entry.Manager != task.Binary
}

// created goes by the PV's source, which cannot be changed later.
func created(entry metav1.ManagedFieldsEntry) bool {
	return owns(entry, "local") || owns(entry, "hostPath")
}

// owns reports whether the entry has a field of this name, at any depth.
func owns(entry metav1.ManagedFieldsEntry, field string) bool {
	return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`":`))
}

// howToRebind words the patch that binds a PV to a claim with another UID. It also serves a claim that is Lost.
func howToRebind(pv string, claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf(`to bind the two, run: kubectl patch pv %s -p '{"spec":{"claimRef":{"namespace":%q,"name":%q,"uid":%q}}}'`,
		pv, claim.Namespace, claim.Name, claim.UID)
}
