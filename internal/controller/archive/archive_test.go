package archive

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestOnlyOurReleasedArchiveIsPurgedAndNeverEarly(t *testing.T) {
	for name, edit := range map[string]func(*corev1.PersistentVolume){
		"":                      func(*corev1.PersistentVolume) {},
		"bound by hand":         func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeBound },
		"another provisioner's": func(pv *corev1.PersistentVolume) { pv.Annotations[volume.AnnProvisionedBy] = "theirs" },
		"outside the archive":   func(pv *corev1.PersistentVolume) { pv.Spec.Local.Path = kubetest.Base + "/db" },
		"with a mistyped time":  func(pv *corev1.PersistentVolume) { pv.Annotations[volume.AnnPurgeAfter] = "tomorrow" },
	} {
		synctest.Test(t, func(t *testing.T) {
			v := kubetest.Volume("db", "n", "db")
			deleted := kubetest.PV(v, corev1.VolumeReleased)
			v.Path = volume.ArchivePath(v)
			pv := reminder(deleted, v, time.Now().Add(time.Hour).Format(time.RFC3339))
			pv.Status.Phase = corev1.VolumeReleased
			edit(pv)
			client := kubetest.Client(pv)
			cache, _ := kubetest.Watch(t, client)
			recorder, _ := kubetest.Events()
			go Keeper{loop.Env{Client: client, Cache: cache, Events: recorder, Log: kubetest.Log()}}.Run(t.Context())
			purgedAfter := func(wait time.Duration) bool {
				time.Sleep(wait)
				now, err := client.CoreV1().PersistentVolumes().Get(t.Context(), pv.Name, metav1.GetOptions{})
				return err == nil && volume.Reclaimable(now) && now.Annotations[volume.AnnPurgeAfter] == ""
			}
			if early, late := purgedAfter(59*time.Minute), purgedAfter(2*time.Minute); early || late != (name == "") {
				t.Errorf("an archive %s: purged before its time %t, after it %t", name, early, late)
			}
		})
	}
}
