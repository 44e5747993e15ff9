package moving

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
)

// This file plans the moves whose targets are standbys.

// ErrNoStandby says that a volume has none, or that its directory has not been made yet.
var ErrNoStandby = errors.New("it has no standby")

// StandbyOf returns the standby of a PV, once that has a directory.
func (p *Planner) StandbyOf(name string) (volume.Standby, bool) {
	pv, ok := p.Cache.OurVolume(name)
	if !ok {
		return volume.Standby{}, false
	}
	standby, ok := volume.StandbyOf(pv)
	return standby, ok && standby.Prepared
}

// toStandbys returns the volumes' parts in a switch-over, or none if the request is not for their standbys.
func (p *Planner) toStandbys(request move.Request, sources []volume.Volume) ([]move.Volume, error) {
	if !request.HasLastPass() {
		return nil, nil
	}
	goesThere := func(source volume.Volume) bool {
		base := request.With[source.PV]
		if source.PV == sources[0].PV {
			base = request.Path
		}
		standby, ok := p.StandbyOf(source.PV)
		return ok && standby.Copy.Node.Name == request.Node && (base == "" || path.Clean(base) == standby.Copy.Base)
	}
	if !slices.ContainsFunc(sources, goesThere) {
		return nil, nil
	}
	if i := slices.IndexFunc(sources, func(v volume.Volume) bool { return !goesThere(v) }); i >= 0 {
		return nil, fmt.Errorf("some of the claims would move to their standbys on %s, and claim %s would not; wait until it has its standby, or leave the paths out",
			request.Node, sources[i].Claim)
	}
	if request.Verify {
		return nil, errors.New("a move to a standby cannot verify; the standby is compared with the volume as it goes")
	}
	for _, source := range sources {
		if pv, ok := p.Cache.Volumes.Get(source.PV); ok && volume.DiskStateOf(pv) != "" {
			return nil, fmt.Errorf("claim %s: its disk disagrees with its PV; see its events, and `copies %s -n %s`", source.Claim, source.Claim.Name, source.Claim.Namespace)
		}
	}
	return p.standbysOf(sources, request.Node)
}

// standbysOf returns the part of each volume in a move to its standby. They must be synced together.
func (p *Planner) standbysOf(sources []volume.Volume, nodeName string) (volumes []move.Volume, err error) {
	node, _ := p.Cache.Nodes.Get(nodeName)
	first, _ := p.StandbyOf(sources[0].PV)
	for _, source := range sources {
		standby, ok := p.StandbyOf(source.PV)
		switch {
		case !ok:
			return nil, fmt.Errorf("claim %s: %w", source.Claim, ErrNoStandby)
		case standby.Copy.Node.Name != nodeName:
			return nil, fmt.Errorf("the standby of claim %s is on %s, and not on %s", source.Claim, standby.Copy.Node.Name, nodeName)
		case standby.Group != first.Group:
			return nil, fmt.Errorf("claims %s and %s are used together, and their standbys are not yet synced together", sources[0].Claim, source.Claim)
		case source.Node.Name != sources[0].Node.Name:
			return nil, fmt.Errorf("claims %s and %s are on different nodes, so their standbys are not synced together; move one to the other first", sources[0].Claim, source.Claim)
		case standby.Copy.LimitID != "" && standby.Copy.Bytes < source.Bytes:
			return nil, fmt.Errorf("the standby of claim %s has not been given the claim's new size; `promote` uses it as it is", source.Claim)
		}
		target := standby.Copy.On(node)
		target.Bytes, target.Epoch, target.Copy = source.Bytes, source.Epoch+1, source.Copy
		if p.mayMatch(source.Node, target.Node) {
			target.Node.LabelKey, target.Node.LabelValue = corev1.LabelHostname, node.Labels[corev1.LabelHostname]
		}
		if err := p.AloneButForItself(ownership.Directory{Volume: target}); err != nil {
			return nil, fmt.Errorf("the standby of claim %s: %w", source.Claim, err)
		}
		volumes = append(volumes, move.Volume{Source: source, Target: target, IsStandby: true})
	}
	return volumes, nil
}

// mayMatch reports whether a target's label, such as a zone, could let a pod start on the old node. One that is gone may return with any.
func (p *Planner) mayMatch(old, target volume.Node) bool {
	node, exists := p.Cache.Nodes.Get(old.Name)
	return target.LabelKey != corev1.LabelHostname && (!exists || node.Labels[target.LabelKey] == target.LabelValue)
}

