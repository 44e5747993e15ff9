package orphans

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func foundStandby(dir string, readAt time.Time) wire.Found {
	m := &wire.Metadata{PV: "pvc-db", UnfinishedCopy: true, Standing: wire.Standing{Role: wire.Standby, ReadAt: readAt}}
	return wire.Found{Dir: dir, UnfinishedCopy: true, Metadata: m}
}

func TestARecordedStandbyIsNeitherListedNorRemoved(t *testing.T) {
	for _, dir := range []string{"db", "another-name"} {
		objects := admintest.Bound("db", "n1")
		standby := volume.Standby{ID: "s", Group: "pvc-db", Copy: kubetest.Volume("db", "n2", dir), Prepared: true}
		objects[1].(*corev1.PersistentVolume).Annotations[volume.AnnStandbyCopy] = standby.Encode()
		c, onDisk := admintest.New(t, objects...), foundStandby(dir, time.Now())
		c.Disks.Show("n2", wire.BaseReport{Found: []wire.Found{onDisk}})
		if found, err := Scan(t.Context(), c.Session, Scope{}); err != nil || len(found) > 0 {
			t.Errorf("%s: found %v, with the error %v", dir, found, err)
		}
		_, err := Pick(t.Context(), c.Session, Scope{Node: "n2"}, []string{standby.Copy.Path})
		admintest.WantError(t, "pick", err, "is the standby of claim ns/db")
		// It was listed before the PV recorded it.
		removal := Removal{Orphan: New("n2", kubetest.Base, onDisk), SeparateDisks: true}
		admintest.WantError(t, "remove", removal.Run(t.Context(), c.Session), "is the standby of claim ns/db")
	}
}

func TestAnUnrecordedStandbyIsListedAsOne(t *testing.T) {
	for want, readAt := range map[string]time.Time{"standby": time.Unix(1000, 0), "partial-standby": {}} {
		c := admintest.New(t)
		c.Disks.Show("n2", wire.BaseReport{Found: []wire.Found{foundStandby("db", readAt)}})
		found, err := Scan(t.Context(), c.Session, Scope{})
		if err != nil || len(found) != 1 || found[0].Kind() != want || !found[0].AsOf.Equal(readAt) {
			t.Errorf("want a %s, and found %+v, with the error %v", want, found, err)
		}
	}
}
