package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/catalog"
)

type backupRestoreOptions struct {
	repositoryOptions
	importing          importOptions
	all, allNamespaces bool
	toNamespace        string
}

func (c *connection) backupRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore (CLAIM | KIND/NAME)...",
		Short: "Bring claims back from the repository, in this cluster or a new one",
		Long: `Bring claims back from the repository, each from its newest backup. Neither the workload nor its namespace need exist.
In a new cluster, run this before you deploy the workload, which would make empty claims.

With --replace, the data goes under the claims that exist. Their pods run until it is there, and are then evicted for the switch.
The old data is kept as a retired copy.

` + repositoryHelp,
		Example: `  local-path-provisioner backups restore statefulset/db -n shop
  local-path-provisioner backups restore statefulset/db -n shop --before 2026-03-14 --replace
  local-path-provisioner backups restore data-db-0 -n shop --to-namespace inspect
  local-path-provisioner backups restore -A --dry-run`,
	}
	var o backupRestoreOptions
	o.defineChoice(cmd)
	c.namespaceFlag(cmd, "the namespace in which the claims were backed up")
	flags := cmd.Flags()
	flags.BoolVar(&o.all, "all", false, "restore every claim of the namespace that has a backup")
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "restore every claim that has a backup")
	flags.StringVar(&o.toNamespace, "to-namespace", "", "the namespace that gets the claims (default: their own)")
	cmd.MarkFlagsMutuallyExclusive("all-namespaces", "to-namespace")
	cmd.MarkFlagsMutuallyExclusive("all-namespaces", "namespace")
	o.importing.define(cmd)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch named, every := len(args) > 0, o.all || o.allNamespaces; {
		case named == every:
			return errors.New("give either the names of claims or workloads, such as statefulset/db, or --all or --all-namespaces")
		case cmd.Flags().Changed("to-namespace") && o.toNamespace == "":
			return errors.New("--to-namespace is empty; give a name, or leave it out to restore into the claims' own")
		}
		return errors.Join(o.check(cmd), o.importing.Check())
	}
	c.attach(cmd, func(ctx context.Context, s *session, args []string) error { return interrupted(o.run(ctx, s, args)) })
	cmd.ValidArgsFunction = c.completeWorkloads
	return cmd
}

func (o *backupRestoreOptions) run(ctx context.Context, s *session, names []string) error {
	repository, all, err := o.open(ctx, s)
	if err != nil {
		return err
	}
	namespaces := []string{s.Namespace}
	if o.allNamespaces {
		if namespaces = all.Namespaces(); len(namespaces) == 0 {
			return errors.New("the repository has no such backup")
		}
	}
	var recoveries []backup.Recovery
	for _, namespace := range namespaces {
		recovery, err := o.plan(ctx, s, all, namespace, names)
		if err != nil {
			return err
		}
		recoveries = append(recoveries, recovery)
	}
	for _, recovery := range recoveries {
		there := &session{Session: s.In(recovery.Namespace), console: s.console, install: s.install}
		if err := o.carryOut(ctx, there, repository, recovery); err != nil {
			return err
		}
	}
	return nil
}

func (o *backupRestoreOptions) plan(ctx context.Context, s *session, all catalog.Catalog, namespace string, names []string) (backup.Recovery, error) {
	choice, err := o.choose(all, namespace, names)
	if err != nil {
		return backup.Recovery{}, err
	}
	if len(choice.Unsaved) > 0 {
		s.Note("Warning: the workload also had the claims %q, of which there is no such backup.", choice.Unsaved)
	}
	recovery, err := backup.PlanRecovery(ctx, s.In(cmp.Or(o.toNamespace, namespace)), choice.Picks, o.importing.replace)
	if err != nil {
		return recovery, err
	}
	for _, pick := range slices.Concat(recovery.Replaced, recovery.New) {
		s.say("Backup %s of %s (%s ago, %s) has %s/%s.", pick.ShortID(), pick.Time.UTC().Format(time.RFC3339), age(pick.Time), size(pick.Bytes),
			namespace, strings.Join(pick.Taken, ", "+namespace+"/"))
	}
	return recovery, nil
}

// carryOut replaces first, since that may be declined.
func (o *backupRestoreOptions) carryOut(ctx context.Context, s *session, repository backup.Dumper, recovery backup.Recovery) error {
	if recovery.Absent && o.importing.dryRun {
		s.say("Would make namespace %s, and those claims in it.", recovery.Namespace)
		return nil
	}
	if recovery.Absent {
		if err := recovery.MakeNamespace(ctx, s.Session); err != nil {
			return err
		}
		s.say("Made namespace %s.", recovery.Namespace)
	}
	importing := o.importing
	importing.Namespace = recovery.Namespace
	if err := o.restore(ctx, s, repository, recovery.Replaced, importing.runReplace); err != nil {
		return err
	}
	if err := o.restore(ctx, s, repository, recovery.New, importing.run); err != nil {
		return err
	}
	if len(recovery.New) > 0 && !importing.dryRun {
		s.Note("The new claims have new volumes, which `backups` lists as never backed up until the job's next run.")
	}
	return nil
}

func (o *backupRestoreOptions) restore(ctx context.Context, s *session, repository backup.Dumper, picks []catalog.Pick,
	how func(context.Context, *session, backup.Source) error,
) error {
	if len(picks) == 0 {
		return nil
	}
	stored, err := backup.OpenStored(ctx, repository, picks)
	if err != nil {
		return err
	}
	if err := how(ctx, s, stored); err != nil || o.importing.dryRun {
		return err
	}
	if err := stored.MarkRestored(ctx, s.Session); err != nil {
		s.Note("Warning: the data is restored, but the PVs do not say so, and a later restore may ask which backup to take: %v", err)
	}
	return nil
}
