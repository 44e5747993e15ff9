package standby

import (
	"slices"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/workload"
)

// dutiesOf returns all that a node has to do.
func (s *Syncs) dutiesOf(node string, groups []group) (duties wire.Duties) {
	for _, g := range groups {
		switch {
		case !s.isSynced(g):
		case g.source == node:
			duties.Sources = append(duties.Sources, s.sourceDuty(g))
		case g.standby == node:
			duties.Standbys = append(duties.Standbys, s.standbyDuty(g))
		}
	}
	return duties
}

// isSynced reports whether a group's standbys are to follow their volumes now.
func (s *Syncs) isSynced(g group) bool {
	unfit := func(m member) bool { return !m.standby.Prepared || volume.DiskStateOf(m.pv) == volume.Outdated }
	if !g.policy.Wanted() || g.source == g.standby || g.any(unfit) {
		return false
	}
	running, moving := g.runningMove(s.Cache)
	// A standby that is being promoted stays as it is.
	return !moving || !running.DataIsThere && !slices.Contains([]move.Phase{move.Promoting, move.Switching}, running.Phase)
}

func (s *Syncs) sourceDuty(g group) wire.Duty {
	duty := wire.Duty{Group: g.name, Peer: s.syncers.Peer(g.standby), Interval: g.policy.Interval, Bandwidth: g.policy.Bandwidth}
	// A request that has outlived its move would keep the source waiting for the workload to end.
	if running, moving := g.runningMove(s.Cache); moving && running.ToStandby && running.Phase == move.LastPass {
		duty.LastSync = s.lastSyncOf(g.name)
	}
	var copied []workload.Copied
	for _, m := range g.members {
		duty.Members = append(duty.Members, wire.SyncMember{Base: m.Root(), Path: m.Path, Proof: m.Proof()})
		copied = append(copied, workload.Copied{Volume: m.Volume, Annotations: m.claim.Annotations, StorageClass: m.claim.Class})
	}
	if pause, err := workload.PauseFor(copied, s.pods.Using(g.claimRefs()...), true); err != nil {
		duty.Pause.Forbidden = err.Error()
	} else {
		duty.Pause = *pause
	}
	return duty
}

func (s *Syncs) standbyDuty(g group) wire.Duty {
	duty := wire.Duty{Group: g.name, Peer: s.syncers.Peer(g.source)}
	for _, m := range g.members {
		at := m.standby.Copy
		member := wire.SyncMember{Base: at.Root(), Path: at.Path, Proof: m.Proof(), Size: m.pv.Spec.Capacity.Storage().String()}
		if !m.standby.Vacated.IsZero() {
			member.Vacated = wire.Vacated{Epoch: at.Epoch, At: m.standby.Vacated}
		}
		duty.Members = append(duty.Members, member)
	}
	return duty
}
