package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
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
	vouched := cmd.Flags().Bool("data-is-there", false, "take the named claims' directories for their volumes, as after copying them to a new disk by hand")
	return c.attach(cmd, func(ctx context.Context, s *session, names []string) error {
		if *vouched && len(names) == 0 {
			return errors.New("--data-is-there needs the claims that you have checked, by name")
		}
		return s.record(ctx, names, len(names) == 0 && c.overrides.Context.Namespace == "", *vouched)
	})
}

func (s *session) record(ctx context.Context, names []string, everywhere, vouched bool) error {
	inv, err := s.listVolumes(ctx)
	if err != nil {
		return err
	}
	var claims []volume.Claim
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		claims = append(claims, volume.Claim{Namespace: s.namespace, Name: name})
	}
	for _, h := range inv.holders {
		if len(names) == 0 && h.pv.Status.Phase == corev1.VolumeBound && volume.MadeBy(h.pv, s.install.Provisioner) && (everywhere || h.Claim.Namespace == s.namespace) {
			claims = append(claims, h.Claim)
		}
	}
	if len(claims) == 0 {
		s.note("No volumes found.")
	}
	return errors.Join(inParallel(s.console, "recording", claims, func(claim volume.Claim) error {
		if err := s.recordOne(ctx, inv, claim, vouched); err != nil {
			return fmt.Errorf("claim %s: %w", claim, err)
		}
		s.say("claim %s recorded", claim)
		return nil
	})...)
}

func (s *session) recordOne(ctx context.Context, inv *inventory, claim volume.Claim, vouched bool) error {
	b, err := s.bound(ctx, inv, claim)
	if err != nil {
		return err
	}
	if _, moving := inv.cache.MoveOf(b.PV); moving {
		return errors.New("it is being moved, which writes the file at the target")
	}
	record := task.ForRecord(b.Volume, b.Metadata)
	if vouched {
		record.Request.Proof = nil
	}
	_, err = s.Run(ctx, record, b.Guard(s.client))
	if task.Refused(err, wire.Missing) && !vouched {
		return fmt.Errorf("%w If the directory does hold the data, name the claim and add --data-is-there", err)
	}
	if err != nil || b.HasMetadata {
		return err
	}
	// By this the controller knows to remove the file with the volume.
	metadata := kube.Fields{"uid": b.UID, "annotations": kube.Fields{volume.AnnMetadata: "true"}}
	return kube.Patch(ctx, s.client.CoreV1().PersistentVolumes().Patch, b.PV, kube.Fields{"metadata": metadata})
}

func (s *session) bound(ctx context.Context, inv *inventory, claim volume.Claim) (kube.Bound, error) {
	version, err := s.version()
	if err != nil {
		return kube.Bound{}, err
	}
	return inv.cache.Bound(ctx, s.client, version.Config, claim)
}
