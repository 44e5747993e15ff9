package provision

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/standby"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// A spare copy is one that its volume's PV does not name: the old directory of a move, the target of one that was undone, or a standby.
// It is removed only after a better one has been seen, or when its volume has been deleted.

// beingPromoted reports whether an admin has chosen the directory to become its volume again.
func (d Deleter) beingPromoted(v volume.Volume) bool {
	record, moving := d.Cache.MoveOf(v.Owner())
	return moving && record.Annotations[move.AnnPromotes] == v.Path
}

// checkSpare returns nil if a spare copy may be removed now, KeptError if it never may, or what it waits for.
func (d Deleter) checkSpare(ctx context.Context, pv *corev1.PersistentVolume, spare volume.Volume) error {
	if spare.Of == "" || spare.Archive {
		return nil
	}
	owner, err := d.Client.CoreV1().PersistentVolumes().Get(ctx, spare.Of, metav1.GetOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading PV %s: %w", spare.Of, err)
	}
	gone, mayBeLast := apierrors.IsNotFound(err), pv.Annotations[volume.AnnMayBeLast] != ""
	_, moving := d.Cache.MoveOf(spare.Of)
	_, claimed := d.Cache.Claims.Naming(volume.Volume{PV: spare.Of, Claim: spare.Claim})
	switch {
	case gone && (moving || claimed):
		return task.BlockedOn(spare.Of, "the copy at %s is kept while claim %s lacks its PV %s", spare.Where(), spare.Claim, spare.Of)
	case gone && mayBeLast:
		return kept(spare, "it may be all that is left of volume %s, whose PV went without its data having been found", spare.Of)
	case gone, volume.Reclaimable(owner) && !mayBeLast:
		return nil
	case volume.Reclaimable(owner):
		return task.BlockedOn(spare.Of, "the copy at %s is kept until volume %s has been deleted", spare.Where(), spare.Of)
	}
	return d.proveCurrent(ctx, pv, spare, owner)
}

// proveCurrent has the node of the copy that the volume's PV names show that it is the volume.
func (d Deleter) proveCurrent(ctx context.Context, pv *corev1.PersistentVolume, spare volume.Volume, owner *corev1.PersistentVolume) error {
	epoch := volume.FromPV(owner).Epoch
	if unseen, err := strconv.ParseInt(pv.Annotations[volume.AnnMayBeLast], 10, 64); err == nil && epoch > unseen {
		return kept(spare, "another copy has been promoted while the volume could not be seen, so this one may have what that lacks")
	}
	finder := d.Finder(spare.PV)
	current, err := finder.Located(volume.FromPV(owner))
	switch {
	case err != nil:
	case volume.DiskStateOf(owner) == volume.Outdated || current.Epoch < spare.Epoch:
		err = errors.New("the disks are ahead of the cluster")
	default:
		err = finder.Prove(ctx, current)
	}
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	why := fmt.Sprintf("the volume cannot be seen at %s: %v", current.Where(), err)
	if pv.Annotations[volume.AnnMayBeLast] == "" {
		if err := d.markSpare(ctx, pv.Name, strconv.FormatInt(epoch, 10)); err != nil {
			return err
		}
		d.Events.Warn(volume.FromPV(owner).Claim.Ref(), events.CopyKept, why+"; "+finder.Kept(ctx, spare))
	}
	if errors.Is(err, kube.ErrNodeGone) {
		return kept(spare, "%s; `kubectl local-path copies %s -n %s` lists what is left", why, spare.Claim.Name, spare.Claim.Namespace)
	}
	return task.BlockedOn(current.Node.Name, "the copy at %s is kept for now, since %s", spare.Where(), why)
}

func (d Deleter) markSpare(ctx context.Context, pv string, mayBeLast any) error {
	patch := kube.Fields{"metadata": kube.Fields{"annotations": kube.Fields{volume.AnnMayBeLast: mayBeLast}}}
	return kube.IgnoreNotFound(kube.Patch(ctx, d.Client.CoreV1().PersistentVolumes().Patch, pv, patch))
}

// releaseSpares follows the wiping or archiving of a volume, which has shown that its spare copies were not its last.
func (d Deleter) releaseSpares(ctx context.Context, v volume.Volume) (err error) {
	for _, pv := range d.Cache.Volumes.StandingInFor(v.PV) {
		if pv.Annotations[volume.AnnMayBeLast] != "" {
			err = errors.Join(err, d.markSpare(ctx, pv.Name, nil))
		}
	}
	return err
}

// RemoveStandby comes just before a deleted volume's PV goes. dataKept says that the volume itself was not wiped or archived.
func (d Deleter) RemoveStandby(ctx context.Context, pv *corev1.PersistentVolume, dataKept bool) error {
	s, ok := volume.StandbyOf(pv)
	if !ok {
		return nil
	}
	// Where the data was meant to outlast its claim, the standby may be all that is left of it.
	v := volume.FromPV(pv)
	if dataKept && (v.Archive || d.appliedAgain(pv)) {
		return standby.Retire(ctx, d.Env, s, v.Epoch)
	}
	return standby.Remove(ctx, d.Env, s, v.Epoch)
}

// withdraw removes a spare copy's teardown that has not begun. On a node that is down it could otherwise run long after its check.
func (d Deleter) withdraw(ctx context.Context, spare volume.Volume) (err error) {
	for _, op := range d.begun(spare) {
		if op.Action == task.Delete && !op.Result.Started {
			err = errors.Join(err, d.Operations.Forget(ctx, op))
		}
	}
	return err
}
