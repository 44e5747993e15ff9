package provision

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestStandbyOfADeletedVolume(t *testing.T) {
	for name, c := range map[string]struct {
		archive, appliedAgain, dataKept, unprepared bool
		want                                        string
	}{
		"the volume was wiped":             {want: "wiped"},
		"it was archived":                  {archive: true, want: "wiped"},
		"it could not be wiped":            {dataKept: true, want: "wiped"},
		"it could not be archived":         {archive: true, dataKept: true, want: "archived"},
		"its PV came from a saved copy":    {appliedAgain: true, dataKept: true, want: "archived"},
		"its standby was still being made": {unprepared: true, want: "rolled back"},
	} {
		v := kubetest.Volume("db", "a", "db")
		v.Archive, v.Epoch = c.archive, 3
		standby := kubetest.Standby(v, "b", v.PV)
		standby.Prepared, standby.Copy.Epoch = !c.unprepared, 1
		pv := kubetest.WithStandby(kubetest.PV(v, corev1.VolumeReleased), standby)
		if c.appliedAgain {
			pv.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:local":{}}}`)}}
		}
		client, disks := kubetest.Client(pv, kubetest.Node("b", "b")), &kubetest.Disks{}
		cache, operations := kubetest.Watch(t, client)
		d := Deleter{Env: loop.Env{Client: client, Cache: cache, Operations: operations, Runner: disks}, Reservations: reservation.NewStore(cache, operations)}
		// The second try is that of a controller which has died before the PV went.
		for range 2 {
			if err := d.RemoveStandby(t.Context(), pv, c.dataKept); err != nil {
				t.Fatal(err)
			}
		}

		var got string
		switch standIn, err := client.CoreV1().PersistentVolumes().Get(t.Context(), standby.RemovalPVName(), metav1.GetOptions{}); {
		case err != nil && disks.Ran(task.Standby) > 0:
			got = "rolled back"
		case err != nil || volume.FromPV(standIn).Epoch != v.Epoch:
			got = "left"
		case volume.FromPV(standIn).Archive:
			got = "archived"
		default:
			got = "wiped"
		}
		if got != c.want {
			t.Errorf("%s: the standby is %s, want %s", name, got, c.want)
		}
	}
}

func TestStandbyIsWipedOnlyIfItsVolumeIsThereOrDeleted(t *testing.T) {
	v := kubetest.Volume("db", "a", "db")
	standby, a := kubetest.Standby(v, "b", v.PV), kubetest.Node("a", "a")
	bound := kubetest.PV(v, corev1.VolumeBound)
	failover := move.Move{Request: move.Request{DataIsThere: true}, Volumes: []move.Volume{{Source: v, Target: standby.Copy}}}
	for name, c := range map[string]struct {
		cluster []runtime.Object
		missing bool
		want    string
	}{
		"the volume is there":   {cluster: []runtime.Object{a, bound}, want: "wiped"},
		"its PV is about to go": {cluster: []runtime.Object{a, kubetest.WithStandby(kubetest.PV(v, corev1.VolumeReleased), standby)}, want: "wiped"},
		"its disk is missing":   {cluster: []runtime.Object{a, bound}, missing: true, want: "waits"},
		"its node is gone":      {cluster: []runtime.Object{bound}, want: "kept"},
		"a failover needs it":   {cluster: []runtime.Object{a, bound, failover.Record(failover.Volumes[0], kubetest.Provisioner)}, want: "waits"},
	} {
		disks := &kubetest.Disks{}
		if c.missing {
			disks.Show("a", wire.BaseReport{Refusals: map[string]wire.RefusalError{"db": {Kind: wire.Missing}}})
		}
		if got := deleteSpare(t, disks, move.Removal(standby, 0, kubetest.Provisioner), append(c.cluster, kubetest.Node("b", "b"))...); got != c.want {
			t.Errorf("%s: the standby is %s, want %s", name, got, c.want)
		}
	}
}
