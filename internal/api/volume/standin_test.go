package volume

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The controller writes a stand-in for as long as sealing changes it.
func TestSealingTwiceChangesNothing(t *testing.T) {
	for name, edit := range map[string]func(*corev1.PersistentVolume){
		"untouched":              func(*corev1.PersistentVolume) {},
		"no reference":           func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = nil },
		"no UID":                 func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "" },
		"no annotation":          func(pv *corev1.PersistentVolume) { delete(pv.Annotations, annStandsFor) },
		"an empty annotation":    func(pv *corev1.PersistentVolume) { pv.Annotations[annStandsFor] = "" },
		"a cut-short annotation": func(pv *corev1.PersistentVolume) { pv.Annotations[annStandsFor] = `{"claim":` },
	} {
		pv := Sealed(&corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: MovePVName("pv"), Annotations: map[string]string{AnnOf: "pv"}},
			Spec:       corev1.PersistentVolumeSpec{ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: "db", UID: "1"}},
		})
		edit(pv)
		once := Sealed(pv)
		if twice := Sealed(once); !equality.Semantic.DeepEqual(once, twice) {
			t.Errorf("with %s, the reference goes from %+v to %+v", name, once.Spec.ClaimRef, twice.Spec.ClaimRef)
		}
	}
}
