package ownership_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership"
)

func TestStandbyHoldsItsDirectoryAgainstAllButItsOwnRemoval(t *testing.T) {
	db := kubetest.Volume("db", "n", "ns/db")
	standby := kubetest.Standby(db, "m", db.PV)
	s := stateOf(t, kubetest.WithStandby(kubetest.PV(db, corev1.VolumeBound), standby))

	for dir, reason := range map[string]string{"ns/db": "the standby of PV pvc-db", "ns": "the standby of PV pvc-db", "ns/db/x": "the standby of PV pvc-db", "ns/db2": ""} {
		d := ownership.Directory{Volume: kubetest.Volume("other", "m", dir)}
		d.Claim.Name = db.Claim.Name
		_, err := s.MayTake(d)
		wantRefusal(t, "taking "+dir, err, reason)
		wantRefusal(t, "moving to "+dir, s.Alone(d), reason)
		d.Orphan = true
		wantRefusal(t, "removing the orphan "+dir, s.MayDestroy(d), reason)
	}

	removal := func(s volume.Standby) ownership.Directory {
		return ownership.Directory{Volume: volume.FromPV(move.Removal(s, 0, kubetest.Provisioner))}
	}
	earlier := standby
	earlier.ID = "earlier"
	wantRefusal(t, "its removal", s.MayDestroy(removal(standby)), "")
	wantRefusal(t, "that of an earlier one", s.MayDestroy(removal(earlier)), "has that directory too")
	wantRefusal(t, "a move's copy in its place", s.Alone(ownership.Directory{Volume: standby.Copy}), "the standby of PV pvc-db")
	wantRefusal(t, "its promotion", s.AloneButForItself(ownership.Directory{Volume: standby.Copy}), "")
	wantRefusal(t, "wiping the volume", s.MayDestroy(ownership.Directory{Volume: db}), "")
}
