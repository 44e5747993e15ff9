package mover

import (
	"context"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/moving"
)

// forewarn tells a move's claims, before anything is copied, what will hold it up and what its plan could not check.
func (m *Mover) forewarn(ctx context.Context, planner *moving.Planner, plan move.Move) error {
	blockers, err := planner.Blockers(ctx, m.Client, plan)
	if err != nil {
		return err
	}
	unchecked, err := moving.Unchecked(ctx, m.Client, plan.Volumes[0].Source.Claim.Namespace)
	if err != nil {
		return err
	}
	for _, source := range plan.Sources() {
		for _, blocker := range blockers {
			m.Events.Warn(source.Claim.Ref(), events.MoveWillWait, "the move begins, and will wait before it stops the workload: "+blocker)
		}
		if unchecked != "" {
			m.Events.Warn(source.Claim.Ref(), events.MoveUnchecked,
				"the move begins, but "+unchecked+"; this release's chart with allowMove, or its deploy/move, grants that to the controller")
		}
	}
	return nil
}
