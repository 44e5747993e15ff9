// Package rollback winds up half-made volumes that nobody wants any more.
package rollback

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/events"
	"local-path-provisioner/internal/helperapi"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/metrics"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/reconcile"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/sweep"
	"local-path-provisioner/internal/task"
)

const (
	workers = 16
	// patientTries is how often a rollback is tried while its claim waits for another directory.
	patientTries = 3
)

// Winder has its own queue, since a rollback waits for a pod and removing finished helpers must not.
type Winder struct {
	Client  kubernetes.Interface
	Cache   *cluster.Cache
	Ledger  *ledger.Ledger
	Pods    helperapi.Pods
	Runner  task.Runner
	Events  events.Recorder
	Metrics *metrics.Metrics
	Log     logrus.FieldLogger
	Queue   reconcile.Queue
	// Remove removes the create helper once its work is undone.
	Remove func(context.Context, cluster.Helper, sweep.Reason) error
	// Freed hears that a draft no longer holds its directory or its claim back.
	Freed func(record.Volume)
}

// Run works until ctx ends.
func (w *Winder) Run(ctx context.Context) {
	w.Cache.Nodes.OnChange(func(change cluster.Change[*corev1.Node]) {
		if change.Gone || cluster.Ready(change.Object) != cluster.Ready(change.Old) {
			for _, pv := range w.Ledger.DraftsOn(change.Object.Name) {
				w.Queue.Forget(pv)
				w.Consider(pv)
			}
		}
	})
	w.Queue.Run(ctx, workers, w.windUp)
}

// Consider queues the PV if the cache says that its draft is unwanted. A rollback that failed keeps to its backoff.
func (w *Winder) Consider(pv string) {
	if _, reason := w.judge(pv); reason != sweep.Keep && w.Queue.NumRequeues(pv) == 0 {
		w.Queue.Add(pv)
	}
}

func (w *Winder) judge(pv string) (ledger.Draft, sweep.Reason) {
	draft, ok := w.Ledger.Draft(pv)
	if !ok {
		return draft, sweep.Keep
	}
	return draft, sweep.Draft(draft, sweep.FactsOf(w.Cache, draft.Volume, draft.Node.Name))
}

func (w *Winder) windUp(ctx context.Context, pv string) error {
	was, reason := w.judge(pv)
	if reason == sweep.Keep {
		return nil
	}
	end, ok := w.Ledger.Begin(pv)
	if !ok {
		// Provision has the janitor look again when it ends.
		return nil
	}
	done, err := true, error(nil)
	if draft, reason := w.judge(pv); reason != sweep.Keep {
		done, err = w.drop(ctx, draft, reason)
	}
	end()
	if done {
		// Also when there was nothing to do after all: Provision may have been turned away meanwhile.
		w.Freed(was.Volume)
	}
	return err
}

func (w *Winder) drop(ctx context.Context, draft ledger.Draft, reason sweep.Reason) (done bool, err error) {
	helper, hasHelper := w.Cache.Helpers.Find(task.Create, draft.PV)
	if reason != sweep.NodeGone && (draft.Started || hasHelper) {
		if done, err := w.undo(ctx, draft, reason); !done {
			return false, err
		}
	}
	if hasHelper {
		if err := w.Remove(ctx, helper, reason); err != nil {
			return false, err
		}
		// While the cache shows the pod, the next try would take the draft up again.
		if err := w.Cache.Helpers.AwaitGone(ctx, helper.Pod); err != nil {
			return false, err
		}
	}
	w.Ledger.Forget(draft.PV)
	return true, nil
}

