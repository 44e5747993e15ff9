package mover

import (
	"context"
	"fmt"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/events"
)

// fillFromSnapshots gives each target of a rollback all of its data while the workload runs. It has no last pass, so each source
// proves here that it is still the volume. A target that an earlier try has filled is only checked.
func (r *run) fillFromSnapshots(ctx context.Context) error {
	if r.filled {
		return nil
	}
	m := r.State()
	r.Tell("filling the new directory while the volume is in use")
	err := r.Each(ctx, func(ctx context.Context, _ int, v move.Volume) error {
		from, err := r.Cache.Nodes.LocateSnapshot(*v.Snapshot)
		if err != nil {
			return failed(fmt.Sprintf("%s cannot be read: %v", v.Chosen, err))
		}
		result, err := r.Runner.Run(ctx, m.Filling(v).FromSnapshot(from.Tree()), nil)
		if task.Refused(err, wire.Missing) {
			// As a refusal, it would be taken to mean that the volume is missing.
			return failed(fmt.Sprintf("%s cannot be read: %v", v.Chosen, err))
		} else if err != nil {
			return err
		}
		if result.Dropped != "" {
			r.Events.Warn(v.Source.Claim.Ref(), events.AttributesDropped, result.Dropped)
		}
		return r.Finder(m.Subject(v)).Prove(ctx, v.Source)
	})
	r.filled = err == nil
	return err
}
