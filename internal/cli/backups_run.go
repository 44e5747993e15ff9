package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/admin/backup/job"
	"local-path-provisioner/internal/admin/backup/restic"
	"local-path-provisioner/internal/api/options"
)

// backupRunCommand is hidden, since an admin starts a backup by making a Job from the CronJob.
func (c *connection) backupRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Back up the selected claims once, as the CronJob does",
		Long: `Back up the selected claims once, as the CronJob does. The controller's settings say which claims those are,
and restic's variables name the repository.`,
		Example: "  local-path-provisioner backups run --keep daily=14,monthly=12 --drill",
		Args:    cobra.NoArgs,
		Hidden:  true,
	}
	var j job.Job
	flags := cmd.Flags()
	keep := flags.String("keep", "daily=7,weekly=4,monthly=6", "for how many hours, days, weeks and months a volume's first backup is kept")
	keepLast := flags.Int("keep-last", 3, "how many of a volume's newest backups are kept besides")
	flags.BoolVar(&j.AllowInconsistent, "allow-inconsistent", false, "also store a copy whose files changed while they were read")
	flags.BoolVar(&j.Drill, "drill", false, "restore new backups into a scratch claim, and check them")
	flags.DurationVar(&j.DrillInterval, "drill-interval", 7*24*time.Hour, "how long after a passed drill a claim gets the next; 0 means at each run")
	for flag, variable := range map[string]string{
		"keep": "BACKUP_KEEP", "keep-last": "BACKUP_KEEP_LAST", "allow-inconsistent": "BACKUP_ALLOW_INCONSISTENT",
		"drill": "BACKUP_DRILL", "drill-interval": "BACKUP_DRILL_INTERVAL",
	} {
		options.Variable(flags.Lookup(flag), variable)
	}
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if err := options.FromEnvironment(flags, os.Getenv); err != nil {
			return err
		}
		j.Retention, err = catalog.NewRetention(*keepLast, *keep)
		return err
	}
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error {
		if j.Settings = s.install.Flags.Backup; !j.Settings.On {
			return options.ErrBackupsOff
		}
		j.Session, j.NewMeter = s.In(s.install.Namespace), func() backup.Meter { return &meter{} }
		j.Self = backup.Pod{Name: os.Getenv("POD_NAME"), UID: types.UID(os.Getenv("POD_UID"))}
		j.Open = func() (job.Repository, error) {
			if !restic.NamesRepository(os.Environ()) {
				return nil, fmt.Errorf("RESTIC_REPOSITORY is not set; make the Secret %s in namespace %s, with that key and RESTIC_PASSWORD", j.Settings.Secret, s.install.Namespace)
			}
			return restic.Open(os.Environ())
		}
		if err := j.Run(ctx); err != nil {
			return fmt.Errorf("the job has failed:\n%w", err)
		}
		return nil
	})
}