// undo reports whether the draft may now be dropped. If not, and with no error, a change to its helper brings it back.
func (w *Winder) undo(ctx context.Context, draft ledger.Draft, reason sweep.Reason) (done bool, err error) {
	if err := w.confirm(ctx, draft, reason); err != nil {
		return false, err
	}
	v := draft.Volume
	node, err := w.Cache.Nodes.Host(v)
	if reason == sweep.Moved && !v.Shared && !cluster.Ready(node) && !w.awaitsSameNode(v) {
		w.report(v, "its node is not Ready, and the claim has moved on")
		return true, nil
	}
	if err != nil {
		return false, err
	}
	if helper, ok := w.Cache.Helpers.Find(task.Create, v.PV); ok {
		verdict := helper.Verdict()
		if verdict.State == podspec.Stopping {
			return false, nil
		}
		// Stopping a helper that succeeded too frees the slot that a sidecar holds, and keeps anyone from adopting its success.
		if verdict.State != podspec.Failed || !podspec.Terminal(helper.Pod) {
			return false, w.Pods.Stop(ctx, helper.Pod)
		}
		// A finished copy may have had a PV, and a workload, since.
		v.Making.OwnCopy = v.Making.OwnCopy && !verdict.Completed
	}
	if sharer := w.Ledger.Withdraw(draft); sharer != "" {
		w.Log.WithFields(logrus.Fields{"at": v.Where(), "holder": sharer}).Info("Nothing to roll back: another volume has the directory")
		return true, nil
	}
	return w.rollBack(ctx, v.On(node), reason)
}

// awaitsSameNode reports whether the claim only changes its directory, so that it cannot go on without the node either.
func (w *Winder) awaitsSameNode(v record.Volume) bool {
	claim, ok := w.Cache.Claim(v.Claim)
	return ok && claim.Annotations[record.AnnSelectedNode] == v.Node.Name
}

func (w *Winder) rollBack(ctx context.Context, v record.Volume, reason sweep.Reason) (done bool, err error) {
	start := time.Now()
	result, err := w.Runner.Run(ctx, task.On(task.Rollback, v, nodework.Rollback))
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	w.Metrics.Observe(task.Rollback, v.Class, start, err)
	hopeless := errors.Is(err, task.ErrNoBinary) || errors.Is(err, podspec.ErrQuotasNotAllowed)
	_, blocked := errors.AsType[*task.BlockedError](err)
	switch {
	case blocked, err != nil && !hopeless && (reason == sweep.Orphaned || w.Ledger.FailRollback(v.PV) < patientTries):
		return false, err
	case err != nil:
		// A claim that has moved is not kept waiting for long by the place that it left.
		w.report(v, err.Error())
	case result.Kept != "":
		w.report(v, "kept "+result.Kept)
	default:
		w.Log.WithFields(logrus.Fields{"pv": v.PV, "at": v.Where(), "reason": reason}).Info("Rolled back a half-made volume")
	}
	return true, nil
}

// confirm asks the API server, since a cache that lags could show a live volume as an orphan.
func (w *Winder) confirm(ctx context.Context, draft ledger.Draft, reason sweep.Reason) error {
	var facts sweep.Facts
	// The claim comes first: a PV is stored before its claim can go on to be used and deleted.
	claim, err := w.Client.CoreV1().PersistentVolumeClaims(draft.Claim.Namespace).Get(ctx, draft.Claim.Name, metav1.GetOptions{})
	if err == nil && claim.UID == draft.Claim.UID {
		facts.Claim = claim
	} else if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("reading claim %s: %w", draft.Claim, err)
	}
	pv, err := w.Client.CoreV1().PersistentVolumes().Get(ctx, draft.PV, metav1.GetOptions{})
	if err == nil {
		facts.PV = pv
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("reading PV %s: %w", draft.PV, err)
	}
	if sweep.Draft(draft, facts) != reason {
		return fmt.Errorf("the cache is behind on claim %s", draft.Claim)
	}
	return nil
}

func (w *Winder) report(v record.Volume, why string) {
	claim := &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: v.Claim.Namespace, Name: v.Claim.Name, UID: v.Claim.UID}
	w.Events.Warn(claim, events.NotRolledBack, fmt.Sprintf("the half-made volume at %s may remain: %s", v.Where(), why))
}
