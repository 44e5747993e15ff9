package standin

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestNoEditLetsAClaimBindToAStandInOrReclaimsIt(t *testing.T) {
	v := kubetest.Volume("db", "n", "db")
	part := move.Volume{Source: v, Target: v}
	record := move.Move{Volumes: []move.Volume{part}}.Record(part, kubetest.Provisioner)
	archived := kubetest.Volume("db", "n", ".archive/db")
	archived.PV = volume.ArchivePVName(v.PV)
	released := kubetest.PV(archived, corev1.VolumeReleased)
	released.Annotations[volume.AnnPurgeAfter] = "2030-01-31T00:00:00Z"
	for _, standIn := range []*corev1.PersistentVolume{record, released, volume.Sealed(released)} {
		for name, edit := range map[string]func(*corev1.PersistentVolume){
			"without its claim's UID": func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "" },
			"without its claim":       func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = nil },
			"with the policy Delete": func(pv *corev1.PersistentVolume) {
				pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
			},
		} {
			synctest.Test(t, func(t *testing.T) {
				pv := standIn.DeepCopy()
				pv.Status.Phase = corev1.VolumeReleased
				if edit(pv); volume.Reclaimable(pv) {
					t.Errorf("%s %s is reclaimable", pv.Name, name)
				}
				client := kubetest.Client(pv)
				cache, _ := kubetest.Watch(t, client)
				go Sealer{loop.Env{Client: client, Cache: cache, Log: kubetest.Log()}}.Run(t.Context())
				time.Sleep(time.Minute)
				now, err := client.CoreV1().PersistentVolumes().Get(t.Context(), pv.Name, metav1.GetOptions{})
				if err != nil {
					t.Fatal(err)
				}
				ref := now.Spec.ClaimRef
				if ref.UID == "" || len(validation.IsDNS1123Subdomain(ref.Name)) == 0 || now.Spec.StorageClassName == v.Class ||
					now.Labels["velero.io/exclude-from-backup"] != "true" || now.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
					t.Errorf("%s %s has become %+v", pv.Name, name, now)
				}
				if was, is := volume.FromPV(pv), volume.FromPV(now); is.Claim != was.Claim || is.Class != v.Class {
					t.Errorf("%s %s now stands for %+v", pv.Name, name, is)
				}
			})
		}
	}
}
