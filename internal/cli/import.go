package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/admin/binding"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

type importOptions struct {
	backup.ImportOptions
	file   string
	dryRun bool
}

func (c *connection) importCommand() *cobra.Command {
	var o importOptions
	cmd := &cobra.Command{
		Use:   "import CLAIM --file FILE",
		Short: "Make a claim from an export, or from any tar of a directory",
		Long: `Make a claim from an export, as it was, or from any tar of a directory, which needs --size.
The claim is made only once all of its data is on the node's disk.`,
		Example: `  local-path-provisioner import data-db-0 --file db.tar.zst --node worker-2
  tar -C site -c . | local-path-provisioner import site -n shop --file - --size 5Gi`,
		Args: cobra.ExactArgs(1),
	}
	c.namespaceFlag(cmd, "the claim's namespace (default: as recorded)")
	fileFlag(cmd, &o.file, "the tar to read, or - for standard input; it may be compressed with zstd or gzip")
	cmd.Flags().StringVar(&o.Node, "node", "", "the node for the volume (default: that of the claims that are used with this one, or else the one with the most space)")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "say what would be made, and change nothing")
	claimFlags(cmd, &o.Overrides, binding.PolicyRecorded)
	cmd.PreRunE = func(*cobra.Command, []string) error { return o.Check() }
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error {
		o.Claim, o.Namespace = args[0], c.overrides.Context.Namespace
		return interrupted(o.run(ctx, s))
	})
}

func (o importOptions) run(ctx context.Context, s *session) error {
	in, err := tarfile.Open(ctx, o.file, s.in)
	if err != nil {
		return err
	}
	defer in.Close()
	plan, err := backup.PlanImport(ctx, s.Session, o.ImportOptions, in.Header)
	if err != nil {
		return err
	}
	if err := plan.Check(ctx, s.Session, "it is never overwritten, so delete it first or import under another name"); err != nil {
		return err
	}
	v := plan.Volume
	if plan.DataBytes > v.Bytes {
		s.Note("Warning: the data takes %s, more than the claim's request of %s. Class %s does not enforce sizes, so all of it is imported.",
			size(plan.DataBytes), plan.Metadata.Size, v.Class)
	}
	if o.dryRun {
		s.say("Would import to %s as %s", printable(v.Where()), plan.Binding)
		plan.WarnIfApart(ctx, s.Session)
		return nil
	}
	result, err := plan.Fill(ctx, s.Session, in, &meter{})
	if err != nil {
		return fmt.Errorf("claim %s was not imported: %w", v.Claim, interrupted(err))
	}
	s.noteFlaws(result)
	if err := plan.Bind(ctx, s.Session); err != nil {
		return err
	}
	s.say("Imported to %s as %s", printable(v.Where()), plan.Binding)
	plan.WarnIfApart(ctx, s.Session)
	return nil
}

// noteFlaws tells how the imported directory may differ from what was exported.
func (c *console) noteFlaws(result task.Result) {
	if result.Consistency == wire.Changed {
		c.Note("Warning: this export %s.", wire.Changed.Describe())
	}
	if result.Skipped > 0 {
		c.Note("%d files had ACLs in text form, security labels or other attributes that are not kept.", result.Skipped)
	}
	if result.Dropped != "" {
		c.Note("Warning: %s.", result.Dropped)
	}
}
