// Package rollback removes half-made volumes that nobody wants any more, and decides which operations are done with.
package rollback

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/ownership"
)

// patientTries is how often a rollback is tried while its claim waits for another directory.
const patientTries = 3

// Controller rolls reservations back. It has its own queue, since a rollback waits for a pod and removing finished helpers must not.
type Controller struct {
	loop.Env
	Reservations *reservation.Store
	// Queue holds the PV names that need a Reconcile.
	Queue loop.Queue

	progress progress
}

// Consider queues the PV if the cache says that its reservation is unwanted. A rollback that failed keeps to its backoff.
func (c *Controller) Consider(pv string) {
	_, stray := c.stray(pv)
	if _, reason := c.status(pv); (stray || reason != Keep) && c.Queue.NumRequeues(pv) == 0 {
		c.Queue.Add(pv)
	}
}

// NodeChanged gives the rollbacks on a node a fresh start.
func (c *Controller) NodeChanged(node string) {
	// Work on a shared filesystem may have been sent to that node too.
	reserved := c.Reservations.On("")
	maps.Copy(reserved, c.Reservations.On(node))
	for pv := range reserved {
		c.progress.reset(pv)
		c.Queue.Forget(pv)
		c.Consider(pv)
	}
}

func (c *Controller) status(pv string) (volume.Reservation, Reason) {
	res, ok := c.Reservations.Get(pv)
	if !ok {
		return res, Keep
	}
	return res, ReasonToRollBack(res, FactsOf(c.Cache, res.Volume, res.Node.Name))
}

// Reconcile takes a PV's rollback as far as it can go now. It returns the claim that may now be provisioned again, if there is one.
func (c *Controller) Reconcile(ctx context.Context, pv string) (freed *volume.Claim, err error) {
	if op, ok := c.stray(pv); ok {
		return nil, c.rollBackStray(ctx, op)
	}
	was, reason := c.status(pv)
	if reason == Keep {
		c.progress.reset(pv)
		return nil, nil //nolint:nilnil // No claim was held back.
	}
	unlock, ok := c.Reservations.TryLock(pv)
	if !ok {
		return nil, nil //nolint:nilnil // Provision has the janitor look again when it ends.
	}
	defer unlock()
	if res, reason := c.status(pv); reason != Keep {
		if done, err := c.rollBackAndForget(ctx, res, reason); !done {
			return nil, err
		}
	}
	c.progress.reset(pv)
	// Also when there was nothing to do after all: Provision may have been turned away meanwhile.
	return &was.Claim, nil
}

func (c *Controller) rollBackAndForget(ctx context.Context, res volume.Reservation, reason Reason) (done bool, err error) {
	create, onRecord := c.Operations.Get(task.Create, res.PV)
	if reason != NodeGone && (res.Phase != volume.Reserved || onRecord) {
		if done, err := c.stopCreateThenRemove(ctx, res, reason); !done {
			return false, err
		}
	}
	if onRecord {
		if err := c.forgetAndWait(ctx, create, reason); err != nil {
			return false, err
		}
	}
	c.Reservations.Forget(res.PV)
	return true, nil
}

func (c *Controller) forgetAndWait(ctx context.Context, op task.Operation, reason Reason) error {
	if err := c.Forget(ctx, op, reason); err != nil {
		return err
	}
	return task.AwaitForgotten(ctx, c.Operations, op)
}

// Forget takes an operation off the record, and counts that.
func (c *Controller) Forget(ctx context.Context, op task.Operation, reason Reason) error {
	if err := c.Operations.Forget(ctx, op); err != nil {
		return fmt.Errorf("%s helper: %w", reason, err)
	}
	c.Metrics.JanitorRemoved.WithLabelValues(string(reason)).Inc()
	level := logrus.InfoLevel
	if reason == Finished {
		level = logrus.DebugLevel
	}
	c.Log.WithFields(logrus.Fields{"pod": op.Name, "reason": reason}).Log(level, "Removed helper pod")
	return nil
}

// stopCreateThenRemove reports whether the reservation may now be dropped. If not, and with no error, a change to its helper brings it back.
func (c *Controller) stopCreateThenRemove(ctx context.Context, res volume.Reservation, reason Reason) (done bool, err error) {
	v := res.Volume
	overdue := c.tellIfSlow(v) >= patience && reason == Moved
	leave := c.progress.enter(v.Node.Name)
	if leave != nil {
		defer leave()
	} else if res.Phase == volume.RollingBack && !overdue {
		// Nothing is left to do but the rollback itself, so it waits for the node's other rollbacks without calling the API server.
		c.Queue.AddAfter(v.PV, time.Second)
		return false, nil
	}
	if err := c.confirm(ctx, res, reason); err != nil {
		return false, err
	}
	node, err := c.Cache.Nodes.Host(v)
	if reason == Moved && !v.Shared && !kube.Ready(node) && !c.awaitsSameNode(v) {
		c.report(v, "its node is not Ready, and the claim has moved on")
		return true, nil
	}
	if err != nil {
		return false, err
	}
	if overdue && (v.Shared || kube.Ready(node)) {
		c.report(v, fmt.Sprintf("its rollback has not ended after %s, so its disk may hang, and the claim goes on without it", patience))
		return true, nil
	}
	if create, ok := c.Operations.Get(task.Create, v.PV); ok {
		if create.State == task.Stopping {
			return false, nil
		}
		// Stopping a helper that succeeded too ends its sidecars, and keeps anyone from adopting its success.
		if create.State != task.Failed || create.Occupying {
			return false, c.Operations.Cancel(ctx, create)
		}
		// A finished volume may have had a PV, and a workload, since.
		finished := create.Completed && v.Making.Use != wire.NeverBound
		if v.Making.OwnCopy = v.Making.OwnCopy && !finished; finished && reason == Orphaned {
			v.Making.Use = wire.MaybeUsed
		}
	}
	c.Reservations.BeginRollback(res)
	if leave == nil {
		c.Queue.AddAfter(v.PV, time.Second)
		return false, nil
	}
	return c.removeAndReport(ctx, res, v.On(node), reason)
}

