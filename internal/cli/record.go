package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/restoring"
	"local-path-provisioner/internal/api/volume"
)

func (c *connection) recordCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "record [CLAIM...]",
		Short: "Write or refresh the metadata files from which claims are restored",
		Long: `Write or refresh the metadata files from which claims are restored, also for volumes of the Rancher provisioner.
Without claims or -n it takes every bound volume. It changes nothing inside a volume.
A directory that does not look like the volume's own, as when its disk is not mounted, gets no file unless you vouch for it.`,
		Example: `  local-path-provisioner record
  local-path-provisioner record data-db-0 -n shop`,
	}
	c.namespaceFlag(cmd, "take only this namespace's claims")
	dataIsThere := cmd.Flags().Bool("data-is-there", false, "take the named claims' directories for their volumes, as after copying them to a new disk by hand")
	return c.attach(cmd, func(ctx context.Context, s *session, names []string) error {
		if *dataIsThere && len(names) == 0 {
			return errors.New("--data-is-there needs the claims that you have checked, by name")
		}
		inv, err := s.ListVolumes(ctx)
		if err != nil {
			return err
		}
		claims := namedClaims(s.Namespace, names)
		if len(names) == 0 {
			claims = boundClaims(inv, c.overrides.Context.Namespace)
		}
		return s.record(ctx, inv, claims, *dataIsThere)
	})
}

// namedClaims returns each once.
func namedClaims(namespace string, names []string) (claims []volume.Claim) {
	for _, name := range sets.List(sets.New(names...)) {
		claims = append(claims, volume.Claim{Namespace: namespace, Name: name})
	}
	return claims
}

// boundClaims returns the claims of the install's Bound volumes, in one namespace or, for "", in all.
func boundClaims(inv *admin.Inventory, namespace string) (claims []volume.Claim) {
	for _, h := range inv.Holders {
		if inv.Ours(h) && h.Stored.Status.Phase == corev1.VolumeBound && (namespace == "" || h.Claim.Namespace == namespace) {
			claims = append(claims, h.Claim)
		}
	}
	return claims
}

func (s *session) record(ctx context.Context, inv *admin.Inventory, claims []volume.Claim, dataIsThere bool) error {
	if len(claims) == 0 {
		s.Note("No volumes found.")
	}
	failures := admin.InParallel(s, "recording", claims, func(claim volume.Claim) error {
		if err := restoring.WriteMetadata(ctx, s.Session, inv, claim, dataIsThere); err != nil {
			return fmt.Errorf("claim %s: %w", claim, err)
		}
		s.say("claim %s recorded", claim)
		return nil
	})
	return errors.Join(failures...)
}
