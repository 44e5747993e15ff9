package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/moving"
)

// moveFlags are those that move and evacuate share.
type moveFlags struct {
	yes, noEvict, dryRun bool
	bandwidth            string
}

func (f *moveFlags) define(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "evict pods without asking")
	cmd.Flags().BoolVar(&f.noEvict, "no-evict", false, "wait for the pods to end, and evict none")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "print the plan, and change nothing")
	cmd.Flags().StringVar(&f.bandwidth, "bandwidth", "", "the most bytes a second for each move while its workload runs, such as 50Mi")
}

func (f moveFlags) request() (move.Request, error) {
	request := move.Request{NoEvict: f.noEvict}
	if f.bandwidth == "" {
		return request, nil
	}
	quantity, err := resource.ParseQuantity(f.bandwidth)
	if err == nil {
		request.Bandwidth, err = volume.Bytes(quantity)
	}
	// 50m is a twentieth of a byte.
	if err != nil || request.Bandwidth < 1<<10 {
		return request, fmt.Errorf("--bandwidth %q is not a number of bytes a second from 1Ki up, such as 50Mi or 50M", f.bandwidth)
	}
	return request, nil
}

type moveOptions struct {
	moveFlags
	node, path                  string
	dataIsThere, cancel, noWait bool
}

func (c *connection) moveCommand() *cobra.Command {
	var o moveOptions
	cmd := &cobra.Command{
		Use:   "move CLAIM...",
		Short: "Move volumes to another node or disk, keeping their claims",
		Long: `Move volumes to another node or disk, keeping their claims.

The data is copied while the workload runs. Then its pods are evicted, what has changed is copied, and they start again
with the new directory. The controller does the work, so a move goes on if this command is interrupted.`,
		Example: `  local-path-provisioner move data-db-0 -n shop --to-node worker-2
  local-path-provisioner move data-db-0 -n shop --to-path /mnt/new-disk --bandwidth 50Mi
  local-path-provisioner move data-db-0 -n shop            # watch a move that is under way
  local-path-provisioner move data-db-0 -n shop --cancel`,
		Args: cobra.MinimumNArgs(1),
	}
	o.define(cmd)
	c.namespaceFlag(cmd, "namespace of the claims")
	cmd.Flags().StringVar(&o.node, "to-node", "", "the node to move to (default: the one that they are on)")
	cmd.Flags().StringVar(&o.path, "to-path", "", "the base path to move to (default: the one with the most free space)")
	cmd.Flags().BoolVar(&o.dataIsThere, "data-is-there", false, "copy nothing, since the disk has been carried there")
	cmd.Flags().BoolVar(&o.cancel, "cancel", false, "end the claims' moves, and leave them where they were")
	cmd.Flags().BoolVar(&o.noWait, "no-wait", false, "return once the controller has begun the move")
	for _, other := range []string{"to-node", "to-path", "dry-run", "data-is-there"} {
		cmd.MarkFlagsMutuallyExclusive("cancel", other)
	}
	return c.attach(cmd, o.run)
}

func (o *moveOptions) run(ctx context.Context, s *session, claims []string) error {
	p, err := s.newMovePlanner(ctx)
	if err != nil {
		return err
	}
	var fresh []string
	var begun []*tracked
	for _, name := range claims {
		claim, ok := p.Cache.Claims.Get(s.namespace + "/" + name)
		if !ok || claim.Spec.VolumeName == "" {
			return fmt.Errorf("there is no claim %q with a volume in namespace %s", name, s.namespace)
		}
		switch t := trackedIn(p.Cache, claim.Spec.VolumeName); {
		case t == nil && (o.cancel || o.node == "" && o.path == ""):
			return fmt.Errorf("claim %s is not being moved; to move it, give --to-node or --to-path", name)
		case t == nil:
			fresh = append(fresh, claim.Spec.VolumeName)
		case !o.fits(t.Move, claim.Spec.VolumeName):
			return fmt.Errorf("claim %s is being moved already, to somewhere else; end that with --cancel first", name)
		case !slices.ContainsFunc(begun, func(other *tracked) bool { return other.pv == t.pv }):
			begun = append(begun, t)
		}
	}
	if o.cancel {
		return s.cancelMoves(ctx, begun, !o.noWait)
	}
	plans, err := o.plan(ctx, p, fresh)
	if err != nil {
		return err
	}
	if proceed, err := s.agree(ctx, p, plans, o.moveFlags); !proceed {
		return err
	}
	return s.carryOut(ctx, begun, plans, len(begun)+len(plans), !o.noWait)
}

// fits reports whether a move that is under way is the one that is asked for.
func (o *moveOptions) fits(m move.Move, pv string) bool {
	for _, v := range m.Volumes {
		if v.Source.PV == pv && o.path != "" && path.Clean(o.path) != v.Target.Base {
			return false
		}
	}
	return cmp.Or(o.node, m.Node) == m.Node
}

// plan refuses all if it refuses one.
func (o *moveOptions) plan(ctx context.Context, p *moving.Planner, pvs []string) (plans []move.Move, err error) {
	request, err := o.request()
	request.Node, request.Path, request.DataIsThere = o.node, o.path, o.dataIsThere
	for err == nil && len(pvs) > 0 {
		first := pvs[0]
		group := p.Together([]string{first})
		request.With = map[string]string{}
		pvs = slices.DeleteFunc(pvs, func(pv string) bool {
			if slices.Contains(group, pv) && pv != first {
				request.With[pv] = o.path
			}
			return slices.Contains(group, pv)
		})
		var m move.Move
		if m, err = p.Plan(ctx, first, request); err == nil {
			p.Accept(m)
			plans = append(plans, m)
		}
	}
	return plans, err
}

// agree prints the plans, and asks before pods are evicted.
func (s *session) agree(ctx context.Context, p *moving.Planner, plans []move.Move, f moveFlags) (bool, error) {
	if len(plans) == 0 {
		return !f.dryRun, nil
	}
	var volumes []move.Volume
	var pods []*corev1.Pod
	for _, m := range plans {
		volumes = append(volumes, m.Volumes...)
		pods = append(pods, slices.DeleteFunc(p.PodsOf(m.Sources()), func(pod *corev1.Pod) bool { return pod.Status.StartTime == nil })...)
	}
	if err := list(s.console, &format{}, volumes, []column[move.Volume]{
		{"CLAIM", true, func(v move.Volume) string { return v.Source.Claim.String() }},
		{"USED", !plans[0].DataIsThere, func(v move.Volume) string { return size(v.Used) }},
		{"FROM", true, func(v move.Volume) string { return v.Source.Node.String() + ":" + v.Source.Base }},
		{"TO", true, func(v move.Volume) string { return v.Target.Node.String() + ":" + v.Target.Base }},
	}, ""); err != nil {
		return false, err
	}
	for _, pod := range pods {
		switch {
		case f.noEvict:
			s.say("The move ends when pod %s/%s does.", pod.Namespace, pod.Name)
		case len(pod.OwnerReferences) == 0:
			s.say("Pod %s/%s will be evicted, and nothing will start it again.", pod.Namespace, pod.Name)
		default:
			s.say("Pod %s/%s will be evicted.", pod.Namespace, pod.Name)
		}
	}
	if !f.dryRun && !f.yes && !f.noEvict && !s.confirm(ctx, "The pods that use these claims are evicted once the data is copied.") {
		return false, errors.New("nothing was moved")
	}
	return !f.dryRun, nil
}
