package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/moving"
)

type promoteOptions struct {
	node                 string
	paths                []string
	yes, noEvict, dryRun bool
}

func (c *connection) promoteCommand() *cobra.Command {
	var o promoteOptions
	cmd := &cobra.Command{
		Use:   "promote CLAIM... --node NODE",
		Short: "Point a claim at one of its copies, and keep the other",
		Long: `Point a claim at one of the copies that "copies" lists, even an older one. The copy that the claim has now is retired, and
kept until you remove it. The claim's pods are evicted. If the node changes, their other claims are promoted on it too.
Several claims switch together, as those of one database must. Give each a --path, in the same order.`,
		Example: `  local-path-provisioner promote data-db-0 -n shop --node worker-2`,
		Args:    cobra.MinimumNArgs(1),
	}
	c.namespaceFlag(cmd, "the claim's namespace")
	cmd.Flags().StringVar(&o.node, "node", "", "the node that has the copy")
	cmd.Flags().StringArrayVar(&o.paths, "path", nil, "the copy's path or its base path, if the node has several; repeat it for each claim")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&o.noEvict, "no-evict", false, "wait for the pods to end, and evict none")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "say what would be promoted, and change nothing")
	_ = cmd.MarkFlagRequired("node") // It fails only for a flag that cmd lacks.
	return c.attach(cmd, o.run)
}

func (o *promoteOptions) check(names []string) error {
	if onePathEach := len(o.paths) == len(names); !onePathEach && (len(names) > 1 || len(o.paths) > 1) {
		return errors.New("give one --path for each claim, in the same order")
	}
	for _, where := range o.paths {
		if !path.IsAbs(where) {
			return fmt.Errorf("--path %q is not a directory's full path, as `copies` prints it", where)
		}
	}
	return nil
}

// request returns the claims' PVs, and what to ask of the first.
func (o *promoteOptions) request(s *session, p *moving.Planner, names []string) (pvs []string, request move.Request, err error) {
	for _, name := range names {
		claim, ok := p.Cache.Claims.Get(s.Namespace + "/" + name)
		if !ok || claim.Spec.VolumeName == "" {
			return nil, request, fmt.Errorf("there is no claim %q with a volume in namespace %s; `undelete` and `restore` make a claim for a copy", name, s.Namespace)
		}
		if _, isMoving := p.Cache.MoveOf(claim.Spec.VolumeName); isMoving {
			return nil, request, fmt.Errorf("claim %s is being moved; end that with `move %[1]s -n %s --cancel` first", name, s.Namespace)
		}
		if slices.Contains(pvs, claim.Spec.VolumeName) {
			return nil, request, fmt.Errorf("claim %s is named twice", name)
		}
		pvs = append(pvs, claim.Spec.VolumeName)
	}
	request = move.Promotion(o.node, pvs, o.paths)
	request.NoEvict = o.noEvict
	return pvs, request, nil
}

func (o *promoteOptions) run(ctx context.Context, s *session, names []string) error {
	if err := o.check(names); err != nil {
		return err
	}
	p, err := s.newMovePlanner(ctx)
	if err != nil {
		return err
	}
	pvs, request, err := o.request(s, p, names)
	if err != nil {
		return err
	}
	done := s.Busy(func() string { return "looking at nodes" })
	plan, err := p.Plan(ctx, pvs[0], request)
	done()
	if err != nil {
		return err
	}
	s.describePromotion(p, plan)
	if err := s.warnOfObstacles(ctx, p, plan); err != nil {
		return err
	}
	if o.dryRun {
		return nil
	}
	if !o.yes && !s.confirm(ctx, "The pods that use these claims are stopped, and start again with that data.") {
		return errors.New("nothing was promoted")
	}
	return s.carryOut(ctx, nil, []move.Move{plan}, 1, true)
}

func (s *session) warnOfObstacles(ctx context.Context, p *moving.Planner, plans ...move.Move) error {
	obstacles, err := s.obstacles(ctx, p, plans)
	for _, obstacle := range obstacles {
		s.Note("Warning: %s.", obstacle)
	}
	return err
}

func (s *session) describePromotion(p *moving.Planner, plan move.Move) {
	var pvs []string
	for _, v := range plan.Volumes {
		pvs = append(pvs, v.Source.PV)
		s.say("Claim %s will use %s on %s: %s.", v.Source.Claim, printable(cmp.Or(v.Archived, v.Target.Path)), plan.Node, v.Chosen)
		if v.Outranked != nil {
			s.say("The copy at %s will be retired, and kept.", printable(v.Outranked.Where()))
		}
		if v.RetiredStandby != nil {
			s.say("The standby at %s may be newer, and will be retired, and kept.", printable(v.RetiredStandby.Copy.Where()))
		}
	}
	for _, other := range p.LeftOut(pvs) {
		s.Note("Warning: claim %s is used by the same pods, and keeps its data. If a database spans them, name it too, with its --path.", other.Claim)
	}
}
