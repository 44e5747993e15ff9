// Package disposal decides whether a released PV's directory may go, and has it wiped or archived.
package disposal

import (
	"context"
	"errors"
	"fmt"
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
	v.Base = base

	node, err := d.Cache.Nodes.Host(v)
	if errors.Is(err, cluster.ErrNodeGone) {
		return v, d.outwait(ctx, v)
	}
	if err != nil {
		return v, fmt.Errorf("%w; %s", err, wayOut)
	}
	keeper, err := d.Ledger.Release(v)
	if keeper != "" {
		return v, spared(v, "volume %s has that directory too", keeper)
	}
	return v.On(node), err
}

// outwait spares the data of a node that has been gone for the grace period.
func (d Disposer) outwait(ctx context.Context, v record.Volume) error {
	if remaining := d.Absence.Remaining(v.Node); remaining > 0 {
		time.AfterFunc(remaining, func() { d.Wake(v.PV) })
		return fmt.Errorf("node %s no longer exists; if it stays gone for %s, the PV goes without its data being wiped", v.Node, d.Absence.Grace)
	}
	if err := d.Absence.Confirm(ctx, v.Node); err != nil {
		return err
	}
	return spared(v, "the node has been gone for %s", d.Absence.Grace)
}

// Dispose wipes or archives the volume that Decide returned.
func (d Disposer) Dispose(ctx context.Context, pv *corev1.PersistentVolume, v record.Volume) error {
	if v.LimitID != "" && !v.Archive && !d.AllowQuotas {
		d.Events.Warn(pv, events.LimitNotCleared, fmt.Sprintf("limit %s stays on %s, since the controller runs without --allow-quotas", v.LimitID, v.Node))
		v.LimitID = ""
	}
	t := task.ForDelete(v)
	if v.Archive {
		t = task.ForArchive(v)
	}
	t.Notify = d.Events.Notices(pv)
	t.Wanted = func() error {
		if now, ok := d.Cache.Volumes.Get(pv.Name); !ok || !due(now, pv) {
			return dispatch.ErrSkip
		}
		return nil
	}
	read := time.Now()
	t.Confirm = func(ctx context.Context) error {
		// After a wait for a slot, what Current saw is no longer live.
		if time.Since(read) < time.Second {
			return t.Wanted()
		}
		_, err := d.Current(ctx, pv)
		return err
	}
	if _, err := d.Runner.Run(ctx, t); err != nil || !v.Archive {
		return err
	}
	return d.Archive.Record(ctx, pv, v)
}
