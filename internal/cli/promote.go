package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/api/move"
)

type promoteOptions struct {
	node, path           string
	yes, noEvict, dryRun bool
}

func (c *connection) promoteCommand() *cobra.Command {
	var o promoteOptions
	cmd := &cobra.Command{
		Use:   "promote CLAIM --node NODE",
		Short: "Point a claim at one of its copies, and keep the other",
		Long: `Point a claim at one of the copies that "copies" lists, even an older one. The copy that the claim has now is retired, and
kept until you remove it. The claim's pods are evicted. If the node changes, their other claims are promoted on it too.`,
		Example: `  local-path-provisioner promote data-db-0 -n shop --node worker-2`,
		Args:    cobra.ExactArgs(1),
	}
	c.namespaceFlag(cmd, "the claim's namespace")
	cmd.Flags().StringVar(&o.node, "node", "", "the node that has the copy")
	cmd.Flags().StringVar(&o.path, "path", "", "the copy's path or its base path, if the node has several")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&o.noEvict, "no-evict", false, "wait for the pods to end, and evict none")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "say what would be promoted, and change nothing")
	_ = cmd.MarkFlagRequired("node") // It fails only for a flag that cmd lacks.
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error { return o.run(ctx, s, args[0]) })
}

func (o promoteOptions) run(ctx context.Context, s *session, name string) error {
	if o.path != "" && !path.IsAbs(o.path) {
		return fmt.Errorf("--path %q is not a directory's full path, as `copies` prints it", o.path)
	}
	p, err := s.newMovePlanner(ctx)
	if err != nil {
		return err
	}
	claim, ok := p.Cache.Claims.Get(s.Namespace + "/" + name)
	if !ok || claim.Spec.VolumeName == "" {
		return fmt.Errorf("there is no claim %q with a volume in namespace %s; `undelete` and `restore` make a claim for a copy", name, s.Namespace)
	}
	if _, moving := p.Cache.MoveOf(claim.Spec.VolumeName); moving {
		return fmt.Errorf("claim %s is being moved; end that with `move %[1]s -n %s --cancel` first", name, s.Namespace)
	}
	done := s.Busy(func() string { return "looking at nodes" })
	plan, err := p.Plan(ctx, claim.Spec.VolumeName, move.Request{Node: o.node, Path: o.path, Promote: true, NoEvict: o.noEvict})
	done()
	if err != nil {
		return err
	}
	for _, v := range plan.Volumes {
		s.say("Claim %s will use %s on %s: %s.", v.Source.Claim, printable(cmp.Or(v.Archived, v.Target.Path)), plan.Node, v.Chosen)
		if v.Outranked != nil {
			s.say("The copy at %s will be retired, and kept.", printable(v.Outranked.Where()))
		}
	}
	obstacles, err := s.obstacles(ctx, p, []move.Move{plan})
	if err != nil {
		return err
	}
	for _, obstacle := range obstacles {
		s.Note("Warning: %s.", obstacle)
	}
	if o.dryRun {
		return nil
	}
	if !o.yes && !s.confirm(ctx, "The pods that use these claims are stopped, and start again with that data.") {
		return errors.New("nothing was promoted")
	}
	return s.carryOut(ctx, nil, []move.Move{plan}, 1, true)
}
