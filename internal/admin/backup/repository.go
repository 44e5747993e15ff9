package backup

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/admin/backup/restic"
)

// Access says how an admin's command finds the repository.
type Access struct {
	// Env is the command's own. If it names a repository, the Secret is not read.
	Env []string
	// The Secret is the job's. Its namespace is empty if no provisioner is installed.
	SecretNamespace, Secret string
}

// Open returns the repository, and its backups.
func (a Access) Open(ctx context.Context, s *admin.Session) (*restic.Repository, catalog.Catalog, error) {
	env, err := a.environment(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	repository, err := restic.Open(env)
	if err != nil {
		return nil, nil, err
	}
	done := s.Busy(func() string { return "waiting for restic to list the backups" })
	defer done()
	snapshots, err := repository.Snapshots(ctx, catalog.Tag)
	if err != nil && !restic.NamesRepository(a.Env) {
		return nil, nil, fmt.Errorf("%w; the address is that of Secret %s/%s, so if this machine knows the repository by another, %s", err, a.SecretNamespace, a.Secret, howToName)
	} else if err != nil {
		return nil, nil, err
	}
	return repository, catalog.Of(snapshots), nil
}

const howToName = "set RESTIC_REPOSITORY, RESTIC_PASSWORD and the store's credentials in the environment"

func (a Access) environment(ctx context.Context, s *admin.Session) ([]string, error) {
	if restic.NamesRepository(a.Env) {
		return a.Env, nil
	}
	if a.SecretNamespace == "" {
		return nil, errors.New("no provisioner is installed whose Secret could name the repository; " + howToName)
	}
	secret, err := s.Client.CoreV1().Secrets(a.SecretNamespace).Get(ctx, a.Secret, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("the repository's address is not known: %w; make that Secret in namespace %s, or %s", err, a.SecretNamespace, howToName)
	}
	env := restic.WithSecret(a.Env, secret.Data)
	if !restic.NamesRepository(env) {
		return nil, fmt.Errorf("the Secret %s/%s has no key RESTIC_REPOSITORY; add it, or %s", a.SecretNamespace, a.Secret, howToName)
	}
	return env, nil
}
