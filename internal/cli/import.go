package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/admin/binding"
	"local-path-provisioner/internal/api/wire"
)

type importOptions struct {
	backup.ImportOptions
	file                          string
	dryRun, replace, yes, noEvict bool
}

func (c *connection) importCommand() *cobra.Command {
	var o importOptions
	cmd := &cobra.Command{
		Use:   "import [CLAIM...] --file FILE",
		Short: "Make claims from an export or any tar of a directory, or replace their data",
		Long: `Make the claims of an export again, as they were, or make one from any tar of a directory, which needs a name and --size.
Claims that were exported together go to one node. None is made until all the data is on the nodes' disks.
For an export of several claims, names choose among them. For any other file, a name is the one that the claim gets.

With --replace, the data goes under claims that exist. Their pods run until it is there, and are then evicted for the switch.
The old data is kept as a retired copy.`,
		Example: `  local-path-provisioner import --file shop.tar.zst
  local-path-provisioner import --file db.tar.zst --replace
  local-path-provisioner import data-db-0 --file db.tar.zst --node worker-2
  tar -C site -c . | local-path-provisioner import site -n shop --file - --size 5Gi`,
		Args: cobra.ArbitraryArgs,
	}
	c.namespaceFlag(cmd, "the claims' namespace (default: as recorded)")
	fileFlag(cmd, &o.file, "the tar to read, or - for standard input; it may be compressed with zstd or gzip")
	o.define(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.replace && o.file == tarfile.Pipe && !o.yes && !o.dryRun {
			return errors.New("--replace asks before it stops pods, and cannot while the tar is on standard input; add --yes")
		}
		return o.Check()
	}
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error {
		o.Claims, o.Namespace = args, c.overrides.Context.Namespace
		in, err := tarfile.Open(ctx, o.file, s.in)
		if err != nil {
			return interrupted(err)
		}
		defer in.Close()
		if o.replace {
			return interrupted(o.runReplace(ctx, s, backup.File{In: in}))
		}
		return interrupted(o.run(ctx, s, backup.File{In: in}))
	})
}

// define adds the flags that say what becomes of the data.
func (o *importOptions) define(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.Node, "node", "", "the node for the volumes (default: that of the claims that they replace or are used with, or else the one with the most space)")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "say what would be made, and change nothing")
	cmd.Flags().BoolVar(&o.replace, "replace", false, "put the data under claims that exist, and keep what they had as a retired copy")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "with --replace, evict pods without asking")
	cmd.Flags().BoolVar(&o.noEvict, "no-evict", false, "with --replace, wait for the pods to end, and evict none")
	claimFlags(cmd, &o.Overrides, binding.PolicyRecorded)
	for _, ofNewClaim := range []string{"class", "size", "access-mode", "volume-type", "reclaim-policy"} {
		cmd.MarkFlagsMutuallyExclusive("replace", ofNewClaim)
	}
}

func (o importOptions) run(ctx context.Context, s *session, in backup.Source) error {
	plans, err := backup.PlanImport(ctx, s.Session, o.ImportOptions, in.Header())
	if err != nil {
		return err
	}
	ifTaken := "it is never overwritten, so delete it first or import under another name, or put the data under it with --replace"
	several := in.Header() != nil && len(in.Header().Groups) > 0
	if several {
		ifTaken = "it is never overwritten, so delete it first, name only the other claims, or put the data under the claims with --replace"
	}
	var destinations []*backup.Destination
	for _, plan := range plans {
		if err := plan.Check(ctx, s.Session, ifTaken); err != nil {
			return err
		}
		destinations = append(destinations, &plan.Destination)
	}
	if o.dryRun {
		s.noteFlaws(destinations)
		for _, plan := range plans {
			s.say("Would import to %s as %s", printable(plan.Where()), plan.Binding)
			plan.WarnIfApart(ctx, s.Session)
		}
		return nil
	}
	if err := in.Fill(ctx, s.Session, destinations, &meter{}); err != nil && several {
		return fmt.Errorf("nothing was imported: %w", interrupted(err))
	} else if err != nil {
		return fmt.Errorf("claim %s was not imported: %w", plans[0].For(), interrupted(err))
	}
	s.noteFlaws(destinations)
	// Neither an interrupt nor a claim that fails keeps the others from their data, since a workload would get empty volumes in their place.
	if len(plans) > 1 {
		ctx = context.WithoutCancel(ctx)
	}
	var failures []error
	for _, plan := range plans {
		if err := plan.Bind(ctx, s.Session); err != nil {
			failures = append(failures, err)
			continue
		}
		s.say("Imported to %s as %s", printable(plan.Where()), plan.Binding)
		plan.WarnIfApart(ctx, s.Session)
	}
	return errors.Join(failures...)
}

// noteFlaws tells how the imported directories may differ from what was exported, or from what their claims say.
func (c *console) noteFlaws(destinations []*backup.Destination) {
	for _, d := range destinations {
		var of string
		if len(destinations) > 1 {
			of = fmt.Sprintf("Claim %s: ", d.For())
		}
		if request, over := d.Oversized(); over {
			c.Note("%sWarning: the data takes %s, more than the claim's request of %s. Its class does not enforce sizes, so all of it is imported.", of, size(d.DataBytes), request)
		}
		if d.Filled.Consistency == wire.Changed {
			c.Note("%sWarning: this export %s.", of, wire.Changed.Describe())
		}
		if d.Filled.Skipped > 0 {
			c.Note("%s%d files had ACLs in text form, security labels or other attributes that are not kept.", of, d.Filled.Skipped)
		}
		if d.Filled.Dropped != "" {
			c.Note("%sWarning: %s.", of, d.Filled.Dropped)
		}
	}
}
