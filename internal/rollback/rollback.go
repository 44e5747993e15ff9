// Package rollback winds up half-made volumes that nobody wants any more.
package rollback

import (
	"cmp"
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
	workers = 64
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

	progress progress
}

// Run works until ctx ends.
func (w *Winder) Run(ctx context.Context) {
	w.Cache.Nodes.OnChange(func(change cluster.Change[*corev1.Node]) {
		if change.Gone || cluster.Ready(change.Object) != cluster.Ready(change.Old) {
			for _, pv := range w.Ledger.DraftsOn(change.Object.Name) {
				w.progress.reset(pv)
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
		w.progress.reset(pv)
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
		w.progress.reset(pv)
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
	v := draft.Volume
	overdue := w.tellIfSlow(v) >= patience && reason == sweep.Moved
	leave := w.progress.enter(v.Node.Name)
	if leave != nil {
		defer leave()
	} else if draft.Withdrawn && !overdue {
		// Nothing is left to do but the rollback itself, so it waits for its turn without calling the API server.
		w.Queue.AddAfter(v.PV, time.Second)
		return false, nil
	}
	if err := w.confirm(ctx, draft, reason); err != nil {
		return false, err
	}
	node, err := w.Cache.Nodes.Host(v)
	if reason == sweep.Moved && !v.Shared && !cluster.Ready(node) && !w.awaitsSameNode(v) {
		w.report(v, "its node is not Ready, and the claim has moved on")
		return true, nil
	}
	if err != nil {
		return false, err
	}
	if overdue && (v.Shared || cluster.Ready(node)) {
		w.report(v, fmt.Sprintf("its rollback has not ended after %s, so its disk may hang, and the claim goes on without it", patience))
		return true, nil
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
		v.Making.OwnCopy = v.Making.OwnCopy && (!verdict.Completed || v.Making.NeverBound)
	}
	w.Ledger.Withdraw(draft)
	if leave == nil {
		w.Queue.AddAfter(v.PV, time.Second)
		return false, nil
	}
	return w.rollBack(ctx, draft, v.On(node), reason)
}

// tellIfSlow returns how long the rollback has taken.
func (w *Winder) tellIfSlow(v record.Volume) time.Duration {
	age, news := w.progress.age(v.PV)
	if news {
		w.Events.Warn(claimOf(v), events.HelperSlow, fmt.Sprintf("the half-made volume at %s is still not rolled back after %s: "+
			"the node is busy or down, or its disk hangs", v.Where(), age.Round(time.Second)))
	}
	return age
}

// run removes the directory or, if another volume has it, only this one's metadata file.
func (w *Winder) run(ctx context.Context, draft ledger.Draft, v record.Volume, reason sweep.Reason) (task.Result, error) {
	mayDestroy := func(ctx context.Context) error {
		directory, err := w.Ledger.FindAliases(ctx, w.Runner, ledger.Directory{Volume: v})
		return cmp.Or(err, w.Ledger.MayDestroy(directory))
	}
	run := func(t task.Task) (task.Result, error) {
		t = t.Within(patience)
		inTime := t.Wanted
		t.Wanted = func() error {
			w.tellIfSlow(v)
			return inTime()
		}
		return w.Runner.Run(ctx, t)
	}
	var result task.Result
	err := mayDestroy(ctx)
	if err == nil {
		t := task.On(task.Rollback, v, nodework.Rollback)
		t.Confirm = func(ctx context.Context) error { return cmp.Or(mayDestroy(ctx), w.confirm(ctx, draft, reason)) }
		result, err = run(t)
	}
	if !ledger.IsHeld(err) {
		return result, err
	}
	w.Log.WithFields(logrus.Fields{"at": v.Where(), "cause": err}).Info("The directory stays with another volume")
	if _, err := run(task.On(task.Disown, v, nodework.Disown)); !errors.Is(err, task.ErrNoBinary) {
		return task.Result{}, err
	}
	return task.Result{}, nil
}

// awaitsSameNode reports whether the claim only changes its directory, so that it cannot go on without the node either.
func (w *Winder) awaitsSameNode(v record.Volume) bool {
	claim, ok := w.Cache.Claim(v.Claim)
	return ok && claim.Annotations[record.AnnSelectedNode] == v.Node.Name
}

func (w *Winder) rollBack(ctx context.Context, draft ledger.Draft, v record.Volume, reason sweep.Reason) (done bool, err error) {
	start := time.Now()
	result, err := w.run(ctx, draft, v, reason)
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

func claimOf(v record.Volume) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: v.Claim.Namespace, Name: v.Claim.Name, UID: v.Claim.UID}
}

func (w *Winder) report(v record.Volume, why string) {
	w.Events.Warn(claimOf(v), events.NotRolledBack, fmt.Sprintf("the half-made volume at %s may remain: %s", v.Where(), why))
}
