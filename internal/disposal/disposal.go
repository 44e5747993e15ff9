// Package disposal decides whether a released PV's directory may go, and has it wiped or archived.
package disposal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/archive"
	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/dispatch"
	"local-path-provisioner/internal/events"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/nodeloss"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// Disposer works from the PV, and never from today's class.
type Disposer struct {
	Client  kubernetes.Interface
	Cache   *cluster.Cache
	Ledger  *ledger.Ledger
	Absence *nodeloss.Absence
	Archive archive.Keeper
	Runner  task.Runner
	Events  events.Recorder
	// Wake has a PV tried again now.
	Wake        func(pv string)
	AllowQuotas bool
}

// SparedError is the decision that the PV goes and its data stays. Its text says why.
type SparedError string

func (s SparedError) Error() string { return string(s) }

func spared(v record.Volume, format string, args ...any) SparedError {
	return SparedError(fmt.Sprintf("the data at %s was not wiped: ", v.Where()) + fmt.Sprintf(format, args...))
}

const wayOut = "to let the PV go without its data being touched, set its reclaim policy to Retain and delete it"

// Current reads the PV from the API server, and returns dispatch.ErrSkip unless it is still the same one and due to go.
func (d Disposer) Current(ctx context.Context, cached *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	pv, err := d.Client.CoreV1().PersistentVolumes().Get(ctx, cached.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading the PV: %w", err)
	}
	if err != nil || !due(pv, cached) {
		return nil, dispatch.ErrSkip
	}
	return pv, nil
}

func due(pv, was *corev1.PersistentVolume) bool { return pv.UID == was.UID && record.Due(pv) }

// Decide returns the volume with the base and node on which to remove it, or SparedError, or why the PV must stay for now.
func (d Disposer) Decide(ctx context.Context, pv *corev1.PersistentVolume, cfg config.Config) (record.Volume, error) {
	v := record.FromPV(pv)
	// A class that the config no longer has simply has no shared filesystem.
	storage, _ := cfg.Storage(v.Class)
	base, err := layout.RemovalBase(v, layout.Bases{All: cfg.BasePaths(), Shared: storage.SharedFileSystemPath})
	switch {
	case err != nil && pv.DeletionTimestamp != nil:
		return v, spared(v, "%v", err)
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
func (d Disposer) checkClaim(pv *corev1.PersistentVolume, v record.Volume) error {
	if _, named := d.Cache.Claims.Naming(v); named || !d.appliedAgain(pv) {
		return nil
	}
	const why = "this PV was created from a saved copy, and has had no claim since"
	if pv.DeletionTimestamp != nil {
		return spared(v, why)
	}
	return fmt.Errorf("the data at %s is kept, since %s; create its claim with volumeName %s, and the next event says how to bind the two; "+
		"deleting the PV leaves the data as it is", v.Where(), why, pv.Name)
}

// Dispose wipes or archives the volume that Decide returned. It returns SparedError if the PV is to go without that.
func (d Disposer) Dispose(ctx context.Context, pv *corev1.PersistentVolume, v record.Volume) error {
	var result task.Result
	err := d.release(ctx, v)
	if err == nil {
		result, err = d.Runner.Run(ctx, d.task(pv, v))
	}
	switch held, isHeld := errors.AsType[*ledger.HeldError](err); {
	case isHeld:
		return d.yield(ctx, pv, v, held)
	case errors.Is(err, task.ErrOtherVolume):
		return spared(v, "%v", err)
	case err != nil:
		return err
	case result.NothingFound:
		return SparedError(fmt.Sprintf("nothing was found at %s, so nothing was wiped or archived; "+
			"either it was removed before, or its disk is not mounted and still holds the data", v.Where()))
	case v.Archive:
		return d.Archive.Record(ctx, pv, v)
	}
	return nil
}

// release asks whether the directory may be destroyed, under every name that it has.
func (d Disposer) release(ctx context.Context, v record.Volume) error {
	directory, err := d.Ledger.FindAliases(ctx, d.Runner, ledger.Directory{Volume: v})
	if err != nil {
		return err
	}
	return d.Ledger.Release(directory)
}

func (d Disposer) task(pv *corev1.PersistentVolume, v record.Volume) task.Task {
	if v.LimitID != "" && !v.Archive && !d.AllowQuotas {
		d.Events.Warn(pv, events.LimitNotCleared, fmt.Sprintf("limit %s stays on %s, since the controller runs without --allow-quotas", v.LimitID, v.Node))
		v.LimitID = ""
	}
	t := task.ForDelete(v)
	if v.Archive {
		t = task.ForArchive(v)
	}
	if !v.HasMetadata && slices.ContainsFunc(pv.ManagedFields, createdByProvisioner) {
		t.Request.OwnerSince = pv.CreationTimestamp.Time
	}
	t.Notify = d.Events.Notices(pv)
	t.Wanted = func() error {
		if now, ok := d.Cache.Volumes.Get(pv.Name); !ok || !due(now, pv) {
			return dispatch.ErrSkip
		}
		return d.Ledger.Release(ledger.Directory{Volume: v})
	}
	read := time.Now()
	t.Confirm = func(ctx context.Context) error {
		if err := d.release(ctx, v); err != nil {
			return err
		}
		// After a wait for a slot, what Current saw is no longer live.
		if time.Since(read) < time.Second {
			return t.Wanted()
		}
		_, err := d.Current(ctx, pv)
		return err
	}
	return t
}

// yield leaves the directory to whoever holds it.
func (d Disposer) yield(ctx context.Context, pv *corev1.PersistentVolume, v record.Volume, held *ledger.HeldError) error {
	begun := slices.ContainsFunc(d.Cache.Helpers.About(v.PV), func(helper cluster.Helper) bool {
		return helper.Action.Durable() && helper.Volume.UID == v.UID && helper.Verdict().Result.Started
	})
	switch {
	case held.Claim != nil && held.Claim.UID == v.Claim.UID:
		// The cache is behind, and may also lack a clone that was asked for just before the claim went.
		return dispatch.ErrSkip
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
	// A PV that we did not make has no metadata file, and neither has any where our binary cannot run.
	if record.FromPV(pv).Base != "" {
		disown := task.On(task.Disown, v, nodework.Disown)
		disown.Notify = d.Events.Notices(pv)
		if _, err := d.Runner.Run(ctx, disown); err != nil && !errors.Is(err, task.ErrNoBinary) {
			return fmt.Errorf("leaving the directory to volume %s: %w", held.Keeper, err)
		}
	}
	if begun {
		return SparedError(fmt.Sprintf("the deletion of %s had begun, so some of its data may be gone; the rest stays, since %v", v.Where(), held))
	}
	return spared(v, "%v", held)
}
