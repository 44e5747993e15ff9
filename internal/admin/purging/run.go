package purging

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// Purge tears the directory down as the controller would when its time is up, and then deletes the PV that stands for it.
// If its node is gone, it only brings that time forward. The controller then lets the PV go once it counts the node as lost.
func (c Copy) Purge(ctx context.Context, s *admin.Session) error {
	if c.NodeGone {
		if err := c.checkAgain(ctx, s); err != nil {
			return err
		}
		return c.SchedulePurge(ctx, s, time.Now())
	}
	guard := &task.Guard{Confirm: func(ctx context.Context) error {
		if err := c.checkAgain(ctx, s); err != nil {
			return err
		}
		return orphans.Removal{Orphan: c.Orphan}.Check(ctx, s)
	}}
	return c.InPlaceOfPurge(ctx, s, func() error {
		result, err := s.Run(ctx, c.teardown(s.AllowQuotas), guard)
		if err == nil && result.NothingFound {
			return errors.New("nothing was found there: either it has been removed meanwhile, or its disk is no longer mounted")
		}
		return err
	})
}

func (c Copy) checkAgain(ctx context.Context, s *admin.Session) error {
	facts, err := gather(ctx, s, []Copy{c})
	if err != nil {
		return err
	}
	return facts.check(c)
}

// teardown treats the directory as a spare copy at the epoch that was seen. So the node refuses if it has been promoted since,
// and marks it as partial before the first file goes.
func (c Copy) teardown(allowQuotas bool) task.Task {
	v := c.AsVolume(allowQuotas)
	v.Of, v.Epoch, v.Bytes = c.Volume, c.Epoch, c.requested()
	t := task.ForDelete(v)
	// The controller would take a delete for its own.
	t.Action, t.Subject = admin.ActionRemove, c.Kind()
	if c.Volume == "" {
		return c.AsListed(t)
	}
	return t
}

// requested returns the volume's size, which a teardown script is told, or 0 if nothing records it.
func (c Copy) requested() int64 {
	if c.PurgePV != nil {
		return volume.FromPV(c.PurgePV).Bytes
	}
	if m := c.Found.Metadata; m != nil {
		if size, err := resource.ParseQuantity(m.Size); err == nil {
			return size.Value()
		}
	}
	return 0
}
