package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/admin/backup/restic"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/api/options"
)

const repositoryHelp = `It needs restic on PATH. The repository is the one that RESTIC_REPOSITORY names, or else that of the backup job's Secret.`

// repositoryOptions are the flags that say which of the repository's backups are meant.
type repositoryOptions struct {
	cluster, before string
	moment          catalog.Moment
	latest          bool
}

func (o *repositoryOptions) define(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.cluster, "from-cluster", "", "the backup.cluster of the cluster that made the backups (default: this one's)")
	cmd.Flags().StringVar(&o.before, "before", "", "pass over the backups that began at this time or later, given as 2006-01-02, which is in UTC, or 2006-01-02T15:04:05Z")
	cmd.Flags().StringSliceVar(&o.moment.IDs, "backup", nil, "take only the backups with these IDs, separated by commas")
	cmd.MarkFlagsMutuallyExclusive("before", "backup")
}

// defineChoice is define for a command that takes one backup of each claim.
func (o *repositoryOptions) defineChoice(cmd *cobra.Command) {
	o.define(cmd)
	cmd.Flags().BoolVar(&o.latest, "latest", false, "take a claim's newest backup even if other volumes have been backed up under its name")
}

// check refuses an empty value, which in a script would take the newest backup in place of the one that was meant.
func (o *repositoryOptions) check(cmd *cobra.Command) (err error) {
	if cmd.Flags().Changed("backup") && len(o.moment.IDs) == 0 {
		return errors.New("--backup is empty; give an ID, or leave it out to take the newest")
	}
	if !cmd.Flags().Changed("before") {
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if o.moment.Before, err = time.Parse(layout, o.before); err == nil {
			return nil
		}
	}
	return fmt.Errorf("--before is %.80q; give a day such as 2026-03-14, or a time such as 2026-03-14T09:00:00Z", o.before)
}

// open returns the backups that the flags allow. Named ones may be of any cluster.
func (o *repositoryOptions) open(ctx context.Context, s *session) (*restic.Repository, catalog.Catalog, error) {
	settings := s.install.Flags.Backup
	repository, all, err := backup.Access{Env: os.Environ(), SecretNamespace: s.install.Namespace, Secret: settings.Secret}.Open(ctx, s.Session)
	if err != nil {
		return nil, nil, err
	}
	if o.cluster != "" || len(o.moment.IDs) == 0 {
		cluster := cmp.Or(o.cluster, settings.Cluster, options.DefaultBackupCluster)
		if clusters := all.Clusters(); len(clusters) > 0 && !slices.Contains(clusters, cluster) {
			return nil, nil, fmt.Errorf("the repository has no backup of cluster %q; choose among %q with --from-cluster", cluster, clusters)
		}
		all = all.OfCluster(cluster)
	}
	all, err = all.At(o.moment)
	return repository, all, err
}

// choose takes the names of claims or workloads of one namespace.
func (o *repositoryOptions) choose(all catalog.Catalog, namespace string, names []string) (catalog.Choice, error) {
	if !slices.Contains(all.Namespaces(), namespace) {
		return catalog.Choice{}, fmt.Errorf("there is no such backup in namespace %s; the namespaces that have one are %q", namespace, all.Namespaces())
	}
	return all.In(namespace).Choose(names, o.latest || len(o.moment.IDs) > 0)
}

type historyRow struct {
	ID        string    `json:"id"`
	Time      time.Time `json:"time"`
	Cluster   string    `json:"cluster"`
	Namespace string    `json:"namespace"`
	Claims    []string  `json:"claims"`
	// Volumes has the PV of each claim.
	Volumes   []string `json:"volumes"`
	Workloads []string `json:"workloads"`
	SizeBytes int64    `json:"sizeBytes"`
	Path      string   `json:"path"`
}

func describeBackup(b catalog.Backup) historyRow {
	row := historyRow{ID: b.ID, Time: b.Time.UTC(), Cluster: b.Cluster, Namespace: b.Namespace, Claims: b.Claims(), Workloads: []string{}, SizeBytes: b.Bytes, Path: b.Path}
	for _, m := range b.Members {
		row.Volumes = append(row.Volumes, m.PV)
	}
	row.Workloads = append(row.Workloads, slices.Sorted(maps.Keys(b.Workloads))...)
	return row
}

