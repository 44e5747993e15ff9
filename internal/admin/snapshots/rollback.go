package snapshots

import (
	"context"
	"fmt"
	"slices"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/moving"
	"local-path-provisioner/internal/workload"
)

// Rollback is the request for some volumes that switch at the same time.
type Rollback struct {
	// PV is the one that it goes on.
	PV      string
	Request move.Request
}

// groups returns the volumes of the selected claims, with those together that pods tie together on one node.
// It warns of each claim of those pods that is left as it is.
func groups(ctx context.Context, s *admin.Session, p *moving.Planner, selection admin.Selection) ([][]volume.Volume, error) {
	names, err := selection.Resolve(ctx, s, &admin.Inventory{State: p.State})
	if err != nil {
		return nil, err
	}
	var volumes []volume.Volume
	var pvs []string
	for _, name := range names {
		pv, ok := p.Cache.VolumeOfClaim(s.Namespace + "/" + name)
		switch {
		case !ok:
			return nil, fmt.Errorf("there is no claim %.300q with a volume in namespace %s; a new claim can have a snapshot as its dataSource", name, s.Namespace)
		case volume.FromPV(pv).Shared:
			return nil, fmt.Errorf("claim %s is on a shared filesystem, where a volume has only one directory; give a new claim the snapshot as its dataSource", name)
		case !p.Cache.Nodes.IsReady(p.NodeOf(pv.Name)):
			return nil, fmt.Errorf("claim %s is at %s, and that node is gone or not Ready; a new claim can have a snapshot on another node as its dataSource",
				name, volume.FromPV(pv).Where())
		}
		v, err := p.Source(pv.Name, false)
		if err != nil {
			return nil, err
		}
		volumes, pvs = append(volumes, v), append(pvs, v.PV)
	}
	for _, other := range p.LeftOut(pvs) {
		s.Note("Warning: claim %s is used by the same pods, and keeps its data. If a database spans them, name it too, or their workload.", other.Claim)
	}
	return workload.Instants(volumes, func(v volume.Volume) volume.Volume { return v }, p.Pods), nil
}

// PlanRollback returns the requests that take the selected claims back to the snapshot of that name. The planner's cache must have Snapshots.
func PlanRollback(ctx context.Context, s *admin.Session, p *moving.Planner, selection admin.Selection, name string) (rollbacks []Rollback, err error) {
	named, err := Named(p.Cache, s.Namespace, name)
	if err != nil {
		return nil, err
	}
	all, err := groups(ctx, s, p, selection)
	if err != nil {
		return nil, err
	}
	for _, group := range all {
		r := Rollback{PV: group[0].PV, Request: move.Request{Snapshots: map[string]string{}}}
		for _, v := range group {
			one, ok := named[v.Claim.Name]
			if !ok {
				return nil, fmt.Errorf("claim %s has no snapshot %.300q; name only the claims that have one", v.Claim, name)
			}
			if err := one.CheckReady(); err != nil {
				return nil, err
			}
			if first := named[group[0].Claim.Name]; !one.Time().Equal(first.Time()) {
				s.Note("Warning: the snapshots of claims %s and %s are of different instants. A database that spans them may not start.", first.Claim, v.Claim)
			}
			r.Request.Snapshots[v.PV] = one.Object.Name
		}
		rollbacks = append(rollbacks, r)
	}
	return rollbacks, nil
}

// PlanUndo returns the requests that give the selected claims what they held before their last rollback.
func PlanUndo(ctx context.Context, s *admin.Session, p *moving.Planner, selection admin.Selection) (promotions []Rollback, err error) {
	all, err := groups(ctx, s, p, selection)
	if err != nil {
		return nil, err
	}
	finder, err := s.Finder(&admin.Inventory{State: p.State})
	if err != nil {
		return nil, err
	}
	for _, group := range all {
		var pvs, paths []string
		for _, v := range group {
			replaced, err := replacedCopy(ctx, finder, v)
			if err != nil {
				return nil, err
			}
			pvs, paths = append(pvs, v.PV), append(paths, replaced.Path)
		}
		promotions = append(promotions, Rollback{PV: pvs[0], Request: move.Promotion(group[0].Node.Name, pvs, paths)})
	}
	return promotions, nil
}

// replacedCopy returns the one that the volume had until its last switch, if that was a rollback.
func replacedCopy(ctx context.Context, finder copies.Finder, v volume.Volume) (copies.Copy, error) {
	list := fmt.Sprintf("`copies %s -n %s` lists the copies that it has, and `promote` switches to one", v.Claim.Name, v.Claim.Namespace)
	pv, _ := finder.Cache.Volumes.Get(v.PV)
	if pv.Annotations[move.AnnRolledBack] == "" {
		return copies.Copy{}, fmt.Errorf("claim %s has not been rolled back, or has been switched again since; %s", v.Claim, list)
	}
	found := finder.Ask(ctx, []string{v.Node.Name}, []volume.Volume{v}, &wire.Search{PV: v.PV})
	if err := found.Incomplete(); err != nil {
		return copies.Copy{}, err
	}
	// The epoch alone does not tell: a later move that was undone may have raised it, and have left a promoted target just below.
	retired := volume.RetiredPVName(v.PV, pv.Annotations[move.AnnSwitched])
	archived := wire.ArchiveDir + "/" + volume.DefaultName(retired, v.Claim.Namespace, v.Claim.Name)
	standIn, waiting := finder.Cache.Volumes.Get(retired)
	own := found.Of(v.PV)
	i := slices.IndexFunc(own, func(c copies.Copy) bool {
		replaced := c.Dir == archived || waiting && c.Is(volume.FromPV(standIn)) || c.Role == wire.Retired && c.Epoch == v.Epoch-1
		return replaced && c.HasMetadata && !c.Partial
	})
	if i < 0 {
		return copies.Copy{}, fmt.Errorf("what claim %s held before its rollback is kept for a day, and is no longer there; %s", v.Claim, list)
	}
	return own[i], nil
}
