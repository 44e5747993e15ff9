package orphans

import (
	"context"
	"errors"
	"fmt"

	"local-path-provisioner/internal/admin"
	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/ownership"
)

// directoryAt describes a directory that has no volume for package ownership.
func directoryAt(site, base, dir string) ownership.Directory {
	return ownership.Directory{Orphan: true, Volume: volumeAt(site, base, dir)}
}

func (o Orphan) directory() ownership.Directory {
	d := directoryAt(o.Node, o.Base, o.Path)
	d.Separate = o.Separate()
	return d
}

// CheckUnheld says who has the directory in the cluster as it is now. It does not count the claims that wait for the lost volume.
func (o Orphan) CheckUnheld(ctx context.Context, s *admin.Session) error {
	return checkUnheld(ctx, s, o.directory())
}

// checkUnheld asks the controller's own question, of the cluster as it is now: may this directory be destroyed?
func checkUnheld(ctx context.Context, s *admin.Session, d ownership.Directory) error {
	inv, err := s.ListHolders(ctx)
	if err != nil {
		return err
	}
	if standby, ok := inv.StandbyOver(d.Node.Name, d.Path); ok {
		return standbyInUse(d.Path, standby)
	}
	if d.Base != "" {
		if d, err = ownership.FindAliases(ctx, s, d, inv.Lookalikes(d)); err != nil {
			return err
		}
	}
	refusal := inv.MayDestroy(d)
	if refusal == nil {
		return nil
	}
	if elsewhere := heldElsewhere(inv, d.Node.Name, refusal); elsewhere != nil {
		return fmt.Errorf("%s is in use: %w", copies.Quote(d.Path), elsewhere)
	}
	return fmt.Errorf("%s is in use: %s", copies.Quote(d.Path), copies.Quote(refusal.Error()))
}

func standbyInUse(dir string, standby volume.Volume) error {
	return fmt.Errorf("%s is in use: %s is the standby of claim %s. `failover %s -n %s` switches to it, and the annotation %s=off on the claim removes it",
		copies.Quote(dir), copies.Quote(standby.Where()), standby.Claim, standby.Claim.Name, standby.Claim.Namespace, api.AnnInterval)
}

// mayBeAt reports whether a volume's directory may be on a site's disks.
func mayBeAt(inv *admin.Inventory, site string, v volume.Volume) bool {
	return inv.MayShareDisk(directoryAt(site, "", ""), v)
}

func onAnotherNode(site string, v volume.Volume) bool {
	return site != admin.SharedSite && !v.Shared && v.Node.String() != "" && v.Node.Name != site
}

// heldElsewhere words a refusal of MayDestroy whose cause is a PV of another node than site. For any other it returns nil.
func heldElsewhere(inv *admin.Inventory, site string, refusal error) error {
	held, ok := errors.AsType[*ownership.HeldError](refusal)
	if !ok || held.Holder.PV == "" {
		return nil
	}
	other := held.Holder
	if node, err := inv.Cache.Nodes.Locate(other.Node); err == nil {
		other.Node.Name = node.Name
	}
	if !onAnotherNode(site, other) {
		return nil
	}
	return fmt.Errorf("PV %s has %s, and may mean this very directory. If its disk was carried here, run `move %s -n %s --to-node %s --data-is-there`. "+
		"If that volume is lost, set the PV's reclaim policy to Retain, delete its claim and the PV, and try again. `copies %[3]s -n %[4]s` lists the volume's copies",
		other.PV, copies.Quote(other.Where()), other.Claim.Name, other.Claim.Namespace, site)
}
