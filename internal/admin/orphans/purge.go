package orphans

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// HoldPurgeFor is ample for a helper to move or adopt a directory.
const HoldPurgeFor = time.Hour

// purgePVOf returns the PV that will have an archive purged, or nil.
func purgePVOf(inv *admin.Inventory, o Orphan) *corev1.PersistentVolume {
	for _, pv := range inv.Cache.Volumes.Overlapping(o.Path) {
		if v := volume.FromPV(pv); volume.TimesAnArchive(pv) && v.Path == o.Path && mayBeAt(inv, o.Node, v) {
			return pv
		}
	}
	return nil
}

// InPlaceOfPurge does work that takes an archive's purge over. The purge waits meanwhile, and is called off only once the work has succeeded.
func (o Orphan) InPlaceOfPurge(ctx context.Context, s *admin.Session, work func() error) error {
	pv := o.PurgePV
	if pv == nil {
		if err := work(); err != nil || !o.Archive {
			return err
		}
		return o.cancelLatePurge(ctx, s)
	}
	if volume.Reclaimable(pv) {
		return fmt.Errorf("%s is being purged; see the events of PV %s", o, pv.Name)
	}
	putOff := o.purgeIsNear()
	if putOff {
		later := time.Now().Add(HoldPurgeFor).UTC().Format(time.RFC3339)
		if err := o.setPurge(ctx, s, kube.Fields{"resourceVersion": pv.ResourceVersion}, later); err != nil {
			return fmt.Errorf("putting off the purge of %s: %w", o, err)
		}
	}
	if err := work(); err != nil {
		if putOff && ctx.Err() == nil {
			// If this fails too, the purge is only late.
			_ = o.setPurge(ctx, s, kube.Fields{"uid": pv.UID}, o.PurgeAfter)
		}
		return err
	}
	return o.cancelPurge(ctx, s)
}

// cancelLatePurge is for an archive that was listed in the moment before the controller stored the PV for its purge.
func (o Orphan) cancelLatePurge(ctx context.Context, s *admin.Session) error {
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return err
	}
	o.PurgePV = purgePVOf(inv, o)
	if o.PurgePV == nil {
		return nil
	}
	return o.cancelPurge(ctx, s)
}

// SchedulePurge gives another time to the purge of an orphan that has a PurgePV.
func (o Orphan) SchedulePurge(ctx context.Context, s *admin.Session, at time.Time) error {
	return o.setPurge(ctx, s, kube.Fields{"uid": o.PurgePV.UID}, at.UTC().Format(time.RFC3339))
}

func (o Orphan) purgeIsNear() bool {
	due, err := time.Parse(time.RFC3339, o.PurgeAfter)
	return err == nil && time.Until(due) < HoldPurgeFor
}

func (o Orphan) setPurge(ctx context.Context, s *admin.Session, precondition kube.Fields, after string) error {
	precondition["annotations"] = kube.Fields{volume.AnnPurgeAfter: after}
	return kube.Patch(ctx, s.Client.CoreV1().PersistentVolumes().Patch, o.PurgePV.Name, kube.Fields{"metadata": precondition})
}

// cancelPurge deletes the PV that would have an archive purged, and sees it gone.
func (o Orphan) cancelPurge(ctx context.Context, s *admin.Session) error {
	pv, pvs := o.PurgePV, s.Client.CoreV1().PersistentVolumes()
	if err := pvs.Delete(ctx, pv.Name, *metav1.NewPreconditionDeleteOptions(string(pv.UID))); kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("calling off the purge of %s: %w", o, err)
	}
	err := admin.Poll(ctx, func(ctx context.Context) (bool, error) {
		_, err := pvs.Get(ctx, pv.Name, metav1.GetOptions{})
		return apierrors.IsNotFound(err), kube.IgnoreNotFound(err)
	})
	if err != nil {
		return fmt.Errorf("PV %s, which would purge %s, was deleted but has not gone: %w", pv.Name, o, err)
	}
	return nil
}
