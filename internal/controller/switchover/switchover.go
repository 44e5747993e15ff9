// Package switchover takes a group of claims from one copy of their volumes to another:
//
//	Fence → StopPods → (the driver's last changes) → ConfirmFences → Promote → Point → ScheduleRetirement
//
// Until Promote has succeeded, PutBack undoes it. Every step can be repeated, and keeps what it must remember in the Record.
//
// It decides nothing. Its driver fills the new copies, says when each step is due, and chooses what follows a failure. Package mover
// drives it for a move, a promotion, a rollback and a failover.
package switchover

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/controller/loop"
)

// Procedure works on the volumes of one record.
type Procedure struct {
	loop.Env
	*Record
}

// Each works on all volumes at once, and stops at the first failure.
func (p Procedure) Each(ctx context.Context, work func(ctx context.Context, i int, v move.Volume) error) error {
	group, ctx := errgroup.WithContext(ctx)
	volumes := p.State().Volumes
	for i, v := range volumes {
		group.Go(func() error {
			err := work(ctx, i, v)
			if err != nil && len(volumes) > 1 {
				// Every claim of the group is told of it.
				return fmt.Errorf("claim %s: %w", v.Source.Claim, err)
			}
			return err
		})
	}
	return group.Wait()
}
