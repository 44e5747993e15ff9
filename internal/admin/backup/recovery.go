package backup

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/api/volume"
)

// Recovery is what a restore of backups does in one namespace.
type Recovery struct {
	// Namespace is the one that gets the claims.
	Namespace string
	// Absent says that it must be made first.
	Absent bool
	// New are the claims to make, and Replaced those that exist.
	New, Replaced []catalog.Pick
}

// PlanRecovery sorts the picks by what the session's namespace has. It changes nothing.
// It passes over a claim that has been restored from the same backup, so that a command which has failed can be run again.
func PlanRecovery(ctx context.Context, s *admin.Session, picks []catalog.Pick, replace bool) (Recovery, error) {
	r := Recovery{Namespace: s.Namespace}
	// If it may not be read, the claims show whether it is there.
	_, err := s.Client.CoreV1().Namespaces().Get(ctx, s.Namespace, metav1.GetOptions{})
	r.Absent = apierrors.IsNotFound(err)
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return r, err
	}
	if err := inv.Cache.ListClaims(ctx, s.Client); err != nil {
		return r, err
	}
	for _, pick := range picks {
		var missing, existing []string
		for _, name := range pick.Taken {
			key := s.Namespace + "/" + name
			_, exists := inv.Cache.Claims.Get(key)
			pv, bound := inv.Cache.VolumeOfClaim(key)
			switch {
			case !exists:
				missing = append(missing, name)
			case !bound:
				return r, fmt.Errorf("claim %s exists, and has no volume; scale its workload down, and delete the claim", key)
			case replace:
				existing = append(existing, name)
			case restoredFrom(pv, pick.ID):
				s.Note("Claim %s has been restored from backup %s before, and is left as it is.", key, pick.ShortID())
			default:
				return r, fmt.Errorf("claim %s exists already; put the backup's data under it with --replace, or restore into another namespace with --to-namespace", key)
			}
		}
		r.New, r.Replaced = appendPick(r.New, pick.Backup, missing), appendPick(r.Replaced, pick.Backup, existing)
		if others := slices.DeleteFunc(pick.Claims(), func(name string) bool { return slices.Contains(pick.Taken, name) }); len(others) > 0 {
			s.Note("Warning: claim %s was saved together with %q, which backup %s is not restored to. A database that spans them needs them all from one backup.",
				pick.Taken[0], others, pick.ShortID())
		}
	}
	return r, nil
}

func restoredFrom(pv *corev1.PersistentVolume, id string) bool {
	restored, ok := volume.RestoredFrom(pv)
	return ok && restored.ID == id
}

func appendPick(picks []catalog.Pick, b catalog.Backup, claims []string) []catalog.Pick {
	if len(claims) == 0 {
		return picks
	}
	return append(picks, catalog.Pick{Backup: b, Taken: claims})
}

// MakeNamespace lets the claims come back before any manifest of their workload, which would make empty ones.
func (r Recovery) MakeNamespace(ctx context.Context, s *admin.Session) error {
	_, err := s.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("making namespace %s: %w", r.Namespace, err)
	}
	return nil
}
