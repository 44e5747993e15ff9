package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/tarfile"
)

type exportOptions struct {
	backup.Selection
	file              string
	requireConsistent bool
}

func (c *connection) exportCommand() *cobra.Command {
	var o exportOptions
	cmd := &cobra.Command{
		Use:   "export (CLAIM | KIND/NAME)... --file FILE",
		Short: "Save volumes, and what is needed to make their claims again, as a tar",
		Long: `Save volumes, and what is needed to make their claims again, as a tar. The workload keeps running.

The claims that a pod uses are copied together, from one instant. If files keep changing, that takes a short pause of the pod,
which the install must allow. The output says which consistency each copy got.
One claim's name gives a tar of that volume's files. Anything else gives a tar with a folder for each claim.`,
		Example: `  local-path-provisioner export data-db-0 -n shop --file db.tar.zst
  local-path-provisioner export statefulset/db -n shop --file db.tar.zst --require-consistent
  restic backup --stdin-filename shop.tar --stdin-from-command -- local-path-provisioner export --all -n shop --file -`,
	}
	c.namespaceFlag(cmd, "the claims' namespace")
	fileFlag(cmd, &o.file, "the file to write, or - for standard output; a name that ends in .zst or .gz is compressed")
	cmd.Flags().StringVarP(&o.Selector, "selector", "l", "", "export the claims that have these labels")
	cmd.Flags().BoolVar(&o.All, "all", false, "export every claim of the namespace")
	cmd.Flags().BoolVar(&o.requireConsistent, "require-consistent", false, "fail unless each pod's claims are from one instant")
	cmd.MarkFlagsMutuallyExclusive("selector", "all")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		o.Names = args
		return o.Check()
	}
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error {
		err := interrupted(o.run(ctx, s))
		if name, one := o.One(); err != nil && one {
			return fmt.Errorf("claim %s/%s was not exported: %w", s.Namespace, name, err)
		} else if err != nil {
			return fmt.Errorf("nothing was exported: %w", err)
		}
		return nil
	})
}

func (o exportOptions) run(ctx context.Context, s *session) error {
	export, err := backup.PlanExport(ctx, s.Session, o.Selection)
	if err != nil {
		return err
	}
	export.RequireConsistent = o.requireConsistent
	out, err := tarfile.Create(o.file, s.out)
	if err != nil {
		return err
	}
	results, err := export.Run(ctx, s.Session, out, &meter{})
	if err != nil {
		return errors.Join(err, out.Abort())
	}
	if err := out.Commit(); err != nil {
		return err
	}
	for _, result := range results {
		if result.Skipped > 0 {
			s.Note("Sockets cannot be kept in a tar, so %d are left out.", result.Skipped)
		}
		if result.Dropped != "" {
			s.Note("After an import, %s.", result.Dropped)
		}
		s.Note("Exported %s: %s in %s. The copy %s.", backup.ClaimWords(result.Claims), size(result.Sent), result.Took.Round(time.Second), result.Explain())
	}
	return nil
}
