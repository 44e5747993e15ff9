package resize

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// RunMetadata writes the new size to the metadata files of expanded volumes, until ctx ends.
// It comes after the expansion, which so does not wait for a node that is down or has a full disk.
func (r Resizer) RunMetadata(ctx context.Context) {
	queue := loop.NewQueue(r.Log)
	r.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		if source, ok := volume.MoveSource(change.Object); ok && change.Gone {
			queue.Add(source.PV)
		} else if change.Object.Annotations[volume.AnnMetadataOutdated] != "" {
			queue.Add(change.Object.Name)
		}
	})
	queue.Run(ctx, workers, func(ctx context.Context, name string) error {
		pv, ok := r.Cache.OurVolume(name)
		if _, moving := r.Cache.MoveOf(name); !ok || moving || pv.Annotations[volume.AnnMetadataOutdated] == "" || pv.Status.Phase != corev1.VolumeBound {
			return nil
		}
		err := r.record(ctx, pv)
		if err != nil && ctx.Err() == nil {
			r.Events.Warn(pv, events.MetadataOutdated, "the volume's metadata file does not have its new size yet: "+err.Error())
		}
		return err
	})
}

func (r Resizer) record(ctx context.Context, pv *corev1.PersistentVolume) error {
	b, err := r.Cache.Bound(ctx, r.Client, r.Config().Config, volume.FromPV(pv).Claim)
	if err != nil {
		return err
	}
	if _, err := r.Runner.Run(ctx, task.ForMetadata(b.Volume, b.Metadata), b.Guard(r.Client)); err != nil {
		return err
	}
	metadata := kube.Fields{"resourceVersion": pv.ResourceVersion, "annotations": kube.Fields{volume.AnnMetadataOutdated: nil}}
	// A change to the PV, which may be another expansion, brings it back here.
	return kube.IgnoreStale(kube.Patch(ctx, r.Client.CoreV1().PersistentVolumes().Patch, pv.Name, kube.Fields{"metadata": metadata}))
}
