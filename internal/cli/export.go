package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/tarfile"
)

type exportOptions struct {
	admin.Selection
	file, snapshot    string
	paths             []string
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
  local-path-provisioner export data-db-0 -n shop --snapshot before --path conf/app.ini --file - | tar -x
  restic backup --stdin-filename shop.tar --stdin-from-command -- local-path-provisioner export --all -n shop --file -`,
	}
	c.namespaceFlag(cmd, "the claims' namespace")
	fileFlag(cmd, &o.file, "the file to write, or - for standard output; a name that ends in .zst or .gz is compressed")
	selectionFlags(cmd, &o.Selection, "export")
	cmd.Flags().BoolVar(&o.requireConsistent, "require-consistent", false, "fail unless each pod's claims are from one instant")
	cmd.Flags().StringVar(&o.snapshot, "snapshot", "", "read from the snapshot of this name; without claims, all that have it")
	cmd.Flags().StringArrayVar(&o.paths, "path", nil, "take only this file or directory out of one claim's snapshot; it may be repeated")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("snapshot") && o.snapshot == "" {
			return errors.New("--snapshot is empty; give a name, or leave it out to export the volumes as they are now")
		}
		return o.check(args)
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

func (o *exportOptions) check(names []string) (err error) {
	o.Names = names
	if o.snapshot == "" && len(o.paths) > 0 {
		return errors.New("--path goes only with --snapshot; `kubectl cp` takes files out of a volume in use")
	}
	if o.paths, err = backup.CleanPaths(o.paths); err != nil {
		return err
	}
	o.All = o.All || o.snapshot != "" && len(names) == 0 && o.Selector == ""
	return o.Check()
}

func (o *exportOptions) plan(ctx context.Context, s *session) (backup.Export, error) {
	if o.snapshot != "" {
		return backup.PlanSnapshotExport(ctx, s.Session, o.Selection, o.snapshot, o.paths)
	}
	return backup.PlanExport(ctx, s.Session, o.Selection)
}

func (o *exportOptions) run(ctx context.Context, s *session) error {
	export, err := o.plan(ctx, s)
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
		s.Note("Exported %s: %s in %s. The copy %s.", admin.ClaimWords(result.Claims), size(result.Sent), result.Took.Round(time.Second), result.Explain())
	}
	return nil
}
