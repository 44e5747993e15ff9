package provision

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/workload"
)

// PauseForClone returns the pause of the workload that uses a clone's source.
func (r Reserver) PauseForClone(ctx context.Context, source volume.Source, allowed bool) (*wire.Pause, error) {
	if !allowed {
		return &wire.Pause{Forbidden: workload.PausesOff}, nil
	}
	pv, ok := r.Cache.Volumes.Get(source.PV)
	if !ok || pv.Status.Phase != corev1.VolumeBound {
		return &wire.Pause{}, nil
	}
	copied := workload.Copied{Volume: volume.FromPV(pv)}
	copied.StorageClass, _ = r.Cache.Classes.Get(copied.Class)
	// The cache drops a bound claim's annotations.
	claim, err := r.Client.CoreV1().PersistentVolumeClaims(copied.Claim.Namespace).Get(ctx, copied.Claim.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &wire.Pause{}, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the dataSource claim: %w", err)
	}
	copied.Annotations = claim.Annotations
	pods, err := kube.LivePods(ctx, r.Client, claim.Namespace)
	if apierrors.IsForbidden(err) {
		return &wire.Pause{Forbidden: "the controller may not list pods, so it paused none; the chart value allowPause, or deploy/pause, grants that"}, nil
	} else if err != nil {
		return nil, err
	}
	return workload.PauseFor([]workload.Copied{copied}, pods, true)
}
