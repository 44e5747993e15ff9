package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/archive"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/nodeloss"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/ownership"
)

// Deleter works from the PV, and never from today's class.
type Deleter struct {
	loop.Env
	Reservations *reservation.Store
	Absence      *nodeloss.Absence
	Archive      archive.Keeper
	AllowQuotas  bool
}

// KeptError is the decision that the PV goes and its data stays. Its text says why.
type KeptError string

func (k KeptError) Error() string { return string(k) }

func kept(v volume.Volume, format string, args ...any) KeptError {
	return KeptError(fmt.Sprintf("the data at %s was not wiped: ", v.Where()) + fmt.Sprintf(format, args...))
}

const howToRelease = "to let the PV go without its data being touched, set its reclaim policy to Retain and delete it"

// Current reads the PV from the API server, and returns task.ErrSkip unless it is still the same one, and reclaimable.
func (d Deleter) Current(ctx context.Context, cached *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	pv, err := d.Client.CoreV1().PersistentVolumes().Get(ctx, cached.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading the PV: %w", err)
	}
	if err != nil || !stillReclaimable(pv, cached) {
		return nil, task.ErrSkip
	}
	return pv, nil
}

func stillReclaimable(pv, was *corev1.PersistentVolume) bool {
	return pv.UID == was.UID && volume.AwaitsDeletion(pv)
}

// Decide returns the volume with the base and node on which to remove it, or KeptError, or why the PV must stay for now.
func (d Deleter) Decide(ctx context.Context, pv *corev1.PersistentVolume, cfg config.Config) (volume.Volume, error) {
	v := volume.FromPV(pv)
	base, err := volume.RemovalBase(v, cfg)
	switch {
	case err != nil && pv.DeletionTimestamp != nil:
		return v, kept(v, "%v", err)
	case err != nil:
		return v, fmt.Errorf("refusing to wipe this PV: %w; its files stay, and deleting the PV leaves them as they are", err)
	}
	if err := d.checkClaim(pv, v); err != nil {
		return v, err
	}
	v.Base = base
	node, err := d.host(ctx, v)
	return v.On(node), err
}

// checkClaim keeps a PV that was saved and applied again, whether its claim has been applied too or is still to come.
func (d Deleter) checkClaim(pv *corev1.PersistentVolume, v volume.Volume) error {
	if _, named := d.Cache.Claims.Naming(v); named || !d.appliedAgain(pv) {
		return nil
	}
	const why = "this PV was created from a saved copy, and has had no claim since"
	if pv.DeletionTimestamp != nil {
		return kept(v, why)
	}
	return fmt.Errorf("the data at %s is kept, since %s; create its claim with volumeName %s, and the next event says how to bind the two; "+
		"deleting the PV leaves the data as it is", v.Where(), why, pv.Name)
}

// Delete wipes or archives the volume that Decide returned. It returns KeptError if the PV is to go without that.
func (d Deleter) Delete(ctx context.Context, pv *corev1.PersistentVolume, v volume.Volume) error {
	if d.beingPromoted(v) {
		return task.ErrSkip
	}
	var result task.Result
	err := d.beginDelete(ctx, v)
	if err == nil {
		result, err = d.Runner.Run(ctx, d.task(pv, v), d.guard(pv, v))
	}
	switch held, isHeld := errors.AsType[*ownership.HeldError](err); {
	case isHeld:
		return d.yield(ctx, pv, v, held)
	case errors.Is(err, task.ErrOtherVolume), task.Refused(err, wire.Outdated):
		return kept(v, "%v", err)
	case err != nil && v.Of != "":
		return errors.Join(err, d.withdraw(ctx, v))
	case err != nil:
		return err
	case result.NothingFound:
		return KeptError(fmt.Sprintf("nothing was found at %s, so nothing was wiped or archived; "+
			"either it was removed before, or its disk is not mounted and still holds the data", v.Where()))
	case v.Archive:
		if err := d.Archive.SchedulePurge(ctx, pv, v, result.StaysInPlace); err != nil {
			return err
		}
	}
	return d.releaseSpares(ctx, v)
}

// beginDelete asks whether the directory may be destroyed, under every name that it has.
func (d Deleter) beginDelete(ctx context.Context, v volume.Volume) error {
	directory, err := d.Reservations.Directory(ctx, d.Runner, v)
	if err != nil {
		return err
	}
	return d.Reservations.BeginDelete(directory)
}

