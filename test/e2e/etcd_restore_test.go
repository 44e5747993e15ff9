//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

func TestEtcdRestoreDestroysNothingThatWasMovedSince(t *testing.T) {
	e := kit.Exclusive(t).InstallWithMoves(kit.WithoutLeaderElection(), gatedSetup())
	openGate(e, kit.Node2)
	local, hostPath := localAndHostPath(e)
	// The backup finds two moves waiting for a budget, one behind its fence, and one not asked for yet.
	claims := []string{"waiting-local", "waiting-hostpath", "fenced", "unmoved"}
	dirs := provisionFilled(e, map[string]kit.ClaimOption{"waiting-local": local, "waiting-hostpath": hostPath, "fenced": hostPath, "unmoved": hostPath})
	beginWaitingMoves(e, "waiting-local", "waiting-hostpath")
	beginFencedMove(e, "fenced")
	e.StartPod("unmoved", "unmoved")
	e.SaveEtcd()

	liftBudget(e)
	e.DeletePod("fenced")
	adminWant(e, 0, moveArgs(e, "unmoved", "--to-node", kit.Node1, "--yes"))
	archives := map[string]string{}
	for _, claim := range claims {
		e.AwaitEvent(claim, "Normal Moved")
		archives[claim] = kit.DirOf(awaitArchivePV(e, e.Claim(claim).Spec.VolumeName))
		e.WriteFile(kit.Node1, dirs[claim]+"/f", "newest")
	}
	e.RestoreEtcd()
	// A kubelet makes an empty directory where the volume was. The pod that is back may not start, if its last container is still known.
	e.RunPod("waiting-hostpath", "test ! -e /data/f")
	liftBudget(e)
	e.Kubectl("delete", "pod", "fenced")

	advice := map[string]string{}
	for _, claim := range claims {
		e.Part(claim+" is reported", func() {
			advice[claim] = awaitWarningKeeping(e, claim, "DisksAhead", dirs[claim]+"/f", "newest")
			e.AwaitPVGone(recordName(e, claim))
			wantKept(e, dirs[claim]+"/f", "newest")
		})
	}
	if t.Failed() {
		return
	}
	if !volume.Fenced(e.AwaitBound("fenced")) {
		t.Error("a fence was lifted, so that pods can start on the older copy")
	}
	awaitMetric(e, float64(len(claims)), "local_path_volume_disk_state", "state=Outdated")
	report := adminWant(e, 1, []string{"doctor"}, "ahead").Output()
	for _, claim := range claims {
		if !strings.Contains(report, "promote "+claim) {
			t.Errorf("doctor does not name the command for %s", claim)
		}
	}

	for _, claim := range claims {
		e.Part(claim+" is promoted", func() {
			// The directory that a kubelet has made is listed too, since the workload may have written to it.
			copies := map[string]listedCopy{}
			for _, item := range allCopies(e, claim) {
				copies[item.Node+item.Path] = item
			}
			newer, older := copies[kit.Node1+dirs[claim]], copies[kit.Node2+archives[claim]]
			if newer.Role != "current" || newer.InUse || newer.Epoch <= older.Epoch || older.Role != "retired" {
				e.T.Errorf("the copies are %+v", copies)
			}
			promoteAsAdvised(e, advice[claim])
			wantServed(e, claim, kit.Node1, "newest")
			wantFile(e, kit.Node2, archives[claim]+"/f", claim)
		})
	}
	awaitMetric(e, 0, "local_path_volume_disk_state", "state=Outdated")
}
