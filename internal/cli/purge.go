package cli

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// holdPurgeFor is ample for a helper to move or adopt a directory.
const holdPurgeFor = time.Hour

// inPlaceOfPurge does work that takes an archive's purge over. The purge waits meanwhile, and is called off only once the work has succeeded.
func (s *session) inPlaceOfPurge(ctx context.Context, o orphan, work func() error) error {
	pv := o.reminder
	if pv == nil {
		return work()
	}
	if volume.Reclaimable(pv) {
		return fmt.Errorf("%s is being purged; see the events of PV %s", o, pv.Name)
	}
	due, unreadable := time.Parse(time.RFC3339, o.PurgeAfter)
	soon := unreadable == nil && time.Until(due) < holdPurgeFor
	if soon {
		later := time.Now().Add(holdPurgeFor).UTC().Format(time.RFC3339)
		if err := s.setPurge(ctx, pv, kube.Fields{"resourceVersion": pv.ResourceVersion}, later); err != nil {
			return fmt.Errorf("putting off the purge of %s: %w", o, err)
		}
	}
	if err := work(); err != nil {
		if soon && ctx.Err() == nil {
			// If this fails too, the purge is only late.
			_ = s.setPurge(ctx, pv, kube.Fields{"uid": pv.UID}, o.PurgeAfter)
		}
		return err
	}
	return s.cancelPurge(ctx, o)
}

func (s *session) setPurge(ctx context.Context, pv *corev1.PersistentVolume, precondition kube.Fields, after string) error {
	precondition["annotations"] = kube.Fields{volume.AnnPurgeAfter: after}
	return kube.Patch(ctx, s.client.CoreV1().PersistentVolumes().Patch, pv.Name, kube.Fields{"metadata": precondition})
}

// cancelPurge deletes the PV that would have an archive purged, and sees it gone.
func (s *session) cancelPurge(ctx context.Context, o orphan) error {
	pv, pvs := o.reminder, s.client.CoreV1().PersistentVolumes()
	if err := pvs.Delete(ctx, pv.Name, *metav1.NewPreconditionDeleteOptions(string(pv.UID))); kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("calling off the purge of %s: %w", o, err)
	}
	err := poll(ctx, func(ctx context.Context) (bool, error) {
		_, err := pvs.Get(ctx, pv.Name, metav1.GetOptions{})
		return apierrors.IsNotFound(err), kube.IgnoreNotFound(err)
	})
	if err != nil {
		return fmt.Errorf("PV %s, which would purge %s, was deleted but has not gone: %w", pv.Name, o, err)
	}
	return nil
}
