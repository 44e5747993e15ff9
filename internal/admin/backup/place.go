package backup

import (
	"context"
	"errors"
	"fmt"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/creating"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
	"local-path-provisioner/internal/ownership/placement"
)

// place chooses node, base path and directory as the controller does for a class with Immediate binding.
func (i Import) place(ctx context.Context, s *admin.Session, inv *admin.Inventory, req creating.Request, node string) (volume.Volume, error) {
	sites, err := i.sites(inv, req, node)
	if err != nil {
		return volume.Volume{}, err
	}
	v, done, err := req.Place(ctx, placement.New(inv, s, s.Logger()), sites, creating.Space{DataBytes: i.DataBytes})
	if err != nil {
		return volume.Volume{}, err
	}
	done()
	return v, checkUnused(ctx, s, v)
}

// sites returns the node that the admin has named, or else that of a companion, or else those that the companions' pods could run on.
func (i Import) sites(inv *admin.Inventory, req creating.Request, nodeName string) ([]placement.Site, error) {
	if err := inv.CheckNode(nodeName); err != nil {
		return nil, err
	}
	if node, named := inv.Cache.Nodes.Get(nodeName); named || req.Shared() {
		return req.Sites(inv.Cache, node)
	}
	if placed := i.companions.placed(inv); len(placed) > 0 {
		sites, err := siteBeside(inv, req, placed[0])
		if err != nil {
			return nil, fmt.Errorf("this claim is used together with %s, where it cannot go: %w; choose a node with --node", placed[0], err)
		}
		return sites, nil
	}
	sites, err := req.Sites(inv.Cache, nil)
	if err != nil {
		return nil, err
	}
	return i.companions.prefer(inv, sites), nil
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
func (i Import) WarnIfApart(ctx context.Context, s *admin.Session) {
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