// tellIfSlow returns how long the rollback has taken.
func (c *Controller) tellIfSlow(v volume.Volume) time.Duration {
	age, news := c.progress.age(v.PV)
	if news {
		c.Events.Warn(v.Claim.Ref(), events.HelperSlow, fmt.Sprintf("the half-made volume at %s is still not rolled back after %s: "+
			"the node is busy or down, or its disk hangs", v.Where(), age.Round(time.Second)))
	}
	return age
}

// runHelper removes the directory or, if another volume has it, only this one's metadata file.
func (c *Controller) runHelper(ctx context.Context, res volume.Reservation, v volume.Volume, reason Reason) (task.Result, error) {
	wanted := func() error {
		c.tellIfSlow(v)
		return nil
	}
	var result task.Result
	err := c.mayDestroy(ctx, v, "")
	if err == nil {
		result, err = c.Runner.Run(ctx, task.On(task.Rollback, v, wire.Rollback).Within(patience), &task.Guard{
			Wanted: wanted,
			Confirm: func(ctx context.Context) error {
				if err := c.mayDestroy(ctx, v, ""); err != nil {
					return err
				}
				return c.confirm(ctx, res, reason)
			},
		})
	}
	if !ownership.IsHeld(err) {
		return result, err
	}
	c.Log.WithFields(logrus.Fields{"at": v.Where(), "cause": err}).Info("The directory stays with another volume")
	disown := task.On(task.Disown, v, wire.Disown).Within(patience)
	if _, err := c.Runner.Run(ctx, disown, &task.Guard{Wanted: wanted}); !errors.Is(err, task.ErrNoBinary) {
		return task.Result{}, err
	}
	return task.Result{}, nil
}

// mayDestroy does not count the create whose ID is stray as a holder of the directory.
func (c *Controller) mayDestroy(ctx context.Context, v volume.Volume, stray string) error {
	directory, err := c.Reservations.Directory(ctx, c.Runner, v)
	if err != nil {
		return err
	}
	directory.Stray = stray
	return c.Reservations.MayDestroy(directory)
}

// awaitsSameNode reports whether the claim only changes its directory, so that it cannot go on without the node either.
func (c *Controller) awaitsSameNode(v volume.Volume) bool {
	claim, ok := c.Cache.Claim(v.Claim)
	return ok && claim.Annotations[volume.AnnSelectedNode] == v.Node.Name
}

func (c *Controller) removeAndReport(ctx context.Context, res volume.Reservation, v volume.Volume, reason Reason) (done bool, err error) {
	start := time.Now()
	result, err := c.runHelper(ctx, res, v, reason)
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	c.Metrics.Observe(task.Rollback, v.Class, start, err)
	hopeless := errors.Is(err, task.ErrNoBinary) || errors.Is(err, task.ErrQuotasNotAllowed)
	_, blocked := errors.AsType[*task.BlockedError](err)
	switch {
	case blocked, err != nil && !hopeless && (reason == Orphaned || c.progress.fail(v.PV) < patientTries):
		return false, err
	case err != nil:
		// A claim that has moved is not kept waiting for long by the place that it left.
		c.report(v, err.Error())
	case result.Kept != "":
		c.report(v, "kept "+result.Kept)
	default:
		c.Log.WithFields(logrus.Fields{"pv": v.PV, "at": v.Where(), "reason": reason}).Info("Rolled back a half-made volume")
	}
	return true, nil
}

// confirm asks the API server, since a cache that lags could show a live volume as an orphan.
func (c *Controller) confirm(ctx context.Context, res volume.Reservation, reason Reason) error {
	var facts Facts
	// The claim comes first: a PV is stored before its claim can go on to be used and deleted.
	claim, err := c.Client.CoreV1().PersistentVolumeClaims(res.Claim.Namespace).Get(ctx, res.Claim.Name, metav1.GetOptions{})
	if err == nil && claim.UID == res.Claim.UID {
		facts.Claim = claim
	} else if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("reading claim %s: %w", res.Claim, err)
	}
	pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, res.PV, metav1.GetOptions{})
	if err == nil {
		facts.PV = pv
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("reading PV %s: %w", res.PV, err)
	}
	if ReasonToRollBack(res, facts) != reason {
		return fmt.Errorf("the cache is behind on claim %s", res.Claim)
	}
	return nil
}

func (c *Controller) report(v volume.Volume, why string) {
	c.Events.Warn(v.Claim.Ref(), events.NotRolledBack, fmt.Sprintf("the half-made volume at %s may remain: %s", v.Where(), why))
}
