package restoring

import (
	"context"
	"errors"
	"fmt"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// WriteMetadata writes or refreshes the metadata file of a bound claim, for `record`.
// The directory must prove that it is the volume, unless the admin says that the data is there.
func WriteMetadata(ctx context.Context, s *admin.Session, inv *admin.Inventory, claim volume.Claim, dataIsThere bool) error {
	b, err := s.Bound(ctx, inv, claim)
	if err != nil {
		return err
	}
	if _, moving := inv.Cache.MoveOf(b.PV); moving {
		return errors.New("it is being moved, which writes the file at the target")
	}
	write := task.ForMetadata(b.Volume, b.Metadata)
	if dataIsThere {
		write.Request.Proof = nil
	}
	_, err = s.Run(ctx, write, b.Guard(s.Client))
	if task.Refused(err, wire.Missing) && !dataIsThere {
		return fmt.Errorf("%w If the directory does hold the data, name the claim and add --data-is-there", err)
	}
	if err != nil {
		return err
	}
	if b.HasMetadata {
		return nil
	}
	// By this the controller knows to remove the file with the volume.
	metadata := kube.Fields{"uid": b.UID, "annotations": kube.Fields{volume.AnnMetadata: "true"}}
	return kube.Patch(ctx, s.Client.CoreV1().PersistentVolumes().Patch, b.PV, kube.Fields{"metadata": metadata})
}
