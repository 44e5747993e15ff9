package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	library "sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller"
	"local-path-provisioner/internal/controller/provision"
	"local-path-provisioner/internal/creating"
	"local-path-provisioner/internal/kube/events"
)

// provisioner creates and deletes volumes when the provisioner library asks it to.
type provisioner struct {
	*controller.Controller
	janitor *janitor
}

// Wants implements dispatch.Provisioner.
func (p provisioner) Wants(claim *corev1.PersistentVolumeClaim) bool {
	class, ours := p.Cache.ClassOf(claim)
	if !ours || claim.DeletionTimestamp != nil || provision.ForPopulator(claim) {
		return false
	}
	return claim.Annotations[volume.AnnSelectedNode] != "" || !class.WaitsForPod()
}

// Provision makes a claim's directory and returns its PV, which the library stores.
func (p provisioner) Provision(ctx context.Context, options library.ProvisionOptions) (*corev1.PersistentVolume, error) {
	unlock, ok := p.Reservations.TryLock(options.PVName)
	if !ok {
		return nil, task.ErrSkip
	}
	defer p.janitor.queue.Add(options.PVName)
	defer unlock()

	version := p.Config.Load()
	req, err := provision.NewRequest(version.Config, options.StorageClass, options.PVC, options.SelectedNode)
	for _, warning := range req.Warnings {
		p.Events.Warn(options.PVC, events.IgnoredParameter, warning)
	}
	if err != nil {
		return nil, err
	}
	// The scheduler reserves nothing, so a claim that it sent by the published figures may have lost a race.
	req.Class.RequireRoom = req.Class.RequireRoom || options.StorageClass.Provisioner == p.Cache.CapacityProvisioner
	v, err := p.create(ctx, req, version)
	if errors.Is(err, task.ErrDeleted) {
		// Until there is another pod, only our memory knows of the directory. So this does not wait for a retry.
		p.Log.WithError(err).Warn("Replacing a helper pod")
		v, err = p.create(ctx, req, version)
	}
	if err != nil {
		return nil, err
	}
	p.Log.WithFields(logrus.Fields{"pv": v.PV, "claim": v.Claim.String(), "at": v.Where()}).Info("Created volume")
	return v.ToPV(req.PVOptions), nil
}

func (p provisioner) tellOfCopy(claim volume.Claim, moment wire.Moment) {
	if message := "the copy " + moment.Explain(); moment.Consistency == wire.Changed {
		p.Events.Warn(claim.Ref(), events.InconsistentCopy, message)
	} else if moment.Consistency != "" {
		p.Events.Tell(claim.Ref(), events.Copied, message)
	}
}

// create is one try at the claim's directory, with one helper pod.
func (p provisioner) create(ctx context.Context, req provision.Request, version *config.Version) (volume.Volume, error) {
	res, err := p.Reserver.Reserve(ctx, req)
	if err != nil {
		return volume.Volume{}, err
	}
	create := task.ForCreate(res.Volume, req.Owner).WithMetadata(version, res.Metadata(req.PVOptions, req.Claim.ObjectMeta))
	create.Config, create.Touched, create.About = version, res.Phase != volume.Reserved, res.Claim.Ref()
	if res.IsClone() {
		pause, err := p.Reserver.PauseForClone(ctx, res.Making.Source, p.Flags.PausesAllowed())
		if err != nil {
			p.Reserver.Failed(req, res, task.Result{})
			return volume.Volume{}, err
		}
		create = create.WithPause(pause)
	}
	result, err := p.Helpers.Run(ctx, create, &task.Guard{
		Wanted:  func() error { return p.stillWanted(res.Volume) },
		Confirm: func(ctx context.Context) error { return p.confirmNoPV(ctx, res.Volume) },
	})
	if err == nil && creating.LacksLimit(res.Volume, result) {
		err = fmt.Errorf("the helper did not confirm a limit on %s", res.Where())
	}
	if err != nil {
		p.Reserver.Failed(req, res, result)
		return volume.Volume{}, err
	}
	free := result.FreeBytes
	if free == nil {
		free = p.Reserver.Placer.Free(res.Volume)
	}
	if free != nil && *free < res.Bytes && !res.Making.InUse {
		p.Events.Warn(res.Claim.Ref(), events.LargerThanFree, fmt.Sprintf("the claim asks for %s, and the disk of %s has only %s free; "+
			"a class with requireRoom refuses such a claim", humanize.IBytes(uint64(res.Bytes)), res.Where(), humanize.IBytes(uint64(*free))))
	}
	if result.Dropped != "" {
		p.Events.Warn(res.Claim.Ref(), events.AttributesDropped, result.Dropped)
	}
	p.tellOfCopy(res.Claim, result.Moment)
	return p.Reservations.Created(res, result), nil
}

// stillWanted leaves the rest to the janitor once the claim has gone, moved or found a volume.
func (p provisioner) stillWanted(v volume.Volume) error {
	claim, ok := p.Cache.Claim(v.Claim)
	if _, stored := p.Cache.Volumes.Get(v.PV); stored || !ok || claim.Spec.VolumeName != "" || v.MovedBy(claim) {
		return task.ErrSkip
	}
	return nil
}

// confirmNoPV asks the API server. If another controller has stored the PV, creating the volume again would leak a directory
// or, for a clone, erase live data.
func (p provisioner) confirmNoPV(ctx context.Context, v volume.Volume) error {
	if err := p.stillWanted(v); err != nil {
		return err
	}
	_, err := p.Client.CoreV1().PersistentVolumes().Get(ctx, v.PV, metav1.GetOptions{})
	switch {
	case err == nil:
		return task.ErrSkip
	case apierrors.IsNotFound(err):
		return nil
	}
	return fmt.Errorf("reading PV %s: %w", v.PV, err)
}

// Refused implements dispatch.Provisioner. It leaves the directory to the janitor.
func (p provisioner) Refused(pv string) {
	p.Reservations.Refused(pv)
	p.janitor.queue.Add(pv)
}

// Delete wipes or archives a PV's directory. When it returns nil, the library removes the PV.
func (p provisioner) Delete(ctx context.Context, cached *corev1.PersistentVolume) error {
	unlock, ok := p.Reservations.TryLock(cached.Name)
	if !ok {
		return task.BlockedOn(cached.Name, "other work on the volume has not ended yet")
	}
	defer unlock()

	pv, err := p.Deleter.Current(ctx, cached)
	if err != nil {
		return err
	}
	v, err := p.Deleter.Decide(ctx, pv, p.Config.Load().Config)
	if err == nil {
		err = p.Deleter.Delete(ctx, pv, v)
	}
	kept, isKept := errors.AsType[provision.KeptError](err)
	if err != nil && !isKept {
		return err
	}
	if err := p.Deleter.RemoveStandby(ctx, pv, isKept); err != nil {
		return err
	}
	if isKept {
		p.Events.Warn(pv, events.DataNotWiped, kept.Error())
		return nil
	}
	p.Log.WithFields(logrus.Fields{"pv": v.PV, "claim": v.Claim.String(), "at": v.Where(), "archived": v.Archive}).Info("Deleted volume")
	return nil
}
