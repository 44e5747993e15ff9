package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/standbys"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
)

type failoverOptions struct {
	yes, dryRun bool
}

func (c *connection) failoverCommand() *cobra.Command {
	var o failoverOptions
	cmd := &cobra.Command{
		Use:   "failover NODE|CLAIM",
		Short: "Bring the claims of a dead node up on their standbys",
		Long: `Point a claim, or all claims of a node, at their standbys, and delete the pods that are stuck on the old node.
The claims of one pod fail over together. What was written since the last sync is lost; the command says how much, and asks.
If the node turns out to be up, the controller switches over instead, and nothing is lost.
Write node/NAME or pvc/NAME for a name that is both.`,
		Example: `  local-path-provisioner failover worker-1 --dry-run
  local-path-provisioner failover worker-1 --yes
  local-path-provisioner failover data-db-0 -n shop`,
		Args: cobra.ExactArgs(1),
	}
	c.namespaceFlag(cmd, "the claim's namespace; with a node, fail over only this namespace's claims")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask, and do not look at the standbys first")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "say what would be lost, and change nothing")
	c.attach(cmd, func(ctx context.Context, s *session, args []string) error {
		return o.run(ctx, s, standbys.Target{Name: args[0], Namespace: s.Namespace, OnlyNamespace: c.overrides.Context.Namespace != ""})
	})
	cmd.ValidArgsFunction = c.completeFailover
	return cmd
}

func (o *failoverOptions) run(ctx context.Context, s *session, target standbys.Target) error {
	if !s.install.Flags.Standby {
		return standby.ErrNotAllowed
	}
	inv, err := s.ListHolders(ctx)
	if err != nil {
		return err
	}
	selection, err := standbys.Select(inv, target)
	if err != nil {
		return err
	}
	groups, unprotected := selection.Groups, withoutStandby(selection.Without)
	if len(groups) == 0 && unprotected == nil {
		s.say("No claim has a volume on %s.", target.Name)
	}
	if len(groups) == 0 {
		return unprotected
	}
	if len(selection.Without) > 0 {
		s.Note("Warning: there is no standby for %s.", admin.ClaimWords(claimsOfVolumes(selection.Without)))
	}
	if o.yes && !o.dryRun {
		// The controller looks at the disks itself, and a helper of our own would only make the outage longer.
		for _, g := range groups {
			s.say("Failing over %s from %s to %s.", admin.ClaimWords(g.Claims()), g.From(), g.To())
		}
		s.explainFailover(inv, groups)
		return errors.Join(s.failOver(ctx, inv, groups), unprotected)
	}
	groups, refused := s.showLosses(ctx, inv, groups)
	if len(groups) == 0 || o.dryRun {
		return errors.Join(refused, unprotected)
	}
	if !s.confirm(ctx, "The pods that use these claims are deleted, and start again with the standbys' data.") {
		return errors.Join(errors.New("nothing was failed over"), refused, unprotected)
	}
	// The question may have stood for long.
	if inv, err = s.ListVolumes(ctx); err != nil {
		return err
	}
	return errors.Join(s.failOver(ctx, inv, groups), refused, unprotected)
}

func claimsOfVolumes(volumes []volume.Volume) (claims []volume.Claim) {
	for _, v := range volumes {
		claims = append(claims, v.Claim)
	}
	return claims
}

// withoutStandby is nil for no volumes.
func withoutStandby(volumes []volume.Volume) error {
	if len(volumes) == 0 {
		return nil
	}
	return fmt.Errorf("there is no standby for %s on %s. If the node is up, use `move`. If not, bring it back; or put its disk in another node, and use "+
		"`move --data-is-there`; or see whether `copies` lists one for `promote`; or `import --replace` a backup with --node. The annotation %s gives a claim a standby",
		admin.ClaimWords(claimsOfVolumes(volumes)), volumes[0].Node, standby.AnnInterval)
}

// showLosses returns the groups that can fail over, along with the reasons for the others.
func (s *session) showLosses(ctx context.Context, inv *admin.Inventory, groups []standbys.Group) (able []standbys.Group, _ error) {
	p, err := s.newMovePlanner(ctx)
	if err != nil {
		return nil, err
	}
	assessed, refused := standbys.Assess(ctx, s.Session, p, groups)
	if len(assessed) == 0 {
		return nil, errors.Join(refused...)
	}
	type row struct {
		standbys.Assessment
		claim volume.Claim
	}
	var rows []row
	for _, a := range assessed {
		able = append(able, a.Group)
		for _, claim := range a.Group.Claims() {
			rows = append(rows, row{a, claim})
		}
	}
	if err := list(s.console, &format{}, rows, []column[row]{
		{"CLAIM", true, func(r row) string { return r.claim.String() }},
		{"NODE", true, func(r row) string { return r.Group.From() }},
		{"STANDBY", true, func(r row) string { return r.Group.To() }},
		{"STANDBY-AGE", true, func(r row) string { return standbyAge(r.AsOf) }},
		{"LOST-AT-MOST", true, func(r row) string { return duration.HumanDuration(r.Loss + time.Second - 1) }},
	}, ""); err != nil {
		return nil, err
	}
	if len(refused) > 0 {
		s.say("Not every claim can fail over; the reasons come at the end.")
	}
	s.explainFailover(inv, able)
	return able, errors.Join(refused...)
}

// standbyAge allows for a node whose clock is ahead of ours.
func standbyAge(asOf time.Time) string { return duration.HumanDuration(max(0, time.Since(asOf))) }

// explainFailover takes groups of one node.
func (s *session) explainFailover(inv *admin.Inventory, groups []standbys.Group) {
	for _, g := range groups {
		for _, t := range movesOf(inv.Cache, g) {
			if standbys.IsInTheWay(t.Move) {
				s.say("The move of %s is cancelled first.", t.label())
			}
		}
	}
	node := groups[0].From()
	s.say("If %s turns out to be up, the controller switches over instead, and nothing is lost.", node)
	s.Note("Warning: if %s is only cut off, its pods may go on writing. Those writes stay in its retired copies, and are never merged. Power it off if you can.", node)
}
