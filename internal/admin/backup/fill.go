package backup

import (
	"context"
	"errors"
	"io"
	"time"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/creating"
)

// Fill makes the volume's directory from the tar, and notes on the plan's PV what the node found. If it fails, it removes what there is.
func (i Import) Fill(ctx context.Context, s *admin.Session, tar io.Reader, meter Meter) (task.Result, error) {
	result, err := i.send(ctx, s, tar, meter)
	if err == nil && creating.LacksLimit(i.Volume, result) {
		err = errors.New("the helper did not confirm a limit")
	}
	if err != nil {
		if result.Started {
			i.rollBack(ctx, s)
		}
		return result, err
	}
	if result.LimitID != "" {
		i.PV.Annotations[volume.AnnLimit] = result.LimitID
	}
	if result.Consistency == wire.Changed {
		i.PV.Annotations[volume.AnnCopy] = string(wire.Changed)
	}
	return result, nil
}

func (i Import) send(ctx context.Context, s *admin.Session, tar io.Reader, meter Meter) (task.Result, error) {
	secret, key := wire.NewSecret()
	guard := &task.Guard{Confirm: func(ctx context.Context) error { return checkUnused(ctx, s, i.Volume) }}
	fill := task.ForImport(i.Volume, i.owner, i.Metadata, wire.Stream{Key: key, UsedBytes: i.DataBytes, AnySize: i.anySize})
	fill.Stream = task.Stream{Secret: secret, Use: func(conn io.ReadWriter) error {
		stream := wire.NewStreamWriter(conn)
		if _, err := io.Copy(meter.Counting(stream), tar); err != nil {
			return err
		}
		return stream.Finish(wire.Progress{})
	}}
	meter.Expect(i.DataBytes)
	done := s.Busy(func() string { return "importing " + meter.String() })
	defer done()
	return s.Run(ctx, fill, guard)
}

// rollBack outlasts an interrupt.
func (i Import) rollBack(ctx context.Context, s *admin.Session) {
	remove := task.On(admin.ActionRemove, i.Volume, wire.Rollback).Within(time.Minute)
	if _, err := s.Run(context.WithoutCancel(ctx), remove, nil); err != nil {
		s.Note("A part may be left at %s, which `orphans` would list: %v", copies.Quote(i.Volume.Where()), err)
	}
}
