package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/class"
	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/datasource"
	"local-path-provisioner/internal/dispatch"
	"local-path-provisioner/internal/disposal"
	"local-path-provisioner/internal/events"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/order"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// provisioner tells the story of a volume's making and of its end.
type provisioner struct {
	client   kubernetes.Interface
	cache    *cluster.Cache
	config   func() *config.Version
	ledger   *ledger.Ledger
	drafter  order.Drafter
	disposer disposal.Disposer
	runner   task.Runner
	events   events.Recorder
	log      logrus.FieldLogger
	// tidy has the janitor look at a PV's unfinished work.
	tidy func(pv string)
}

// Wants implements dispatch.Provisioner.
func (p *provisioner) Wants(claim *corev1.PersistentVolumeClaim) bool {
	sc, ok := p.cache.Classes.Get(util.GetPersistentVolumeClaimClass(claim))
	if !ok || sc.Provisioner != p.cache.Provisioner || claim.DeletionTimestamp != nil || datasource.ForPopulator(claim) {
		return false
	}
	return claim.Annotations[record.AnnSelectedNode] != "" || !class.Class{StorageClass: sc}.WaitsForPod()
}

// Provision makes a claim's directory and returns its PV, which the library stores.
func (p *provisioner) Provision(ctx context.Context, options controller.ProvisionOptions) (*corev1.PersistentVolume, error) {
	end, ok := p.ledger.Begin(options.PVName)
	if !ok {
		return nil, dispatch.ErrSkip
	}
	defer p.tidy(options.PVName)
	defer end()

	version := p.config()
	o, err := order.Read(version.Config, options.StorageClass, options.PVC, options.SelectedNode)
	for _, warning := range o.Warnings {
		p.events.Warn(options.PVC, events.IgnoredParameter, warning)
	}
	if err != nil {
		return nil, err
	}
	draft, err := p.create(ctx, o, version)
	if errors.Is(err, task.ErrDeleted) {
		// Until there is another pod, only our memory knows of the directory. So this does not wait for the claim's next turn.
		p.log.WithError(err).Warn("Replacing a helper pod")
		draft, err = p.create(ctx, o, version)
	}
	if err != nil {
		return nil, err
	}
	p.log.WithFields(logrus.Fields{"pv": draft.PV, "claim": draft.Claim.String(), "at": draft.Where()}).Info("Created volume")
	return draft.ToPV(o.Form), nil
}

// create is one try at the order's directory, with one helper pod.
func (p *provisioner) create(ctx context.Context, o order.Order, version *config.Version) (ledger.Draft, error) {
	draft, err := p.drafter.Draft(ctx, o)
	if err != nil {
		return draft, err
	}
	create := task.ForCreate(draft.Volume, o.Owner).WithMetadata(version, draft.Metadata(o.Form, o.Claim.ObjectMeta))
	create.Config, create.Touched, create.Notify = version, draft.Started, p.events.Notices(o.Claim)
	create.Wanted = func() error { return p.stillWanted(draft.Volume) }
	create.Confirm = func(ctx context.Context) error { return p.confirmUnmade(ctx, draft.Volume) }
	result, err := p.runner.Run(ctx, create)
	if err == nil && draft.EnforceSize && result.LimitID == "" {
		err = fmt.Errorf("the helper did not confirm a limit on %s", draft.Where())
	}
	return p.drafter.Settle(o, draft, result, err), err
}

// stillWanted leaves the rest to the janitor once the claim has gone, moved or found a volume.
func (p *provisioner) stillWanted(v record.Volume) error {
	claim, ok := p.cache.Claim(v.Claim)
	if _, stored := p.cache.Volumes.Get(v.PV); stored || !ok || claim.Spec.VolumeName != "" || v.MovedBy(claim) {
		return dispatch.ErrSkip
	}
	return nil
}

// confirmUnmade does not trust the cache. Were another controller done, a second directory would leak, or a copy empty its volume.
func (p *provisioner) confirmUnmade(ctx context.Context, v record.Volume) error {
	if err := p.stillWanted(v); err != nil {
		return err
	}
	_, err := p.client.CoreV1().PersistentVolumes().Get(ctx, v.PV, metav1.GetOptions{})
	switch {
	case err == nil:
		return dispatch.ErrSkip
	case apierrors.IsNotFound(err):
		return nil
	}
	return fmt.Errorf("reading PV %s: %w", v.PV, err)
}

// Refused implements dispatch.Provisioner. It leaves the directory to the janitor.
func (p *provisioner) Refused(pv string) {
	if draft, ok := p.ledger.Draft(pv); ok {
		draft.Saving, draft.Making.NeverBound = false, true
		p.ledger.Update(draft)
		p.tidy(pv)
	}
}

// Delete wipes or archives a PV's directory. When it returns nil, the library removes the PV.
func (p *provisioner) Delete(ctx context.Context, cached *corev1.PersistentVolume) error {
	end, ok := p.ledger.Begin(cached.Name)
	if !ok {
		return task.BlockedOn(cached.Name, "other work on the volume has not ended yet")
	}
	defer end()

	pv, err := p.disposer.Current(ctx, cached)
	if err != nil {
		return err
	}
	v, err := p.disposer.Decide(ctx, pv, p.config().Config)
	if err == nil {
		err = p.disposer.Dispose(ctx, pv, v)
	}
	if spared, ok := errors.AsType[disposal.SparedError](err); ok {
		p.events.Warn(pv, events.DataNotWiped, spared.Error())
		return nil
	}
	if err != nil {
		return err
	}
	p.log.WithFields(logrus.Fields{"pv": v.PV, "claim": v.Claim.String(), "at": v.Where(), "archived": v.Archive}).Info("Deleted volume")
	return nil
}