// planFailover asks only the standbys' node, since any other may be the one that is down.
func (p *Planner) planFailover(ctx context.Context, pv string, request move.Request) (move.Move, error) {
	request.DataIsThere = true
	m := move.Move{Request: request, Phase: move.Preparing, ToStandby: true}
	first, err := p.Source(pv, true)
	if err != nil {
		return m, err
	}
	standby, ok := p.StandbyOf(pv)
	if !ok {
		return m, fmt.Errorf("claim %s: %w; `copies %s -n %s` lists its other copies", first.Claim, ErrNoStandby, first.Claim.Name, first.Claim.Namespace)
	}
	if m.Node == "" {
		m.Node = standby.Copy.Node.Name
	}
	sources, err := p.sources(pv, &m.Request)
	if err != nil {
		return m, err
	}
	for _, source := range sources {
		// The newer copy may be on a third node, which is not asked.
		if pv, ok := p.Cache.Volumes.Get(source.PV); ok && volume.DiskStateOf(pv) == volume.Outdated {
			return m, fmt.Errorf("claim %s: %w", source.Claim, errOutdated(source))
		}
	}
	if _, err := p.destination(m.Node, sources); err != nil {
		return m, err
	}
	if m.Volumes, err = p.standbysOf(sources, m.Node); err != nil {
		return m, err
	}
	return m, p.readStandbys(ctx, m)
}

// readStandbys fills in what the disks say of a failover's targets, and refuses those that are not of one instant.
func (p *Planner) readStandbys(ctx context.Context, m move.Move) error {
	finder := p.finder()
	finder.For = m.Volumes[0].Source.PV
	found := finder.Ask(ctx, []string{m.Node}, nil, &wire.Search{})
	var standbys []copies.Copy
	for i := range m.Volumes {
		v := &m.Volumes[i]
		c, err := wholeStandby(*v, found)
		if err != nil {
			return fmt.Errorf("claim %s: %w", v.Source.Claim, err)
		}
		v.AsOf, v.Chosen, v.Outranked = c.AsOf(), c.Describe(), new(v.Source)
		standbys = append(standbys, c)
	}
	apart := slices.ContainsFunc(standbys, func(c copies.Copy) bool { return c.Sync != standbys[0].Sync })
	if apart && !slices.ContainsFunc(standbys, func(c copies.Copy) bool { return c.Journaled }) {
		return errors.New("the claims' standbys are from different instants, so a database may not recover from them; `promote` uses them all the same")
	}
	return nil
}

func wholeStandby(v move.Volume, found copies.Findings) (copies.Copy, error) {
	all := found.Of(v.Source.PV)
	list := fmt.Sprintf("`copies %s -n %s`", v.Source.Claim.Name, v.Source.Claim.Namespace)
	i := slices.IndexFunc(all, func(c copies.Copy) bool { return c.Is(v.Target) })
	switch {
	case i < 0 && found.Incomplete() != nil:
		return copies.Copy{}, fmt.Errorf("looking at its standby: %w", found.Incomplete())
	case i < 0:
		return copies.Copy{}, fmt.Errorf("its standby is not at %s; is its disk mounted?", v.Target.Where())
	case all[0].Epoch > v.Source.Epoch:
		return all[i], fmt.Errorf("the disks are ahead of the cluster: %s is at epoch %d; choose among %s with `promote`", all[0].Where(), all[0].Epoch, list)
	case all[i].Role != wire.Standby:
		return all[i], fmt.Errorf("%s has not become a standby: %s; choose among %s with `promote`", all[i].Where(), all[i].Describe(), list)
	case all[i].Partial:
		return all[i], fmt.Errorf("its standby at %s has not had its first whole sync", all[i].Where())
	}
	return all[i], nil
}

// Loss returns the most time's writes that a failover can lose, if the volumes' node is off.
func Loss(ctx context.Context, client kubernetes.Interface, m move.Move) time.Duration {
	return LossSince(m.OldestData(), kube.LastAlive(ctx, client, m.Volumes[0].Source.Node.Name))
}

// LossSince is Loss for a standby of that instant, and a node that has not told the API server of itself after lastAlive.
func LossSince(instant, lastAlive time.Time) time.Duration {
	if lastAlive.Before(instant) {
		// It has run on, and only the API server has lost it.
		return max(0, time.Since(instant))
	}
	return lastAlive.Sub(instant)
}

// standbyToKeep returns the source's standby if that may be newer than all else that is left, and would be overwritten from the chosen copy.
func (p *Planner) standbyToKeep(source volume.Volume, chosen copies.Copy, found copies.Findings) *volume.Standby {
	standby, ok := p.StandbyOf(source.PV)
	if !ok || chosen.Is(standby.Copy) {
		return nil
	}
	pv, stored := p.Cache.Volumes.Get(source.PV)
	if proof, answered := found.Proofs[source.PV]; answered && proof == nil && stored && volume.DiskStateOf(pv) == "" {
		return nil
	}
	return &standby
}