func (d Deleter) task(pv *corev1.PersistentVolume, v volume.Volume) task.Task {
	if v.LimitID != "" && !v.Archive && !d.AllowQuotas {
		d.Events.Warn(pv, events.LimitNotCleared, fmt.Sprintf("limit %s stays on %s, since the controller runs without --allow-quotas", v.LimitID, v.Node))
		v.LimitID = ""
	}
	t := task.ForDelete(v)
	if v.Archive {
		t = task.ForArchive(v)
		if pv.Annotations[volume.AnnMetadataOutdated] != "" {
			t.Request.Size = pv.Spec.Capacity.Storage().String()
		}
	}
	if !v.HasMetadata && slices.ContainsFunc(pv.ManagedFields, createdByProvisioner) {
		t.Request.OwnerSince = pv.CreationTimestamp.Time
	}
	t.About = v.Ref()
	return t
}

// guard keeps asking whether the PV is still to be deleted, and whether its directory may still be destroyed.
func (d Deleter) guard(pv *corev1.PersistentVolume, v volume.Volume) *task.Guard {
	wanted := func() error {
		if now, ok := d.Cache.Volumes.Get(pv.Name); !ok || !stillReclaimable(now, pv) || d.beingPromoted(v) {
			return task.ErrSkip
		}
		return d.Reservations.BeginDelete(ownership.Directory{Volume: v})
	}
	read := time.Now()
	return &task.Guard{Wanted: wanted, Confirm: func(ctx context.Context) error {
		if err := d.beginDelete(ctx, v); err != nil {
			return err
		}
		if err := d.checkSpare(ctx, pv, v); err != nil {
			return err
		}
		// After a wait, such as for a spare copy's proof, what Current saw is no longer live.
		if v.Of == "" && time.Since(read) < time.Second {
			return wanted()
		}
		if _, err := d.Current(ctx, pv); err != nil {
			return err
		}
		return wanted()
	}}
}

// begun returns the operations that are on record for that very PV.
func (d Deleter) begun(v volume.Volume) []task.Operation {
	return slices.DeleteFunc(d.Operations.List(task.Filter{Subject: v.PV}), func(op task.Operation) bool {
		return !op.Action.Durable() || op.Volume.UID != v.UID
	})
}

// yield leaves the directory to whoever holds it.
func (d Deleter) yield(ctx context.Context, pv *corev1.PersistentVolume, v volume.Volume, held *ownership.HeldError) error {
	begun := slices.ContainsFunc(d.begun(v), func(op task.Operation) bool { return op.Result.Started })
	switch {
	case held.Claim != nil && held.Claim.UID == v.Claim.UID:
		// The cache is behind, and may also lack a clone that was asked for just before the claim went.
		return task.ErrSkip
	case held.Claim != nil:
		err := fmt.Errorf("the data at %s is kept, since %w; %s", v.Where(), held, howToRebind(pv.Name, held.Claim))
		if begun {
			err = fmt.Errorf("%w, but its deletion had begun, so some or all of the data at %s may be gone; "+
				"the rest stays until that claim is deleted", held, v.Where())
		}
		d.Events.Warn(held.Claim, events.VolumeFailedDelete, err.Error())
		return err
	case held.Keeper == "":
		return held
	}
	// A PV that we did not make has a metadata file only if an admin recorded it. None has one where our binary cannot run.
	// Where the keeper is the same volume, the file is the keeper's too.
	keeper, stored := d.Cache.Volumes.Get(held.Keeper)
	sameVolume := stored && volume.FromPV(keeper).Owner() == v.Owner()
	if !sameVolume && (volume.FromPV(pv).Base != "" || v.HasMetadata) {
		disown := task.On(task.Disown, v, wire.Disown)
		disown.About = v.Ref()
		if _, err := d.Runner.Run(ctx, disown, nil); err != nil && !errors.Is(err, task.ErrNoBinary) && !task.Refused(err, wire.Outdated) {
			return fmt.Errorf("leaving the directory to volume %s: %w", held.Keeper, err)
		}
	}
	if begun {
		return KeptError(fmt.Sprintf("the deletion of %s had begun, so some of its data may be gone; the rest stays, since %v", v.Where(), held))
	}
	return kept(v, "%v", held)
}
