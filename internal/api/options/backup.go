package options

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"local-path-provisioner/internal/api/volume"
)

// The defaults of an install that says nothing of backups.
const (
	DefaultBackupSecret  = "local-path-backup"
	DefaultBackupCluster = "local-path"
)

// ErrBackupsOff says how to switch backups on.
var ErrBackupsOff = errors.New("backups are switched off: set the chart value backup.enabled, or add deploy/backup to your kustomization")

// Backup says which claims are backed up, and where to. The job and the admin's commands read it from the controller's Deployment,
// so that they cannot disagree with its metrics.
type Backup struct {
	On bool
	// Namespaces are all if there are none.
	Namespaces []string
	Selector   string
	MaxAge     time.Duration
	// Secret is in the controller's namespace, and has restic's variables.
	Secret string
	// Cluster is the host under which restic files this cluster's backups.
	Cluster string
}

func (b *Backup) define(flags *pflag.FlagSet) {
	flags.BoolVar(&b.On, "backup", false, "report the claims that the backup job has not saved in time; implies --allow-pause")
	flags.StringSliceVar(&b.Namespaces, "backup-namespaces", nil, "namespaces whose claims are backed up (default: all)")
	flags.StringVar(&b.Selector, "backup-selector", "", "label selector of the claims that are backed up (default: all)")
	flags.DurationVar(&b.MaxAge, "backup-max-age", 36*time.Hour, "age at which a claim's last backup is overdue")
	flags.StringVar(&b.Secret, "backup-secret", DefaultBackupSecret, "Secret with the address and the password of the restic repository")
	flags.StringVar(&b.Cluster, "backup-cluster", DefaultBackupCluster, "name of this cluster in the repository")
	for flag, variable := range map[string]string{
		"backup":            "BACKUP",
		"backup-namespaces": "BACKUP_NAMESPACES",
		"backup-selector":   "BACKUP_SELECTOR",
		"backup-max-age":    "BACKUP_MAX_AGE",
		"backup-secret":     "BACKUP_SECRET",
		"backup-cluster":    "BACKUP_CLUSTER",
	} {
		Variable(flags.Lookup(flag), variable)
	}
}

// BackupScope tells the claims that are to be backed up.
type BackupScope struct {
	namespaces []string
	// Labels also leaves out the claims that opt out.
	Labels labels.Selector
}

// Scope is not a part of Validate, since a mistake in it must not keep the controller from making volumes.
// With an error it returns the scope of all claims, so that none is missed in silence.
func (b Backup) Scope() (BackupScope, error) {
	notOff, _ := labels.NewRequirement(volume.LabelBackup, selection.NotEquals, []string{volume.BackupOff}) // Its parts are constants.
	all := BackupScope{Labels: labels.NewSelector().Add(*notOff)}
	selector, err := labels.Parse(b.Selector)
	if err != nil {
		return all, fmt.Errorf("backup.selector (BACKUP_SELECTOR) is %.200q, which is no label selector such as tier=db: %w", b.Selector, err)
	}
	scope := BackupScope{Labels: selector.Add(*notOff)}
	for _, text := range b.Namespaces {
		namespace := strings.TrimSpace(text)
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return all, fmt.Errorf("backup.namespaces (BACKUP_NAMESPACES) has %.80q, which is not the name of a namespace", text)
		}
		scope.namespaces = append(scope.namespaces, namespace)
	}
	return scope, nil
}

// HasNamespace reports whether claims of the namespace may be selected.
func (s BackupScope) HasNamespace(namespace string) bool {
	return len(s.namespaces) == 0 || slices.Contains(s.namespaces, namespace)
}
