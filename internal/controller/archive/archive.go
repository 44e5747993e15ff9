// Package archive keeps a deleted volume's data, and has it purged when its time is up.
//
// An archive with a time limit is remembered by a PV of its own: Released, so that nothing binds to it, and Retain
// until the time comes. Then its policy becomes Delete, and it goes the way of any volume, teardown script included.
package archive

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// Keeper times the purges of archives.
type Keeper struct{ loop.Env }

// SchedulePurge follows the move of a PV's directory into the archive folder, or its being retired in place, and comes before the PV's removal.
func (k Keeper) SchedulePurge(ctx context.Context, pv *corev1.PersistentVolume, v volume.Volume, inPlace bool) error {
	if !inPlace {
		v.Path = volume.ArchivePath(v)
	}
	until := "until it is removed by hand"
	if v.ArchiveFor > 0 {
		// Rounded up, so that it is never early.
		purge := time.Now().Add(v.ArchiveFor + time.Second).UTC().Format(time.RFC3339)
		if err := kube.EnsureVolume(ctx, k.Client, reminder(pv, v, purge)); err != nil {
			return fmt.Errorf("the data is archived, but the PV that times its purge cannot be stored: %w", err)
		}
		until = "until " + purge
	}
	k.Events.Tell(pv, events.VolumeArchived, fmt.Sprintf("the data of claim %s is kept at %s %s", v.Claim, v.Where(), until))
	return nil
}

func reminder(pv *corev1.PersistentVolume, v volume.Volume, purge string) *corev1.PersistentVolume {
	v.PV, v.Archive, v.ArchiveFor = volume.ArchivePVName(pv.Name), false, 0
	archived := v.ToPV(volume.PVOptions{
		Type: volume.Local, Capacity: *pv.Spec.Capacity.Storage(), AccessModes: pv.Spec.AccessModes,
		ReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
	})
	archived.Spec.ClaimRef, archived.Spec.StorageClassName = v.Claim.Ref(), v.Class
	archived.Annotations[volume.AnnProvisionedBy] = pv.Annotations[volume.AnnProvisionedBy]
	archived.Annotations[volume.AnnPurgeAfter] = purge
	return volume.Sealed(archived)
}

// Run begins each purge on time, until ctx ends.
func (k Keeper) Run(ctx context.Context) {
	queue := loop.NewQueue(k.Log)
	k.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		if change.Object.Annotations[volume.AnnPurgeAfter] != "" {
			queue.Add(change.Object.Name)
		}
	})
	queue.Run(ctx, 1, func(ctx context.Context, name string) error {
		pv, ok := k.Cache.OurVolume(name)
		if !ok || pv.Annotations[volume.AnnPurgeAfter] == "" || pv.DeletionTimestamp != nil ||
			pv.Status.Phase != corev1.VolumeReleased || !volume.TimesAnArchive(pv) {
			return nil
		}
		purge, err := time.Parse(time.RFC3339, pv.Annotations[volume.AnnPurgeAfter])
		switch {
		case err != nil:
			k.Events.Warn(pv, events.VolumeFailedDelete, fmt.Sprintf("the archive is kept, since annotation %s is not a time such as 2030-01-31T00:00:00Z", volume.AnnPurgeAfter))
		case time.Until(purge) > 0:
			queue.AddAfter(name, time.Until(purge))
		default:
			return k.purge(ctx, pv)
		}
		return nil
	})
}

// purge also takes the time off, so that an admin who sets Retain again is not overruled.
func (k Keeper) purge(ctx context.Context, pv *corev1.PersistentVolume) error {
	patch := fmt.Sprintf(`{"metadata":{"resourceVersion":%q,"annotations":{%q:null},"finalizers":[%q]},"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`,
		pv.ResourceVersion, volume.AnnPurgeAfter, volume.Finalizer)
	if _, err := k.Client.CoreV1().PersistentVolumes().Patch(ctx, pv.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("beginning the purge of %s: %w", pv.Name, err)
	}
	return nil
}
