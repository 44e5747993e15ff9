package dispatch

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// WakeClaim has a claim looked at now.
func (d *Dispatcher) WakeClaim(claim volume.Claim) { d.creates.hurry(claim.String()) }

// Retry tries again now what failed for a node or a PV of that name, or all that failed for "".
func (d *Dispatcher) Retry(cause string) {
	d.creates.retry(cause)
	d.deletes.retry(cause)
}

// resyncPeriod bounds the delay after a wake-up that was lost.
const resyncPeriod = 30 * time.Second

// resync has every unbound claim and every reclaimable PV looked at. Those that failed keep to their backoff.
func (d *Dispatcher) resync(context.Context) {
	d.prune()
	for _, claim := range d.cache.Claims.List() {
		if claim.Spec.VolumeName == "" {
			d.claims.wake(claimKey(claim))
		}
	}
	for _, pv := range d.cache.Volumes.List() {
		if volume.AwaitsDeletion(pv) {
			d.volumes.wake(pv.Name)
		}
	}
}

func (d *Dispatcher) watchCauses(operations task.Store) {
	d.cache.Claims.OnChange(d.claimChanged)
	d.cache.Volumes.OnChange(d.volumeChanged)
	operations.Watch(d.operationChanged)
	d.cache.Nodes.OnChange(d.nodeChanged)
	d.cache.Classes.OnChange(d.classChanged)
}

func (d *Dispatcher) claimChanged(change kube.Change[*corev1.PersistentVolumeClaim]) {
	claim := change.Object
	replaced := change.Old != nil && change.Old.UID != claim.UID
	if change.Gone || replaced || claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil {
		d.creates.drop(claimKey(claim))
		// It may have held back the teardown of the PV that it names, or of the source that it was to copy.
		if volume.CloneSource(claim) != "" {
			d.deletes.retry(volume.PVName(claim))
		}
		for _, named := range []*corev1.PersistentVolumeClaim{change.Old, claim} {
			if named != nil && (change.Gone || replaced || named.Status.Phase != corev1.ClaimBound) {
				d.deletes.hurry(named.Spec.VolumeName)
			}
		}
	}
	if change.Old == nil {
		return
	}
	d.creates.hurry(claimKey(claim))
	if change.Old.Status.Phase != claim.Status.Phase {
		d.creates.retry(claimKey(claim))
	}
}

func (d *Dispatcher) volumeChanged(change kube.Change[*corev1.PersistentVolume]) {
	if change.Gone || !volume.Reclaimable(change.Object) {
		d.deletes.drop(change.Object.Name)
	}
	if change.Gone || change.Old != nil {
		d.deletes.hurry(change.Object.Name)
		d.Retry(change.Object.Name)
	}
	if change.Gone && volume.IsRecord(change.Object) {
		// A copy that has the path of one that is being promoted is left alone for as long as the move lasts.
		for _, standIn := range d.cache.Volumes.StandingInFor(volume.FromPV(change.Object).Owner()) {
			d.deletes.hurry(standIn.Name)
		}
	}
	if change.Object.Status.Phase == corev1.VolumeReleased {
		// A clone whose source claim has gone can go on from the PV.
		d.creates.retry(volume.FromPV(change.Object).Claim.String())
	}
}

func (d *Dispatcher) operationChanged(op task.Operation, forgotten bool) {
	if forgotten && op.Volume.PV != "" {
		d.Retry(op.Volume.PV)
	}
}

func (d *Dispatcher) nodeChanged(change kube.Change[*corev1.Node]) {
	old, node := change.Old, change.Object
	switch {
	case change.Gone || old == nil || !maps.Equal(old.Labels, node.Labels):
		// A volume may be waiting for this node under another name.
		d.Retry("")
	case kube.Ready(node) && !kube.Ready(old), kube.UnderPressure(node) != kube.UnderPressure(old):
		d.Retry(node.Name)
	}
}

func (d *Dispatcher) classChanged(change kube.Change[*storagev1.StorageClass]) {
	if !d.cache.Serves(change.Object) {
		return
	}
	for _, claim := range d.cache.Claims.List() {
		if claim.Spec.VolumeName == "" {
			d.creates.hurry(claimKey(claim))
		}
	}
}
