package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/snapshots"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/moving"
)

type rollbackOptions struct {
	admin.Selection
	to                         string
	undo, yes, noEvict, dryRun bool
}

func (c *connection) rollbackCommand() *cobra.Command {
	var o rollbackOptions
	cmd := &cobra.Command{
		Use:   "rollback (CLAIM | KIND/NAME)... (--to NAME | --undo)",
		Short: "Take claims back to a snapshot, and keep what they hold for a day",
		Long: `Take claims back to a snapshot. They keep their names, their UIDs and their limits.

A new directory is filled from the snapshot while the workload runs. Then its pods are evicted, and start again with that.
What the claims held until then is kept for a day, and --undo returns to it. The controller does the work, so a rollback
goes on if this command is interrupted. "move CLAIM" watches it, and "move CLAIM --cancel" ends it.`,
		Example: `  local-path-provisioner rollback statefulset/db -n shop --to before
  local-path-provisioner rollback statefulset/db -n shop --undo`,
	}
	c.namespaceFlag(cmd, "the claims' namespace")
	selectionFlags(cmd, &o.Selection, "roll back")
	cmd.Flags().StringVar(&o.to, "to", "", "the name of the snapshot, as \"snapshots\" lists it")
	cmd.Flags().BoolVar(&o.undo, "undo", false, "return to what the claims held before their last rollback")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&o.noEvict, "no-evict", false, "wait for the pods to end, and evict none")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "say what would be done, and change nothing")
	cmd.MarkFlagsOneRequired("to", "undo")
	cmd.MarkFlagsMutuallyExclusive("to", "undo")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		o.Names = args
		return o.Check()
	}
	return c.attach(cmd, o.run)
}

func (o *rollbackOptions) run(ctx context.Context, s *session, _ []string) error {
	p, err := s.newMovePlanner(ctx)
	if errors.Is(err, move.ErrNotAllowed) {
		return fmt.Errorf("a rollback switches a claim to a new directory as a move does, and %w", err)
	} else if err != nil {
		return err
	}
	plans, err := o.plan(ctx, s, p)
	if err != nil {
		return interrupted(err)
	}
	for _, plan := range plans {
		o.describe(s, plan)
	}
	if err := s.warnOfObstacles(ctx, p, plans...); err != nil {
		return err
	}
	if o.dryRun {
		return nil
	}
	if !o.yes && !s.confirm(ctx, "The pods that use these claims are stopped, and start again with that data.") {
		return errors.New("nothing was changed")
	}
	return s.carryOut(ctx, nil, plans, len(plans), true)
}

// plan refuses all if it refuses one.
func (o *rollbackOptions) plan(ctx context.Context, s *session, p *moving.Planner) (plans []move.Move, err error) {
	done := s.Busy(func() string { return "looking at nodes" })
	defer done()
	requests, err := o.requests(ctx, s, p)
	if err != nil {
		return nil, err
	}
	for _, r := range requests {
		r.Request.NoEvict = o.noEvict
		plan, err := p.Plan(ctx, r.PV, r.Request)
		if err == nil {
			err = p.CheckEvictions(ctx, s.Client, plan)
		}
		if err != nil {
			return nil, err
		}
		plans = append(plans, plan)
	}
	return plans, nil
}

func (o *rollbackOptions) requests(ctx context.Context, s *session, p *moving.Planner) ([]snapshots.Rollback, error) {
	if o.undo {
		return snapshots.PlanUndo(ctx, s.Session, p, o.Selection)
	}
	if err := s.AddSnapshots(ctx, p.Cache); err != nil {
		return nil, err
	}
	return snapshots.PlanRollback(ctx, s.Session, p, o.Selection, o.to)
}

func (o *rollbackOptions) describe(s *session, plan move.Move) {
	for _, v := range plan.Volumes {
		if o.undo {
			s.say("Claim %s will get back what it held before its rollback. What it holds now is kept until you remove it.", v.Source.Claim)
		} else {
			s.say("Claim %s will go back to %s. What it holds now is kept for a day.", v.Source.Claim, v.Chosen)
		}
	}
}
