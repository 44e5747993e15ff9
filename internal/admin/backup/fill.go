package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/creating"
)

// Destination is a new directory that gets one claim's part of a file.
type Destination struct {
	// DataBytes is what the export says that the data takes, or 0. In an export of several claims, only Fill finds that out.
	DataBytes int64
	// Filled is what the node said.
	Filled task.Result

	// folder is the claim's in the file, or "" if the file has only one.
	folder   string
	volume   volume.Volume
	owner    volume.Owner
	metadata *wire.Metadata
	bound
}

// bound says how much data a claim takes.
type bound struct {
	size resource.Quantity
	// enforced says that the size is a limit. Otherwise anySize has the data taken even if it is more.
	enforced, anySize bool
	// hint says what to do about data that is too large.
	hint string
}

func (b bound) check(dataBytes int64) error {
	if dataBytes > b.size.Value() && (b.enforced || !b.anySize) {
		return fmt.Errorf("the data takes %s, more than the claim's %s; %s", admin.Size(dataBytes), &b.size, b.hint)
	}
	return nil
}

// For returns the claim that is to have the directory.
func (d *Destination) For() volume.Claim { return d.volume.Claim }

// Where names the directory for people.
func (d *Destination) Where() string { return d.volume.Where() }

// Oversized reports whether the data takes more than the claim's size, which it returns. Its class does not enforce that.
func (d *Destination) Oversized() (size string, over bool) {
	return d.size.String(), d.DataBytes > d.size.Value()
}

// Fill makes each directory from its part of the file. It makes all or none: if it fails, it removes what there is.
func Fill(ctx context.Context, s *admin.Session, in *tarfile.Input, destinations []*Destination, meter Meter) error {
	var filled []*Destination
	err := in.Each(func(claim tarfile.Claim) error {
		i := 0
		if in.Several() {
			if i = slices.IndexFunc(destinations, func(d *Destination) bool { return d.folder == claim.Header.Folder }); i < 0 {
				return nil
			}
			destinations[i].DataBytes = claim.Header.UsedBytes
		}
		err := destinations[i].fill(ctx, s, claim, meter)
		if err == nil {
			filled = append(filled, destinations[i])
		} else if in.Several() {
			err = fmt.Errorf("claim %s: %w", destinations[i].For(), err)
		}
		return err
	})
	for _, d := range filled {
		if err == nil && in.Changed(d.folder) {
			err = d.markChanged(ctx, s)
		}
	}
	if err != nil {
		Discard(ctx, s, filled)
	}
	return err
}

// markChanged is for the claims that had been filled before the end of their group said so. A promotion asks only the disk.
func (d *Destination) markChanged(ctx context.Context, s *admin.Session) error {
	if d.Filled.Consistency == wire.Changed {
		return nil
	}
	d.Filled.Consistency = wire.Changed
	if _, err := s.Run(ctx, task.On(task.Record, d.volume, wire.MarkChanged).Within(time.Minute), nil); err != nil {
		return fmt.Errorf("claim %s: noting that its copy is inconsistent: %w", d.For(), err)
	}
	return nil
}

func (d *Destination) fill(ctx context.Context, s *admin.Session, tar io.Reader, meter Meter) (err error) {
	if err := d.check(d.DataBytes); err != nil {
		return err
	}
	guard := &task.Guard{Confirm: func(ctx context.Context) error { return checkUnused(ctx, s, d.volume) }}
	d.Filled, err = d.send(ctx, s, tar, meter, guard)
	switch {
	case err == nil && creating.LacksLimit(d.volume, d.Filled):
		d.remove(ctx, s, wire.Rollback)
		return errors.New("the helper did not confirm a limit")
	case err != nil && d.Filled.Started:
		d.remove(ctx, s, wire.Rollback)
	}
	return err
}

func (d *Destination) send(ctx context.Context, s *admin.Session, tar io.Reader, meter Meter, guard *task.Guard) (task.Result, error) {
	secret, key := wire.NewSecret()
	fill := task.ForImport(d.volume, d.owner, d.metadata, wire.Stream{Key: key, UsedBytes: d.DataBytes, AnySize: d.anySize})
	fill.Stream = task.Stream{Secret: secret, Use: func(conn io.ReadWriter) error {
		stream := wire.NewStreamWriter(conn)
		if _, err := io.Copy(meter.Counting(stream), tar); err != nil {
			return err
		}
		return stream.Finish(wire.Progress{})
	}}
	meter.Expect(d.DataBytes)
	done := s.Busy(func() string { return "importing " + meter.String() })
	defer done()
	return s.Run(ctx, fill, guard)
}

// Discard removes directories that Fill has made, and that nobody has been given.
func Discard(ctx context.Context, s *admin.Session, filled []*Destination) {
	for _, d := range filled {
		d.remove(ctx, s, wire.Remove)
	}
}

// remove outlasts an interrupt.
func (d *Destination) remove(ctx context.Context, s *admin.Session, how wire.Verb) {
	remove := task.On(admin.ActionRemove, d.volume, how).Within(time.Minute)
	var guard *task.Guard
	if how == wire.Remove {
		// Unlike a rollback this spares no data, and someone may have restored the directory by now.
		guard = &task.Guard{Confirm: func(ctx context.Context) error { return checkUnnamed(ctx, s, d.volume) }}
	}
	switch result, err := s.Run(context.WithoutCancel(ctx), remove, guard); {
	case err != nil:
		s.Note("A part may be left at %s, which `orphans` would list: %v", copies.Quote(d.Where()), err)
	case result.Kept != "":
		s.Note("%s has data, and is left as it is; `orphans` lists it.", copies.Quote(d.Where()))
	}
}

// checkUnnamed fails if any PV names the directory, or one in or around it.
func checkUnnamed(ctx context.Context, s *admin.Session, v volume.Volume) error {
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return err
	}
	for _, h := range inv.Holders {
		if volume.Overlap(h.Path, v.Path) && (v.Shared || h.Shared || h.Node.Name == v.Node.Name) {
			return fmt.Errorf("%s has it now", h)
		}
	}
	if standby, ok := inv.StandbyOver(v.Node.Name, v.Path); ok {
		return fmt.Errorf("the standby of PV %s has it now", standby.PV)
	}
	return nil
}
