package provision

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/nodeloss"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestStaleCacheWipesNothing(t *testing.T) {
	cached := kubetest.PV(kubetest.Volume("db", "n", "x"), corev1.VolumeReleased)
	for name, change := range map[string]func(*corev1.PersistentVolume){
		"":            func(*corev1.PersistentVolume) {},
		"gone":        func(pv *corev1.PersistentVolume) { pv.Name = "another" },
		"made again":  func(pv *corev1.PersistentVolume) { pv.UID = "another" },
		"bound again": func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeBound },
		"retained": func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		},
		"wiped already": func(pv *corev1.PersistentVolume) { pv.DeletionTimestamp, pv.Finalizers = new(metav1.Now()), nil },
	} {
		live := cached.DeepCopy()
		change(live)
		if _, err := (Deleter{Env: loop.Env{Client: kubetest.Client(live)}}).Current(t.Context(), cached); errors.Is(err, task.ErrSkip) != (name != "") {
			t.Errorf("%q gives %v", name, err)
		}
	}
}

func TestNodeThatOnlyTheCacheLacksIsNotGone(t *testing.T) {
	pv := kubetest.PV(kubetest.Volume("db", "n", "x"), corev1.VolumeReleased)
	cache, operations := kubetest.Watch(t, kubetest.Client(pv))
	for node, want := range map[string]bool{"n": false, "other": true} {
		d := Deleter{Env: loop.Env{Cache: cache}, Reservations: reservation.NewStore(cache, operations), Absence: nodeloss.NewAbsence(kubetest.Client(kubetest.Node(node, node)), cache.Nodes, 0)}
		_, err := d.Decide(t.Context(), pv, config.Config{})
		if _, goes := errors.AsType[KeptError](err); err == nil || goes != want {
			t.Errorf("with node %s: %v", node, err)
		}
	}
}

func TestOnlyASavedPVThatHasHadNoClaimIsKept(t *testing.T) {
	created := metav1.Now()
	rancher := func(pv *corev1.PersistentVolume) { pv.Annotations, pv.Spec.ClaimRef.ResourceVersion = nil, "1" }
	for name, c := range map[string]struct {
		edit func(*corev1.PersistentVolume)
		kept bool
	}{
		"ours":                      {func(*corev1.PersistentVolume) {}, true},
		"the Rancher provisioner's": {rancher, true},
		"on Kubernetes 1.28":        {func(pv *corev1.PersistentVolume) { pv.Status.LastPhaseTransitionTime = nil }, true},
		"made by hand":              {func(pv *corev1.PersistentVolume) { pv.Annotations = nil }, false},
		"stored by the controller":  {func(pv *corev1.PersistentVolume) { pv.ManagedFields[0].Manager = task.Binary }, false},
		"only edited by kubectl": {func(pv *corev1.PersistentVolume) {
			pv.ManagedFields[0].FieldsV1 = metav1.NewFieldsV1(`{"f:local.path.provisioner/x":{}}`)
		}, false},
		"released an hour afterwards": {func(pv *corev1.PersistentVolume) { pv.CreationTimestamp.Time = created.Add(-time.Hour) }, false},
	} {
		pv := kubetest.PV(kubetest.Volume("db", "n", "x"), corev1.VolumeReleased)
		pv.CreationTimestamp, pv.Status.LastPhaseTransitionTime = created, &created
		pv.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl-create", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:local":{}}}`)}}
		c.edit(pv)
		if kept := (Deleter{Reservations: &reservation.Store{}}).appliedAgain(pv); kept != c.kept {
			t.Errorf("%s: kept is %t", name, kept)
		}
	}
}
