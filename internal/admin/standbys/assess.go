package standbys

import (
	"context"
	"fmt"
	"slices"
	"time"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/moving"
)

// Assessment is what a group's failover would do.
type Assessment struct {
	Group Group
	// AsOf is the instant that its standbys hold, and Loss the most time's writes that they lack if the volumes' node is off.
	AsOf time.Time
	Loss time.Duration
}

// Assess asks the standbys' nodes, all at once. It returns the groups that can fail over, and why the others cannot.
func Assess(ctx context.Context, s *admin.Session, p *moving.Planner, groups []Group) (able []Assessment, refused []error) {
	all := make([]*Assessment, len(groups))
	for i, g := range groups {
		all[i] = &Assessment{Group: g}
	}
	outcomes := admin.InParallel(s, "looking at standbys", all, func(a *Assessment) error {
		// A planner is for one goroutine.
		own := &moving.Planner{State: p.State, Config: p.Config, Runner: p.Runner, AllowQuotas: p.AllowQuotas, Pods: p.Pods}
		plan, err := a.Group.plan(ctx, s, own)
		if err == nil {
			a.AsOf, a.Loss = plan.OldestData(), moving.Loss(ctx, s.Client, plan)
		}
		return err
	})
	for i, err := range outcomes {
		if err != nil {
			refused = append(refused, fmt.Errorf("%s cannot fail over: %w", admin.ClaimWords(groups[i].Claims()), err))
		} else {
			able = append(able, *all[i])
		}
	}
	return able, refused
}

func (g Group) plan(ctx context.Context, s *admin.Session, p *moving.Planner) (move.Move, error) {
	if !slices.ContainsFunc(g, func(m Member) bool { _, moves := p.Cache.MoveOf(m.PV); return moves }) {
		return p.Plan(ctx, g[0].PV, g.Request())
	}
	// The planner refuses a volume until its move has ended, so only the disks can be asked now.
	var plan move.Move
	finder, err := s.Finder(&admin.Inventory{State: p.State})
	if err != nil {
		return plan, err
	}
	var recorded []volume.Standby
	for _, m := range g {
		recorded = append(recorded, m.Standby)
	}
	sights := Look(ctx, finder, recorded)
	for _, m := range g {
		if problem := sights[m.PV].Problem; problem != nil {
			return plan, fmt.Errorf("claim %s: %w; `move %s -n %s` shows the move that is under way", m.Claim, problem, m.Claim.Name, m.Claim.Namespace)
		}
		plan.Volumes = append(plan.Volumes, move.Volume{Source: m.Volume, AsOf: sights[m.PV].AsOf})
	}
	return plan, nil
}

// IsInTheWay reports whether a move is to be cancelled for a failover. Any other ends without the volumes' node, and is awaited.
func IsInTheWay(m move.Move) bool {
	return !m.Failover && !slices.Contains([]move.Phase{move.Promoting, move.Switching, move.Undoing}, m.Phase)
}
