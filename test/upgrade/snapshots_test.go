//go:build upgrade

package upgrade

import (
	"path"
	"slices"

	"local-path-provisioner/test/kit"
)

const (
	snapshotName = "before"
	switchedBy   = "local.path.provisioner/moved-by"
)

// snapshotAndRollBack damages the volumes after a snapshot, and returns them as they are once they have been rolled back.
func snapshotAndRollBack(e *kit.Env, volumes []volume) (now []volume) {
	e.T.Helper()
	var claims []string
	for _, v := range volumes {
		claims = append(claims, v.claim)
	}
	admin(e, kit.Binary(), slices.Concat([]string{"snapshot", "--name", snapshotName}, claims)...)
	for _, v := range volumes {
		e.WriteFile(v.node(), path.Join(v.dir(), dataFile), "damaged")
	}
	admin(e, kit.Binary(), slices.Concat([]string{"rollback", "--to", snapshotName, "--yes"}, claims)...)
	for _, v := range volumes {
		e.DeleteSnapshot(snapshotName + "-" + v.claim)
		v.pv = e.AwaitBound(v.claim)
		if got := e.ReadFile(v.node(), path.Join(v.dir(), dataFile)); got != v.data {
			e.T.Errorf("after its rollback, claim %s holds %q, want %q", v.claim, got, v.data)
		}
		now = append(now, v)
	}
	for _, v := range now {
		e.AwaitPVGone(v.replacedPV())
		purgeNow(e, "archive-"+v.replacedPV())
	}
	return now
}

// replacedPV returns the name of the PV that archives what the volume held before its rollback.
func (v volume) replacedPV() string { return v.pv.Name + "-moved-" + v.pv.Annotations[switchedBy] }

// awaitRollbacksForgotten awaits the end of the snapshots and archives that snapshotAndRollBack has given up.
func awaitRollbacksForgotten(e *kit.Env, volumes []volume) {
	e.T.Helper()
	for _, v := range volumes {
		e.AwaitSnapshotGone(snapshotName + "-" + v.claim)
		e.AwaitPVGone("archive-" + v.replacedPV())
	}
}
