package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/snapshots"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/workload"
)

// mostPaths keeps them well inside what a helper pod's request can carry.
const mostPaths = 30

// CleanPaths returns the paths of files in a volume as Export.Paths takes them.
func CleanPaths(typed []string) (paths []string, err error) {
	if len(typed) > mostPaths {
		return nil, fmt.Errorf("give --path at most %d times; a directory brings all that is in it", mostPaths)
	}
	for _, text := range typed {
		// A slash at the start stands for the volume's top.
		relative := strings.TrimLeft(text, "/")
		if err := wire.CheckSubpath(relative); err != nil {
			return nil, fmt.Errorf("--path: %w", err)
		}
		paths = append(paths, path.Clean(relative))
	}
	return paths, nil
}

// PlanSnapshotExport is PlanExport for the snapshot of that name. Its claims need not exist any more, and an empty selection takes them all.
// Given paths, the tar has only those files of one claim.
func PlanSnapshotExport(ctx context.Context, s *admin.Session, selection admin.Selection, name string, paths []string) (Export, error) {
	inv, err := s.ListSnapshots(ctx)
	if err != nil {
		return Export{}, err
	}
	chosen, err := chooseSnapshots(ctx, s, inv, selection, name)
	if err != nil {
		return Export{}, err
	}
	if len(paths) > 0 && len(chosen) > 1 {
		return Export{}, errors.New("--path takes files out of one claim; name that")
	}
	members, err := membersOf(ctx, s, inv, chosen)
	if err != nil {
		return Export{}, err
	}
	_, one := selection.One()
	several := !one && len(paths) == 0
	plan := Export{several: several, namesFailures: several, paths: paths}
	for i, m := range members {
		// Snapshots of one instant are on one node, and are imported on one node again.
		at := slices.IndexFunc(chosen, func(other snapshots.Snapshot) bool {
			return other.Time().Equal(chosen[i].Time()) && other.Node.Name == chosen[i].Node.Name
		})
		g := slices.IndexFunc(plan.groups, func(g group) bool { return g[0].PV == chosen[at].ID })
		if g < 0 {
			g, plan.groups = len(plan.groups), append(plan.groups, nil)
		}
		plan.groups[g] = append(plan.groups[g], m)
	}
	if len(plan.groups) > 1 {
		pods, err := workload.Pods(ctx, s.Client, inv.Cache, s.Namespace)
		if err != nil {
			return Export{}, fmt.Errorf("finding out which claims are used together: %w", err)
		}
		if plan.spanning = spanningPod(plan.groups, pods); plan.spanning != nil {
			s.Note("Warning: %s has claims whose snapshots are of different instants. A database that spans them may not recover from them.",
				workload.Describe(plan.spanning))
		}
	}
	return plan, nil
}

func chooseSnapshots(ctx context.Context, s *admin.Session, inv *admin.Inventory, selection admin.Selection, name string) (chosen []snapshots.Snapshot, err error) {
	named, err := snapshots.Named(inv.Cache, s.Namespace, name)
	if err != nil {
		return nil, err
	}
	claims := slices.Sorted(maps.Keys(named))
	if len(selection.Names) > 0 || selection.Selector != "" {
		if claims, err = selection.Resolve(ctx, s, inv); err != nil {
			return nil, err
		}
	}
	for _, claim := range claims {
		one, ok := named[claim]
		if !ok {
			return nil, fmt.Errorf("claim %s/%s has no snapshot %.300q", s.Namespace, claim, name)
		}
		if err := one.CheckReady(); err != nil {
			return nil, err
		}
		chosen = append(chosen, one)
	}
	return chosen, nil
}

// membersOf asks the nodes, whose metadata files describe each claim as it was.
func membersOf(ctx context.Context, s *admin.Session, inv *admin.Inventory, chosen []snapshots.Snapshot) (members []member, err error) {
	var scope snapshots.Scope
	for _, one := range chosen {
		scope.Sites = append(scope.Sites, one.Node.Name)
	}
	survey, err := snapshots.Find(ctx, s, inv, scope)
	if err != nil {
		return nil, err
	}
	for _, one := range chosen {
		seen := survey.Snapshots[slices.IndexFunc(survey.Snapshots, func(other snapshots.Snapshot) bool { return other.Content == one.Content })]
		if err := seen.CheckReady(); err != nil {
			return nil, err
		}
		if seen.OnDisk == nil {
			return nil, fmt.Errorf("VolumeSnapshot %s is at %s, and that node no longer exists", seen.ObjectName(), seen.Where())
		}
		m := member{Bound: kube.Bound{Volume: seen.Tree(), Metadata: &seen.OnDisk.Volume}}
		m.Claim = one.Claim
		members = append(members, m)
	}
	return members, nil
}
