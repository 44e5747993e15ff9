package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin/snapshots"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/moving"
)

type evacuateOptions struct {
	moveFlags
	parallel int
}

func (c *connection) evacuateCommand() *cobra.Command {
	var o evacuateOptions
	cmd := &cobra.Command{
		Use:   "evacuate NODE",
		Short: "Cordon a node, and move its claims' volumes to other nodes",
		Example: `  local-path-provisioner evacuate worker-1 --dry-run
  local-path-provisioner evacuate worker-1 --yes --bandwidth 50Mi`,
		Args: cobra.ExactArgs(1),
	}
	o.define(cmd)
	cmd.Flags().IntVar(&o.parallel, "parallel", 2, "how many moves go on at once; the claims of one pod are one move")
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error { return o.run(ctx, s, args[0]) })
}

// evacuation is the plan for a node.
type evacuation struct {
	begun []*tracked
	plans []move.Move
	// left says what has no claim to be moved for, and refused why a claim cannot be moved.
	left    []string
	refused []error
}

func (o evacuateOptions) run(ctx context.Context, s *session, name string) error {
	request, err := o.request()
	switch {
	case err != nil:
		return err
	case o.parallel < 1:
		return errors.New("--parallel must be at least 1")
	case !s.install.Flags.MovesAllowed():
		return move.ErrNotAllowed
	}
	node, err := s.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	// The cordon comes first, so that no new volume is made there after the plan.
	cordons := !o.dryRun && !node.Spec.Unschedulable
	if cordons {
		if err := s.cordon(ctx, name, true); err != nil {
			return err
		}
	}
	e, proceed, err := o.plan(ctx, s, node, request)
	if !proceed {
		if cordons {
			err = errors.Join(err, s.cordon(context.WithoutCancel(ctx), name, false))
		}
		return errors.Join(append(e.refused, err)...)
	}
	if err := errors.Join(append(e.refused, s.carryOut(ctx, e.begun, e.plans, o.parallel, true))...); err != nil {
		return fmt.Errorf("%w\n%s still has claims, and stays cordoned: a pod that was evicted for one of them waits for `kubectl uncordon %[2]s`", err, name)
	}
	s.say("No claim has a volume on %s now. `orphans --node %[1]s` lists the archives and other directories that are still there.", name)
	return nil
}

func (s *session) cordon(ctx context.Context, node string, cordoned bool) error {
	if err := kube.Patch(ctx, s.Client.CoreV1().Nodes().Patch, node, kube.Fields{"spec": kube.Fields{"unschedulable": cordoned}}); err != nil {
		return err
	}
	s.Note("Node %s is %s.", node, map[bool]string{true: "cordoned", false: "uncordoned again"}[cordoned])
	return nil
}

func (o evacuateOptions) plan(ctx context.Context, s *session, node *corev1.Node, request move.Request) (e evacuation, proceed bool, err error) {
	p, err := s.newMovePlanner(ctx)
	if err != nil {
		return e, false, err
	}
	sources := e.sort(p, node)
	plans, refused := s.planElsewhere(ctx, p, sources, request)
	e.plans, e.refused = plans, append(e.refused, refused...)
	e.left = append(e.left, s.snapshotsOn(ctx, p.Cache, node.Name)...)
	e.left = append(e.left, standbysLeftOn(p.Cache, node, e.plans)...)
	for _, text := range e.left {
		s.say("Left behind: %s.", text)
	}
	if len(e.refused) > 0 {
		s.say("Not every claim can be moved; the reasons come at the end.")
	}
	if proceed, err = s.agree(ctx, p, e.plans, o.moveFlags); err != nil {
		return e, false, err
	}
	if err := s.changeOptions(ctx, e.begun, o.moveFlags); err != nil {
		return e, false, err
	}
	return e, proceed, nil
}

// snapshotsOn names the snapshots that a node has, by claim. They do not follow their volumes.
func (s *session) snapshotsOn(ctx context.Context, cache *kube.Cache, node string) (left []string) {
	if err := s.AddSnapshots(ctx, cache); err != nil && !unserved(err) {
		s.Note("Warning: any snapshots on %s stay there, and could not be listed: %v", node, err)
	}
	names := map[string][]string{}
	for _, one := range snapshots.Known(cache) {
		if one.Node.Name == node && snapshot.Taken(one.Content) {
			names[one.Claim.String()] = append(names[one.Claim.String()], one.Name())
		}
	}
	for _, claim := range slices.Sorted(maps.Keys(names)) {
		left = append(left, printable(fmt.Sprintf("the snapshots of claim %s, which can be used for as long as the node is there: %s", claim, strings.Join(names[claim], ", "))))
	}
	return left
}

// standbysLeftOn names the standbys that a node has, and those that it will have once the plans are carried out.
func standbysLeftOn(cache *kube.Cache, node *corev1.Node, plans []move.Move) []string {
	var claims []string
	for _, v := range cache.StandbysOn(node) {
		claims = append(claims, v.Claim.String())
	}
	for _, m := range plans {
		if m.ToStandby && !m.PurgeSource {
			claims = append(claims, claimsOfMove(m)...)
		}
	}
	if len(claims) == 0 {
		return nil
	}
	slices.Sort(claims)
	return []string{fmt.Sprintf("the standbys of %s, which stay on %s, and are made again elsewhere once that node is deleted", nameClaims(claims), node.Name)}
}

func nameClaims(claims []string) string {
	if len(claims) == 1 {
		return "claim " + claims[0]
	}
	return "claims " + strings.Join(claims, ", ")
}

// sort returns the node's volumes that are to be planned. It notes the rest.
func (e *evacuation) sort(p *moving.Planner, node *corev1.Node) (sources []volume.Volume) {
	volumes := p.Cache.OurVolumesOn(node)
	slices.SortFunc(volumes, moving.LargestFirst)
	for _, v := range volumes {
		pv, _ := p.Cache.Volumes.Get(v.PV)
		t := trackedIn(p.Cache, cmp.Or(v.Of, v.PV))
		source, record := volume.MoveSource(pv)
		switch {
		case record && t != nil && source.Node.Name == node.Name:
			// The volume itself stands for a move between two of the node's disks.
		case record, v.Of == "" && t != nil && t.Node == node.Name:
			e.refused = append(e.refused, fmt.Errorf("claim %s is being moved to this node; end that with `move --cancel`", v.Claim))
		case v.Of == "" && t != nil:
			if !slices.ContainsFunc(e.begun, func(other *tracked) bool { return other.pv == t.pv }) {
				e.begun = append(e.begun, t)
			}
		case v.IsArchive():
			e.left = append(e.left, fmt.Sprintf("the archive of claim %s at %s", v.Claim, printable(v.Path)))
		case volume.Reclaimable(pv):
		case p.Ephemeral(v):
			e.left = append(e.left, fmt.Sprintf("claim %s, which ends with its pod", v.Claim))
		case pv.Status.Phase != corev1.VolumeBound:
			e.left = append(e.left, fmt.Sprintf("the retained volume %s at %s", v.PV, printable(v.Path)))
		default:
			if source, err := p.Source(v.PV, false); err != nil {
				e.refused = append(e.refused, err)
			} else {
				sources = append(sources, source)
			}
		}
	}
	return sources
}
