package restoring

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
)

// Apply can be cut short at any point: the directory is then an archive or an orphan still, or has its Retain PV.
func (p Plan) Apply(ctx context.Context, s *admin.Session) error {
	if err := p.From.CheckUnheld(ctx, s); err != nil {
		return err
	}
	if err := p.From.InPlaceOfPurge(ctx, s, func() error { return p.takeDirectory(ctx, s) }); err != nil {
		return err
	}
	if err := p.raiseLimit(ctx, s); err != nil {
		return err
	}
	return p.Bind(ctx, s)
}

// newTask returns one on the new volume's directory, which fails if the disk is not there.
func (p Plan) newTask(verb wire.Verb) task.Task {
	v := p.Volume
	v.RequireBase = true
	return task.On(admin.ActionRestore, v, verb)
}

// takeDirectory has the metadata file, if there is to be one, name the new PV.
func (p Plan) takeDirectory(ctx context.Context, s *admin.Session) error {
	switch {
	case p.From.Archive:
		return p.unarchive(ctx, s)
	case p.From.Found.Owners != "":
		return p.adopt(ctx, s)
	}
	return nil
}

// unarchive takes an archive out of its folder.
func (p Plan) unarchive(ctx context.Context, s *admin.Session) error {
	rename := p.From.AsListed(p.newTask(wire.Move))
	rename.Request.Path, rename.Request.Target, rename.Request.Metadata = p.From.Path, p.Volume.Path, p.Metadata
	rename.Request.Settle = p.From.WholeStandby()
	guard := &task.Guard{Confirm: func(ctx context.Context) error { return p.From.CheckUnheld(ctx, s) }}
	if _, err := s.Run(ctx, rename, guard); err != nil {
		return fmt.Errorf("%w; if the archive was moved all the same, restore %s", err, copies.Quote(p.Volume.Path))
	}
	return nil
}

// adopt rewrites the metadata file of a directory that stays where it is. If the disk takes no writes, the PV keeps the file's epoch.
func (p Plan) adopt(ctx context.Context, s *admin.Session) error {
	adopt := p.newTask(wire.Adopt)
	adopt.Request.Metadata, adopt.Request.Settle = p.Metadata, p.From.WholeStandby()
	_, err := s.Run(ctx, adopt, nil)
	if err == nil {
		return nil
	}
	// Another try would not fix such a disk, and getting the data back matters more than its metadata file.
	// But a standby may be halfway through a sync, which only a write completes.
	if !errors.As(err, new(task.UnwritableError)) || p.From.WholeStandby() {
		return fmt.Errorf("%w; the data is safe in %s: restore it again", err, copies.Quote(p.Volume.Path))
	}
	s.Note("The metadata file of %s still names its old volume, so deleting the new one may leave the data: %v", p.From, err)
	p.PV.Annotations[volume.AnnEpoch] = strconv.FormatInt(p.From.Epoch, 10)
	return nil
}

// raiseLimit raises the directory's limit, if it has one, to the claim's size.
func (p Plan) raiseLimit(ctx context.Context, s *admin.Session) error {
	if p.Volume.LimitID == "" {
		return nil
	}
	if _, err := s.Run(ctx, p.newTask(wire.Limit), nil); err != nil {
		return fmt.Errorf("%w; the data is safe in %s", err, copies.Quote(p.Volume.Path))
	}
	return nil
}
