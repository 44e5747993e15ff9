package move

import (
	"testing"
	"time"

	"local-path-provisioner/internal/api/volume"
)

func TestTheRecordOfABackupStaysWithItsClaim(t *testing.T) {
	claim := volume.Claim{Namespace: "ns", Name: "db"}
	v := Volume{Source: volume.Volume{PV: "pv", Path: "/a/old"}, Target: volume.Volume{PV: "pv", Path: "/b/new", Epoch: 1}}
	want := volume.Backup{Time: time.Unix(1e9, 0).UTC(), ID: "id", Claim: claim.String()}
	pv := v.Source.ToPV(volume.PVOptions{Type: volume.Local})
	pv.Spec.ClaimRef, pv.Annotations[volume.AnnLastBackup] = claim.Ref(), want.Encode()

	// A move, a rollback and a failover all get their PV in this way.
	switched := Move{}.Switched(v, volume.WithFence(pv, true))
	if got, _ := volume.LastBackup(switched); got != want {
		t.Errorf("after a switch the PV has %+v", got)
	}
	if _, copied := volume.FromPV(switched).ToPV(volume.PVOptions{}).Annotations[volume.AnnLastBackup]; copied {
		t.Error("a PV that is made from the volume has the record too")
	}
	switched.Spec.ClaimRef.Name = "another"
	if got, ok := volume.LastBackup(switched); ok {
		t.Errorf("another claim of the PV has %+v", got)
	}
}
