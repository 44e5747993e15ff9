package cli

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/purging"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
)

type purgeOptions struct {
	node, olderThan                 string
	all, allNamespaces, yes, dryRun bool
	// given tells a flag on the command line from its default.
	given func(flag string) bool
}

func (c *connection) purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge [CLAIM...]",
		Short: "Remove archives and retired copies by claim, node or age, after showing them",
		Long: `Remove the archives of deleted claims, and the copies that moves, rollbacks and failovers have retired, with the PVs that stand for them.
It takes those that meet all of the claims, --node and --older-than, shows them, and asks.
A copy of a volume that still exists goes only once that volume has been seen where its PV says.`,
		Example: `  local-path-provisioner purge data-db-0 -n shop
  local-path-provisioner purge -A --node worker-1 --dry-run
  local-path-provisioner purge -A --older-than 7d --yes`,
		Args: cobra.ArbitraryArgs,
	}
	o := purgeOptions{given: cmd.Flags().Changed}
	c.namespaceFlag(cmd, "the claims' namespace")
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "take those of every namespace")
	cmd.Flags().StringVar(&o.node, "node", "", "take only those on this node")
	cmd.Flags().StringVar(&o.olderThan, "older-than", "", "take only those archived or retired longer ago than this, such as 48h or 7d")
	cmd.Flags().BoolVar(&o.all, "all", false, "take those of every claim, on any node and of any age")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "show what would be removed, and change nothing")
	cmd.MarkFlagsMutuallyExclusive(clientcmd.FlagNamespace, "all-namespaces")
	return c.attach(cmd, o.run)
}

// filter never takes a value that is missing, such as an empty shell variable, to mean everything.
func (o *purgeOptions) filter(s *session, claims []string) (filter purging.Filter, err error) {
	switch {
	case len(claims) == 0 && !o.given("node") && !o.given("older-than") && !o.all:
		return filter, errors.New("name a claim, or give --node, --older-than or --all")
	case len(claims) > 0 && (o.all || o.allNamespaces):
		return filter, errors.New("the name of a claim goes with neither --all nor --all-namespaces")
	case o.given("node") && o.node == "":
		return filter, errors.New("--node is empty")
	}
	for _, name := range claims {
		if !volume.ValidClaim(s.Namespace, name) {
			return filter, fmt.Errorf("%.300q is not a claim's name", name)
		}
	}
	filter.Claims, filter.Node = claims, o.node
	if !o.allNamespaces {
		filter.Namespace = s.Namespace
	}
	if o.given("older-than") {
		if filter.OlderThan, err = snapshot.ParseTime(o.olderThan); err != nil {
			return filter, fmt.Errorf("--older-than: %w", err)
		}
	}
	return filter, nil
}

func (o *purgeOptions) run(ctx context.Context, s *session, claims []string) error {
	filter, err := o.filter(s, claims)
	if err != nil {
		return err
	}
	plan, err := purging.Find(ctx, s.Session, filter)
	if err != nil {
		return interrupted(err)
	}
	if err := s.showPurge(plan, filter); err != nil {
		return err
	}
	if o.dryRun || len(plan.Purged) == 0 {
		return leftOver(plan)
	}
	if !o.yes {
		if !s.confirm(ctx, "Remove "+describePurge(plan.Purged)+" for good?") {
			return errors.Join(errors.New("nothing was removed"), leftOver(plan))
		}
		if plan, err = plan.Renew(ctx, s.Session); err != nil {
			return interrupted(err)
		}
	}
	return errors.Join(s.purge(ctx, plan.Purged), leftOver(plan))
}

var lossWarnings = []struct {
	loss purging.Loss
	text string
}{
	{purging.Writes, `"writes" marks a copy that may hold the only trace of some writes, as after a failover, a rollback or a promotion`},
	{purging.Claim, `"claim" marks what may be all that is left of a deleted claim`},
}

func (s *session) showPurge(plan purging.Plan, filter purging.Filter) error {
	none := "There is no such archive or retired copy."
	switch {
	case len(plan.Kept) > 0 || plan.Incomplete != nil:
		none = "Nothing can be removed."
	case filter.Namespace != "":
		none = "Namespace " + filter.Namespace + " has no such archive or retired copy."
	}
	if err := list(s.console, &format{}, plan.Purged, purgeColumns(), none); err != nil {
		return err
	}
	for _, warning := range lossWarnings {
		if slices.ContainsFunc(plan.Purged, func(c purging.Copy) bool { return c.MayLose == warning.loss }) {
			s.Note("Warning: %s.", warning.text)
		}
	}
	if slices.ContainsFunc(plan.Purged, func(c purging.Copy) bool { return c.NodeGone }) {
		s.Note("Where the node is gone, only the PV is removed, and the disk keeps its data.")
	}
	if len(plan.Purged) > 0 && len(plan.Kept) > 0 {
		s.Note("Not all can be removed; the reasons come at the end.")
	}
	if plan.InOtherNamespaces > 0 {
		s.Note("Other namespaces have %d, which -n or -A takes.", plan.InOtherNamespaces)
	}
	return nil
}

func purgeColumns() []column[purging.Copy] {
	return []column[purging.Copy]{
		{"CLAIM", true, func(c purging.Copy) string { return path.Join(c.Namespace, c.Claim) }},
		{"KIND", true, purging.Copy.Kind},
		{"NODE", true, func(c purging.Copy) string { return admin.SiteName(c.Node) }},
		{"AGE", true, func(c purging.Copy) string { return age(c.Since()) }},
		{"SIZE", true, func(c purging.Copy) string {
			if c.NodeGone {
				return "<node-gone>"
			}
			return size(c.Bytes)
		}},
		{"MAY-LOSE", true, func(c purging.Copy) string { return string(c.MayLose) }},
		{"PATH", true, func(c purging.Copy) string { return c.Path }},
	}
}

func describePurge(all []purging.Copy) string {
	var bytes int64
	for _, c := range all {
		bytes += c.Bytes
	}
	if len(all) == 1 {
		return fmt.Sprintf("this copy (%s)", size(bytes))
	}
	return fmt.Sprintf("these %d copies (%s)", len(all), size(bytes))
}

// purge goes on with the others if one fails.
func (s *session) purge(ctx context.Context, all []purging.Copy) error {
	failures := admin.InParallel(s, "removing", all, func(c purging.Copy) error {
		if err := c.Purge(ctx, s.Session); err != nil {
			return fmt.Errorf("%s: %w", c, err)
		}
		if c.NodeGone {
			s.say("%s is given up: PV %s goes once the controller counts that node as lost", c, c.PurgePV.Name)
		} else {
			s.say("%s removed", c)
		}
		return nil
	})
	err := errors.Join(failures...)
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; the removals that had begun go on")
	}
	return err
}

// leftOver says why each copy is kept, and which nodes may have more.
func leftOver(plan purging.Plan) error {
	var reasons []error
	for _, c := range plan.Kept {
		reasons = append(reasons, fmt.Errorf("%s is kept: %w", c, c.Kept))
	}
	return errors.Join(append(reasons, plan.Incomplete)...)
}
