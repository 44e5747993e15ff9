package doctor

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"local-path-provisioner/internal/kube"
)

// checkSnapshots says nothing where they are switched off.
func (e Exam) checkSnapshots(ctx context.Context) {
	const check = "snapshots"
	if e.Snapshots == nil {
		return
	}
	cache := kube.NewCache(e.Client, logrus.StandardLogger(), e.Install.Provisioner)
	cache.CapacityProvisioner = e.Install.Flags.CapacityProvisioner
	if err := cache.ListSnapshots(ctx, e.Snapshots); errors.Is(err, kube.ErrNoSnapshotCRDs) {
		e.tell(Warning, check, "none can be taken, since the cluster lacks the VolumeSnapshot CRDs", "apply this release's snapshot-crds.yaml, and then the chart or the manifest again")
		return
	} else if err != nil {
		e.cannotCheck(check, err)
		return
	}
	class, err := cache.DefaultSnapshotClass()
	if err != nil {
		e.tell(Warning, check, "schedules do not work, since "+err.Error(), "apply the chart or the manifest again")
		return
	}
	e.tell(OK, check, "the default VolumeSnapshotClass is "+class.Name, "")
}
