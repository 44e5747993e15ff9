package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/admin/backup/job"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/volume"
)

type backupRow struct {
	Namespace string     `json:"namespace"`
	Claim     string     `json:"claim"`
	Volume    string     `json:"volume"`
	Status    job.Status `json:"status"`
	// Cause is set for a status that is a failure.
	Cause      string         `json:"cause,omitempty"`
	LastBackup *volume.Backup `json:"lastBackup,omitempty"`
	LastDrill  *volume.Backup `json:"lastDrill,omitempty"`
}

func (c *connection) backupsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backups",
		Short: "List every claim with its last good backup, and restore from the repository",
		Long: `List every claim with its last good backup and drill, or "never". That is read from the PVs, and needs no restic.
The commands below this one read the repository.`,
		Example: `  local-path-provisioner backups -A
  local-path-provisioner backups -n shop -o json`,
		Args: cobra.NoArgs,
	}
	var allNamespaces bool
	output := outputFlag(cmd, formatWide, formatJSON, formatYAML)
	c.namespaceFlag(cmd, "list the claims of this namespace")
	cmd.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "list the claims of all namespaces")
	cmd.AddCommand(c.backupHistoryCommand(), c.backupRestoreCommand(), c.backupGetCommand(), c.backupRunCommand())
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error {
		return listBackups(ctx, s, output, allNamespaces)
	})
}

func listBackups(ctx context.Context, s *session, output *format, allNamespaces bool) error {
	namespace, none := s.Namespace, "No claims found in namespace "+s.Namespace+"."
	if allNamespaces {
		namespace, none = "", "No claims found."
	}
	settings := s.install.Flags.Backup
	scope, mistake := settings.Scope()
	survey, err := job.Find(ctx, s.Session, scope, namespace)
	if err != nil {
		return err
	}
	var rows []backupRow
	for _, claim := range survey.Claims {
		row := backupRow{Namespace: claim.Namespace, Claim: claim.Name, Volume: claim.PV.Name}
		row.Status, row.Cause = claim.Status(settings)
		if last, ok := volume.LastBackup(claim.PV); ok {
			row.LastBackup = &last
		}
		if last, ok := volume.LastDrill(claim.PV); ok {
			row.LastDrill = &last
		}
		rows = append(rows, row)
	}
	wide := output.value == formatWide
	err = list(s.console, output, rows, []column[backupRow]{
		{"NAMESPACE", allNamespaces, func(r backupRow) string { return r.Namespace }},
		{"CLAIM", true, func(r backupRow) string { return r.Claim }},
		{"LAST-BACKUP", true, func(r backupRow) string { return whenMade(r.LastBackup, wide) }},
		{"ID", true, func(r backupRow) string { return shortID(r.LastBackup) }},
		{"LAST-DRILL", true, func(r backupRow) string { return whenMade(r.LastDrill, wide) }},
		{"STATUS", true, func(r backupRow) string { return string(r.Status) }},
		{"VOLUME", wide, func(r backupRow) string { return r.Volume }},
	}, none)
	for _, row := range rows {
		if row.Cause != "" && !output.structured() {
			s.Note("%s/%s: %s", row.Namespace, row.Claim, printable(row.Cause))
		}
	}
	if !settings.On {
		s.Note("Warning: %v.", options.ErrBackupsOff)
	}
	return errors.Join(err, mistake)
}

func whenMade(b *volume.Backup, exactly bool) string {
	switch {
	case b == nil:
		return "never"
	case exactly:
		return b.Time.UTC().Format(time.RFC3339)
	}
	return age(b.Time) + " ago"
}

func shortID(b *volume.Backup) string {
	if b == nil {
		return ""
	}
	return catalog.ShortID(b.ID)
}
