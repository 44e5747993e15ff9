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
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/moving"
)

// autoNode, as the value of --to-node, leaves the choice to the planner.
const autoNode = "auto"

type moveOptions struct {
	moveFlags
	node, path                  string
	dataIsThere, cancel, noWait bool
	// auto takes the place of node.
	auto bool
}

func (c *connection) moveCommand() *cobra.Command {
	var o moveOptions
	cmd := &cobra.Command{
		Use:   "move CLAIM...",
		Short: "Move volumes to another node or disk, keeping their claims",
		Long: `Move volumes to another node or disk, keeping their claims.

The data is copied while the workload runs. Then its pods are evicted, what has changed is copied, and they start again
with the new directory. The controller does the work, so a move goes on if this command is interrupted.
With --to-node auto, it chooses another node as evacuate does.
Given again with --no-evict, --bandwidth, --verify or --purge-source, it changes those options of a move that is under way.`,
		Example: `  local-path-provisioner move data-db-0 -n shop --to-node worker-2
  local-path-provisioner move data-db-0 -n shop --to-node auto --dry-run
  local-path-provisioner move data-db-0 -n shop --to-path /mnt/new-disk --bandwidth 50Mi
  local-path-provisioner move data-db-0 -n shop            # watch a move that is under way
  local-path-provisioner move data-db-0 -n shop --no-evict # have it wait for its pods instead
  local-path-provisioner move data-db-0 -n shop --cancel`,
		Args: cobra.MinimumNArgs(1),
	}
	o.define(cmd)
	c.namespaceFlag(cmd, "namespace of the claims")
	cmd.Flags().StringVar(&o.node, "to-node", "", "the node to move to, or "+autoNode+" for the best other one (default: the one that they are on)")
	cmd.Flags().StringVar(&o.path, "to-path", "", "the base path to move to (default: the one with the most free space)")
	cmd.Flags().BoolVar(&o.dataIsThere, "data-is-there", false, "copy nothing, since the disk has been carried there")
	cmd.Flags().BoolVar(&o.cancel, "cancel", false, "end the claims' moves, and leave them where they were")
	cmd.Flags().BoolVar(&o.noWait, "no-wait", false, "return once the controller has begun the move")
	for _, other := range []string{"to-node", "to-path", "dry-run", "data-is-there", "purge-source", "verify"} {
		cmd.MarkFlagsMutuallyExclusive("cancel", other)
	}
	cmd.MarkFlagsMutuallyExclusive("data-is-there", "purge-source")
	cmd.MarkFlagsMutuallyExclusive("data-is-there", "verify")
	return c.attach(cmd, o.run)
}

func (o *moveOptions) run(ctx context.Context, s *session, claims []string) error {
	p, err := s.newMovePlanner(ctx)
	if err != nil {
		return err
	}
	if err := o.readAuto(s, p); err != nil {
		return err
	}
	var fresh []string
	var begun []*tracked
	for _, name := range claims {
		claim, ok := p.Cache.Claims.Get(s.Namespace + "/" + name)
		if !ok || claim.Spec.VolumeName == "" {
			return fmt.Errorf("there is no claim %q with a volume in namespace %s", name, s.Namespace)
		}
		switch t := trackedIn(p.Cache, claim.Spec.VolumeName); {
		case t == nil && (o.cancel || o.node == "" && o.path == "" && !o.auto):
			return fmt.Errorf("claim %s is not being moved; to move it, give --to-node or --to-path", name)
		case t == nil:
			fresh = append(fresh, claim.Spec.VolumeName)
		case !o.fits(p, t.Move, claim.Spec.VolumeName):
			return fmt.Errorf("claim %s is being moved already, to somewhere else; end that with --cancel first", name)
		case !slices.ContainsFunc(begun, func(other *tracked) bool { return other.pv == t.pv }):
			begun = append(begun, t)
		}
	}
	if o.cancel {
		return s.cancelMoves(ctx, begun, !o.noWait)
	}
	plans, err := o.plan(ctx, s, p, fresh)
	if err != nil {
		return err
	}
	proceed, err := s.agree(ctx, p, plans, o.moveFlags)
	if err != nil {
		return err
	}
	if err := s.changeOptions(ctx, begun, o.moveFlags); err != nil || !proceed {
		return err
	}
	return s.carryOut(ctx, begun, plans, len(begun)+len(plans), !o.noWait)
}

// readAuto lets a node that is named auto keep its name.
func (o *moveOptions) readAuto(s *session, p *moving.Planner) error {
	if o.node != autoNode {
		return nil
	}
	if _, exists := p.Cache.Nodes.Get(autoNode); exists {
		s.Note("This cluster has a node named %s, so --to-node means that one.", autoNode)
		return nil
	}
	if o.path != "" || o.dataIsThere {
		return errors.New("--to-path and --data-is-there need the name of a node, not --to-node " + autoNode)
	}
	o.node, o.auto = "", true
	return nil
}

// fits reports whether a move that is under way is the one that is asked for.
func (o *moveOptions) fits(p *moving.Planner, m move.Move, pv string) bool {
	if o.auto {
		return p.ChangesNode(m, pv)
	}
	for _, v := range m.Volumes {
		if v.Source.PV == pv && o.path != "" && path.Clean(o.path) != v.Target.Base {
			return false
		}
	}
	return cmp.Or(o.node, m.Node) == m.Node
}

// plan refuses all if it refuses one.
func (o *moveOptions) plan(ctx context.Context, s *session, p *moving.Planner, pvs []string) (plans []move.Move, err error) {
	request, err := o.request()
	if err != nil {
		return nil, err
	}
	if o.auto {
		return planAuto(ctx, s, p, pvs, request)
	}
	request.Node, request.Path, request.DataIsThere = o.node, o.path, o.dataIsThere
	for _, group := range groupsOf(p, pvs) {
		// The request goes on a PV that moves, and one that is on the node already may not.
		first := max(0, slices.IndexFunc(group, func(pv string) bool { return p.NodeOf(pv) != o.node }))
		request.With = map[string]string{}
		for i, pv := range group {
			if i != first {
				request.With[pv] = o.path
			}
		}
		m, err := p.Plan(ctx, group[first], request)
		if err != nil {
			return nil, err
		}
		if err := p.CheckEvictions(ctx, s.Client, m); err != nil {
			return nil, err
		}
		p.Accept(m)
		plans = append(plans, m)
	}
	return plans, nil
}

func planAuto(ctx context.Context, s *session, p *moving.Planner, pvs []string, request move.Request) ([]move.Move, error) {
	var sources []volume.Volume
	for _, pv := range pvs {
		source, err := p.Source(pv, false)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	plans, refused := s.planElsewhere(ctx, p, sources, request)
	return plans, errors.Join(refused...)
}

// groupsOf sorts PVs into those that workloads tie together, and keeps their order.
func groupsOf(p *moving.Planner, pvs []string) (groups [][]string) {
	for len(pvs) > 0 {
		together := p.Together(pvs[:1])
		var group, rest []string
		for _, pv := range pvs {
			if !slices.Contains(together, pv) {
				rest = append(rest, pv)
			} else if !slices.Contains(group, pv) {
				group = append(group, pv)
			}
		}
		groups, pvs = append(groups, group), rest
	}
	return groups
}
