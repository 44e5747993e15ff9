package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/api/volume"
)

type exportOptions struct {
	file              string
	requireConsistent bool
}

func (c *connection) exportCommand() *cobra.Command {
	var o exportOptions
	cmd := &cobra.Command{
		Use:   "export CLAIM --file FILE",
		Short: "Save a volume, and what is needed to make its claim again, as a tar",
		Long: `Save a volume, and what is needed to make its claim again, as a tar. The workload keeps running.
A btrfs subvolume is read from a snapshot. For any other volume, the output says whether files changed while they were read.`,
		Example: `  local-path-provisioner export data-db-0 -n shop --file db.tar.zst
  restic backup --stdin-filename db.tar --stdin-from-command -- local-path-provisioner export data-db-0 -n shop --file -`,
		Args: cobra.ExactArgs(1),
	}
	c.namespaceFlag(cmd, "the claim's namespace")
	fileFlag(cmd, &o.file, "the file to write, or - for standard output; a name that ends in .zst or .gz is compressed")
	cmd.Flags().BoolVar(&o.requireConsistent, "require-consistent", false, "fail if files changed while they were read")
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error {
		claim := volume.Claim{Namespace: s.Namespace, Name: args[0]}
		if err := o.run(ctx, s, claim); err != nil {
			return fmt.Errorf("claim %s was not exported: %w", claim, interrupted(err))
		}
		return nil
	})
}

func (o exportOptions) run(ctx context.Context, s *session, claim volume.Claim) error {
	export, err := backup.PlanExport(ctx, s.Session, claim)
	if err != nil {
		return err
	}
	export.RequireConsistent = o.requireConsistent
	out, err := tarfile.Create(o.file, s.out)
	if err != nil {
		return err
	}
	start := time.Now()
	result, err := export.Run(ctx, s.Session, out, &meter{})
	if err != nil {
		return errors.Join(err, out.Abort())
	}
	if err := out.Commit(); err != nil {
		return err
	}
	if result.Skipped > 0 {
		s.Note("Sockets cannot be kept in a tar, so %d are left out.", result.Skipped)
	}
	if result.Dropped != "" {
		s.Note("After an import, %s.", result.Dropped)
	}
	s.Note("Exported claim %s: %s in %s. The copy %s.", claim, size(result.Sent), time.Since(start).Round(time.Second), result.Consistency.Describe())
	return nil
}
