package switchover

import (
	"context"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// ScheduleRetirement hands the copy that a volume has left to a stand-in, from where it goes the way of any deleted volume.
func (p Procedure) ScheduleRetirement(ctx context.Context, v move.Volume) error {
	m := p.State()
	if v.RetiredStandby != nil {
		if err := kube.EnsureVolume(ctx, p.Client, move.Retirement(*v.RetiredStandby, v.Target.Epoch-1, p.Cache.Provisioner)); err != nil {
			return err
		}
	}
	if m.HasTarget() {
		if err := p.callOffRemoval(ctx, v); err != nil {
			return err
		}
	}
	if vacated := m.Vacated(v, p.Cache.Provisioner); vacated != nil {
		return kube.EnsureVolume(ctx, p.Client, vacated)
	}
	return nil
}

// callOffRemoval deletes the stand-ins that would have archived or purged a copy which has become its volume again.
func (p Procedure) callOffRemoval(ctx context.Context, v move.Volume) error {
	for _, pv := range p.Cache.Volumes.StandingInFor(v.Source.PV) {
		spare, err := p.Finder(v.Source.PV).Located(volume.FromPV(pv))
		promoted := spare.Node.Name == v.Target.Node.Name && (spare.Path == v.Target.Path || spare.Path == v.Archived)
		if err == nil && promoted && !volume.IsRecord(pv) {
			if err := kube.DropVolume(ctx, p.Client, pv.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