func (c *connection) backupHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [CLAIM | KIND/NAME]",
		Short: "List the backups in the repository, the oldest first",
		Long:  "List the backups in the repository, the oldest first. Their claims need not exist any more.\n" + repositoryHelp,
		Example: `  local-path-provisioner backups history -A
  local-path-provisioner backups history statefulset/db -n shop`,
		Args:        cobra.MaximumNArgs(1),
		Annotations: map[string]string{annWorksUninstalled: "true"},
	}
	var o repositoryOptions
	var allNamespaces bool
	o.define(cmd)
	output := outputFlag(cmd, formatWide, formatJSON, formatYAML)
	c.namespaceFlag(cmd, "list the backups of this namespace's claims")
	cmd.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "list the backups of all namespaces")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return o.check(cmd) }
	c.attach(cmd, func(ctx context.Context, s *session, args []string) error {
		_, backups, err := o.open(ctx, s)
		if err != nil {
			return interrupted(err)
		}
		none := "No backups found."
		if !allNamespaces {
			backups, none = backups.In(s.Namespace), "No backups found in namespace "+s.Namespace+"."
		}
		if len(args) > 0 {
			backups = backups.Naming(args[0])
		}
		var rows []historyRow
		for _, b := range slices.Backward(backups) {
			rows = append(rows, describeBackup(b))
		}
		return list(s.console, output, rows, []column[historyRow]{
			{"NAMESPACE", allNamespaces, func(r historyRow) string { return r.Namespace }},
			{"ID", true, func(r historyRow) string { return catalog.ShortID(r.ID) }},
			{"TIME", true, func(r historyRow) string { return r.Time.Format(time.RFC3339) }},
			{"SIZE", true, func(r historyRow) string { return size(r.SizeBytes) }},
			{"CLAIMS", true, func(r historyRow) string { return strings.Join(r.Claims, ",") }},
			{"WORKLOADS", true, func(r historyRow) string { return strings.Join(r.Workloads, ",") }},
			{"VOLUMES", output.value == formatWide, func(r historyRow) string { return strings.Join(r.Volumes, ",") }},
		}, none)
	})
	cmd.ValidArgsFunction = c.completeWorkloads
	return cmd
}

func (c *connection) backupGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get CLAIM PATH --file FILE",
		Short: "Take one file out of a claim's backup",
		Long:  "Take one file out of a claim's newest backup, or out of an earlier one. Its path is from the volume's top.\n" + repositoryHelp,
		Example: `  local-path-provisioner backups get data-db-0 conf/app.ini -n shop --file app.ini
  local-path-provisioner backups get data-db-0 conf/app.ini -n shop --before 2026-03-14 --file -`,
		Args:        cobra.ExactArgs(2),
		Annotations: map[string]string{annWorksUninstalled: "true"},
	}
	var o repositoryOptions
	var file string
	o.defineChoice(cmd)
	c.namespaceFlag(cmd, "the claim's namespace")
	fileFlag(cmd, &file, "the file to write, which must not exist, or - for standard output")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return o.check(cmd) }
	c.attach(cmd, func(ctx context.Context, s *session, args []string) error {
		return interrupted(o.get(ctx, s, args[0], args[1], file))
	})
	cmd.ValidArgsFunction = c.completeOneClaim
	return cmd
}

func (o *repositoryOptions) get(ctx context.Context, s *session, name, typed, file string) error {
	claim, ok := admin.Selection{Names: []string{name}}.One()
	if !ok {
		return fmt.Errorf("%.300q is no claim's name; `backups history` lists a workload's claims", name)
	}
	repository, all, err := o.open(ctx, s)
	if err != nil {
		return err
	}
	choice, err := o.choose(all, s.Namespace, []string{claim})
	if err != nil {
		return err
	}
	from := choice.Picks[0].Backup
	err = writeNewFile(file, s.out, func(to io.Writer) error { return backup.Extract(ctx, repository, from, claim, typed, to) })
	if err == nil {
		s.Note("Took %s out of backup %s of %s.", printable(typed), from.ShortID(), from.Time.UTC().Format(time.RFC3339))
	}
	return err
}

// writeNewFile leaves no file if write fails.
func writeNewFile(name string, stdout io.Writer, write func(io.Writer) error) error {
	if name == tarfile.Pipe {
		return write(stdout)
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return nil
}
