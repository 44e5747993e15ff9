package orphans

import (
	"context"
	"fmt"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/ownership"
)

// Removal removes one orphan for good.
type Removal struct {
	Orphan Orphan
	// SeparateDisks is the admin's word that a volume with this path on another node is another directory.
	SeparateDisks bool
}

// Check says why the orphan may not be removed, in the cluster as it is now.
func (r Removal) Check(ctx context.Context, s *admin.Session) error {
	o := r.Orphan
	if o.Rank == copies.Newer {
		return fmt.Errorf("%s is not removed: %w", o, o.Held)
	}
	if err := checkUnheld(ctx, s, o.directoryOfLostVolume()); err != nil {
		return err
	}
	if r.SeparateDisks || o.Node == admin.SharedSite || o.Separate() {
		return nil
	}
	// A base may be one network filesystem that the config takes for many disks.
	if err := checkUnheld(ctx, s, directoryAt(admin.SharedSite, "", o.Path)); err != nil {
		return fmt.Errorf("%w on another node; if the two nodes do not share that filesystem, add --separate-disks to `orphans remove`", err)
	}
	return nil
}

// Run checks again just before the helper starts, since a question to the admin may have stood for hours.
func (r Removal) Run(ctx context.Context, s *admin.Session) error {
	o := r.Orphan
	remove := o.AsListed(task.On(admin.ActionRemove, o.AsVolume(s.AllowQuotas), wire.Remove))
	remove.Subject = o.Kind()
	guard := &task.Guard{Confirm: func(ctx context.Context) error { return r.Check(ctx, s) }}
	return o.InPlaceOfPurge(ctx, s, func() error {
		_, err := s.Run(ctx, remove, guard)
		return err
	})
}

// directoryOfLostVolume adds the PV and the claim that the orphan's metadata file or its name tells, so that claims which wait for it count.
func (o Orphan) directoryOfLostVolume() ownership.Directory {
	d := o.directory()
	if o.Archive || o.Separate() {
		return d
	}
	if m := o.Found.Metadata; m != nil {
		d.PV, d.Claim = m.PV, volume.Claim{Namespace: m.Claim.Namespace, Name: m.Claim.Name}
	} else {
		d.PV, d.Claim = o.Volume, volume.Claim{Namespace: o.Namespace, Name: o.Claim}
	}
	return d
}
