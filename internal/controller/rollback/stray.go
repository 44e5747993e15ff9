package rollback

import (
	"context"
	"errors"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/ownership"
)

// isStray reports whether a create has ended in another place than the one that its volume got. That happens when
// its record comes to light only after the claim was provisioned afresh.
func isStray(op task.Operation, facts Facts) bool {
	return op.Action == task.Create && op.State.Ended() && op.Result.Started && !facts.NodeGone &&
		facts.PV != nil && !volume.FromPV(facts.PV).SamePlace(op.Volume)
}

func (c *Controller) stray(pv string) (task.Operation, bool) {
	for _, op := range c.Operations.List(task.Filter{Subject: pv}) {
		if isStray(op, FactsOf(c.Cache, op.Volume, op.Node)) {
			return op, true
		}
	}
	return task.Operation{}, false
}

// rollBackStray works on the directory as one of no volume, so that the PV of that name counts as anyone else who may hold it.
func (c *Controller) rollBackStray(ctx context.Context, op task.Operation) error {
	node, err := c.Cache.Nodes.Host(op.Volume)
	if err != nil {
		return err
	}
	v := op.Volume.On(node)
	// Only the metadata file can show that a copy was never used.
	v.Making.OwnCopy = false
	remove, disown := task.On(task.Rollback, v, wire.Rollback), task.On(task.Disown, v, wire.Disown)
	v.PV, v.Claim, v.Making.Source = "", volume.Claim{}, volume.Source{}
	run := func(t task.Task, guard *task.Guard) (task.Result, error) {
		t.Subject, t.Volume = op.Subject+"-stray", v
		return c.Runner.Run(ctx, t.Within(patience), guard)
	}
	result, err := run(remove, &task.Guard{Confirm: func(ctx context.Context) error { return c.mayDestroy(ctx, v, op.ID) }})
	if held, ok := errors.AsType[*ownership.HeldError](err); ok {
		if err = nil; held.On != op.Subject && held.On != volume.MovePVName(op.Subject) {
			_, err = run(disown, nil)
		}
	}
	switch {
	case errors.Is(err, task.ErrNoBinary) || errors.Is(err, task.ErrQuotasNotAllowed):
		c.report(op.Volume, err.Error())
	case err != nil:
		return err
	case result.Kept != "":
		c.report(op.Volume, "kept "+result.Kept)
	}
	return c.forgetAndWait(ctx, op, Moved)
}
