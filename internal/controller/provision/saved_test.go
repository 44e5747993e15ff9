package provision

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestAPVThatKubernetesHasBoundIsNoSavedCopy(t *testing.T) {
	for binder, want := range map[string]bool{"k3s": false, "kubectl-patch": true} {
		pv := kubetest.PV(kubetest.Volume("db", "n", "x"), corev1.VolumeReleased)
		pv.ManagedFields = []metav1.ManagedFieldsEntry{
			{Manager: "kubectl-local_path", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:claimRef":{"f:name":{}},"f:local":{}}}`)},
			{Manager: binder, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:claimRef":{"f:uid":{}}}}`)},
			{Manager: "k3s", Subresource: "status", FieldsV1: metav1.NewFieldsV1(`{"f:status":{"f:phase":{}}}`)},
		}
		if kept := (Deleter{Reservations: &reservation.Store{}}).appliedAgain(pv); kept != want {
			t.Errorf("with a UID from %s, kept is %t", binder, kept)
		}
	}
}
