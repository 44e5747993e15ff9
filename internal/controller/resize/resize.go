// Package resize grows a volume to what its claim now requests: first the limit, then the PV, then the claim's status.
// Each step goes by what the objects say, so a new controller carries on where the last one stopped.
package resize

import (
	"context"
	"errors"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/ownership/placement"
)

const workers = 8

// Resizer expands the claims of one provisioner.
type Resizer struct {
	loop.Env
	Placer *placement.Placer
}

// Run works until ctx ends.
func (r Resizer) Run(ctx context.Context) {
	queue := loop.NewQueue(r.Log)
	r.Cache.Claims.OnChange(func(change kube.Change[*corev1.PersistentVolumeClaim]) {
		if !change.Gone && wantsMore(change.Object) {
			queue.Add(cache.MetaObjectToName(change.Object).String())
		}
	})
	r.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		if source, ok := volume.MoveSource(change.Object); ok && change.Gone {
			queue.Add(source.Claim.String())
		}
		if change.Gone || change.Old != nil && !change.Old.Spec.Capacity.Storage().Equal(*change.Object.Spec.Capacity.Storage()) {
			r.Placer.Settle(change.Object.Name)
		}
	})
	queue.Run(ctx, workers, r.reconcile)
}

func wantsMore(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Status.Phase == corev1.ClaimBound && claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) > 0
}

func (r Resizer) reconcile(ctx context.Context, key string) error {
	claim, ok := r.Cache.Claims.Get(key)
	if !ok || !wantsMore(claim) {
		return nil
	}
	pv, ok := r.Cache.OurVolume(claim.Spec.VolumeName)
	if !ok || volume.FromPV(pv).Claim.UID != claim.UID {
		return nil
	}
	start := time.Now()
	size, err := r.expand(ctx, claim, pv)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.Metrics.Observe(task.Resize, pv.Spec.StorageClassName, start, err)
	if err != nil {
		r.Placer.Settle(pv.Name)
		r.Events.Warn(claim, events.VolumeResizeFailed, fmt.Sprintf("cannot expand to %s: %v", &size, err))
		return err
	}
	r.Events.Tell(claim, events.VolumeResizeSuccessful, fmt.Sprintf("volume %s now has %s", pv.Name, &size))
	return nil
}

func (r Resizer) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (resource.Quantity, error) {
	size := *claim.Spec.Resources.Requests.Storage()
	if err := r.checkPermission(ctx, claim); err != nil {
		return size, err
	}
	if has := *pv.Spec.Capacity.Storage(); has.Cmp(size) >= 0 {
		return has, r.updateClaim(ctx, claim, has)
	}
	if _, moving := r.Cache.MoveOf(pv.Name); moving {
		return size, errors.New("the volume is being moved, and is expanded once that ends")
	}
	bytes, err := volume.Bytes(size)
	if err != nil {
		return size, err
	}
	if err := r.growDirectory(ctx, volume.FromPV(pv), bytes); err != nil {
		return size, err
	}
	if err := r.updateVolume(ctx, pv, size); err != nil {
		return size, err
	}
	return size, r.updateClaim(ctx, claim, size)
}

// checkPermission keeps an install with narrow RBAC from growing a PV whose claim it could never tell.
func (r Resizer) checkPermission(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	allowed, err := kube.May(ctx, r.Client, authorizationv1.ResourceAttributes{
		Namespace: claim.Namespace, Verb: "patch", Resource: "persistentvolumeclaims", Subresource: "status",
	})
	if err == nil && !allowed {
		return errors.New("the controller's ClusterRole lacks patch on persistentvolumeclaims/status; apply the current manifest or chart")
	}
	return err
}

func (r Resizer) growDirectory(ctx context.Context, v volume.Volume, bytes int64) error {
	if !v.RequireRoom && v.LimitID == "" {
		return nil
	}
	node, err := r.Cache.Nodes.Host(v)
	if err != nil {
		return fmt.Errorf("the volume is at %s: %w", v.Where(), err)
	}
	if err := r.Placer.Grow(ctx, v, node, bytes); err != nil || v.LimitID == "" {
		return err
	}
	v = v.On(node)
	v.Bytes = bytes
	limit := task.On(task.Resize, v, wire.Limit)
	limit.About = v.Claim.Ref()
	_, err = r.Runner.Run(ctx, limit, nil)
	return err
}

func (r Resizer) updateVolume(ctx context.Context, pv *corev1.PersistentVolume, size resource.Quantity) error {
	metadata := kube.Fields{"resourceVersion": pv.ResourceVersion}
	if volume.FromPV(pv).HasMetadata {
		metadata["annotations"] = kube.Fields{volume.AnnMetadataOutdated: "true"}
	}
	return kube.Patch(ctx, r.Client.CoreV1().PersistentVolumes().Patch, pv.Name, kube.Fields{"metadata": metadata, "spec": capacity(size)})
}

func (r Resizer) updateClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim, size resource.Quantity) error {
	patch := kube.Fields{"metadata": kube.Fields{"uid": claim.UID}, "status": capacity(size)}
	return kube.Patch(ctx, r.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch, claim.Name, patch, "status")
}

func capacity(size resource.Quantity) kube.Fields {
	return kube.Fields{"capacity": kube.Fields{"storage": size.String()}}
}
