package cli

import (
	"context"
	"errors"
	"fmt"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/snapshots"
)

// restoreSnapshots gives the snapshots that only their disks know of their objects, and returns those.
func (o restoreOptions) restoreSnapshots(ctx context.Context, s *session) (objects []any, err error) {
	inv, err := s.ListSnapshots(ctx)
	if err != nil {
		return nil, err
	}
	if err := inv.CheckNode(o.where.Node); err != nil {
		return nil, err
	}
	scope := snapshots.Scope{Sites: onlySite(o.where.Node), Besides: o.where}
	if o.where.Shared {
		scope.Sites = []string{admin.SharedSite}
	}
	plans, failures := snapshots.PlanRecovery(ctx, s.Session, inv, scope, o.Namespace)
	for _, plan := range plans {
		var err error
		if !o.DryRun {
			err = plan.Apply(ctx, s.Session)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("the snapshot at %s: %w", printable(plan.From.Where()), err))
			continue
		}
		objects = append(objects, withKinds([]*snapshotv1.VolumeSnapshot{plan.Object}, plan.Content)...)
		o.tell(s, printable(plan.From.Where()), printable("VolumeSnapshot "+plan.Object.Namespace+"/"+plan.Object.Name))
	}
	return objects, failures
}
