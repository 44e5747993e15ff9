package disposal

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/dispatch"
	"local-path-provisioner/internal/nodeloss"
)

func TestStaleCacheWipesNothing(t *testing.T) {
	cached := clustertest.PV(clustertest.Volume("db", "n", "x"), corev1.VolumeReleased)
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
		if _, err := (Disposer{Client: clustertest.Client(live)}).Current(t.Context(), cached); errors.Is(err, dispatch.ErrSkip) != (name != "") {
			t.Errorf("%q gives %v", name, err)
		}
	}
}

func TestNodeThatOnlyTheCacheLacksIsNotGone(t *testing.T) {
	pv := clustertest.PV(clustertest.Volume("db", "n", "x"), corev1.VolumeReleased)
	cache := clustertest.Cache(t, pv)
	for node, want := range map[string]bool{"n": false, "other": true} {
		d := Disposer{Cache: cache, Absence: nodeloss.NewAbsence(clustertest.Client(clustertest.Node(node, node)), cache.Nodes, 0)}
		_, err := d.Decide(t.Context(), pv, config.Config{})
		if _, goes := errors.AsType[SparedError](err); err == nil || goes != want {
			t.Errorf("with node %s: %v", node, err)
		}
	}
}
