package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/creating"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
	"local-path-provisioner/internal/ownership/placement"
)

// placer chooses node, base path and directory as the controller does for a class with Immediate binding.
type placer struct {
	session *admin.Session
	inv     *admin.Inventory
	disks   *placement.Placer
	// node is that of the group that is being placed, once one of its volumes has one.
	node string
	// groups counts, by node, those that have been placed.
	groups map[string]int
}

func newPlacer(s *admin.Session, inv *admin.Inventory) *placer {
	return &placer{session: s, inv: inv, disks: placement.New(inv, s, s.Logger()), groups: map[string]int{}}
}

// plan places one of a group, after those before it.
func (p *placer) plan(ctx context.Context, group []draft, i int, named string) (*Import, error) {
	if i == 0 {
		p.node = ""
	}
	d := group[i]
	sites, err := d.sites(p.inv, cmp.Or(named, p.node))
	if err != nil {
		return nil, err
	}
	// The file does not yet say how much data there is, so a preferred node must have space for all that the claims request.
	preferred := p.preferred(sites, group[i+1:])
	narrowed := len(preferred) < len(sites)
	v, err := p.place(ctx, d, group[i+1:], preferred, narrowed)
	if err != nil && narrowed {
		v, err = p.place(ctx, d, group[i+1:], sites, false)
	}
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(p.inv.Planned, v.SamePlace) {
		return nil, fmt.Errorf("its class gives it %s, as it does another claim of the export; choose another with --class", v.Where())
	}
	p.inv.Planned = append(p.inv.Planned, v)
	if p.node == "" && !v.Shared {
		p.node = v.Node.Name
		p.groups[p.node]++
	}
	plan, err := d.at(v, p.session.Provisioner)
	if err != nil {
		return nil, err
	}
	return plan, checkUnused(ctx, p.session, v)
}

func (p *placer) place(ctx context.Context, d draft, rest []draft, sites []placement.Site, mustFit bool) (volume.Volume, error) {
	space := creating.Space{DataBytes: d.dataBytes(), MustFit: mustFit}
	for _, other := range rest {
		if (mustFit || d.Class.RequireRoom) && other.Class.Name == d.Class.Name {
			space.With = append(space.With, volume.Volume{PV: other.PV, Bytes: other.recorded.Capacity.Value()})
		}
	}
	v, done, err := d.Place(ctx, p.disks, sites, space)
	if err == nil {
		done()
	}
	return v, err
}

// preferred returns the sites that can take the rest of the group too. Of those it keeps the ones that have got the fewest groups,
// since the groups of one export are often replicas, which belong on different nodes.
func (p *placer) preferred(sites []placement.Site, rest []draft) []placement.Site {
	if len(sites) == 1 {
		return sites
	}
	fitting := slices.DeleteFunc(slices.Clone(sites), func(site placement.Site) bool {
		return slices.ContainsFunc(rest, func(d draft) bool {
			_, err := d.Sites(p.inv.Cache, site.Node)
			return err != nil
		})
	})
	if len(fitting) == 0 {
		return sites
	}
	groupsOn := func(site placement.Site) int { return p.groups[site.Node.Name] }
	fewest := groupsOn(slices.MinFunc(fitting, func(a, b placement.Site) int { return groupsOn(a) - groupsOn(b) }))
	return slices.DeleteFunc(fitting, func(site placement.Site) bool { return groupsOn(site) > fewest })
}

// sites returns the node that is named, or else that of a companion, or else those that the companions' pods could run on.
func (d draft) sites(inv *admin.Inventory, nodeName string) ([]placement.Site, error) {
	if err := inv.CheckNode(nodeName); err != nil {
		return nil, err
	}
	if node, named := inv.Cache.Nodes.Get(nodeName); named || d.Shared() {
		return d.Sites(inv.Cache, node)
	}
	if placed := d.companions.placed(inv); len(placed) > 0 {
		sites, err := siteBeside(inv, d.Request, placed[0])
		if err != nil {
			return nil, fmt.Errorf("this claim is used together with %s, where it cannot go: %w; choose a node with --node", placed[0], err)
		}
		return sites, nil
	}
	sites, err := d.Sites(inv.Cache, nil)
	if err != nil {
		return nil, err
	}
	return d.companions.prefer(inv, sites), nil
}

// siteBeside takes a node that is cordoned or tainted too, since the workload can run on no other.
func siteBeside(inv *admin.Inventory, req creating.Request, other placedClaim) ([]placement.Site, error) {
	node, _ := inv.Cache.Nodes.Get(other.node)
	if !kube.Ready(node) {
		return nil, errors.New("the node is not Ready")
	}
	return req.Sites(inv.Cache, node)
}

// checkUnused also refuses a directory that a new claim could share or take over.
func checkUnused(ctx context.Context, s *admin.Session, v volume.Volume) error {
	inv, err := s.ListHolders(ctx)
	if err != nil {
		return err
	}
	d := ownership.Directory{Volume: v}
	if d, err = ownership.FindAliases(ctx, s, d, inv.Lookalikes(d)); err != nil {
		return err
	}
	if err := inv.Alone(d); err != nil {
		return fmt.Errorf("%w; import under another name, or to another node", err)
	}
	return nil
}

// WarnIfApart notes each companion on another node. It looks again, since another import may have chosen its node at the same time.
func (i *Import) WarnIfApart(ctx context.Context, s *admin.Session) {
	v := i.Volume
	if v.Shared || len(i.companions.claims) == 0 {
		return
	}
	inv, err := s.ListHolders(ctx)
	if err != nil {
		noteUnknownCompanions(s, v.Claim, err)
		return
	}
	for _, other := range i.companions.placed(inv) {
		if other.node != v.Node.Name {
			s.Note("Warning: claim %s on %s is used together with %s. No pod can mount both until `move` has joined them.", v.Claim, v.Node.Name, other)
		}
	}
}
