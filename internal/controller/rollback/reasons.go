package rollback

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// Reason is why a helper pod is removed. It is a metric's label.
type Reason string

// The reasons. Keep is none.
const (
	Keep      Reason = ""
	Finished  Reason = "finished"
	Cancelled Reason = "cancelled"
	NodeGone  Reason = "node_gone"
	Orphaned  Reason = "orphaned"
	Moved     Reason = "moved"
	Expired   Reason = "expired"
)

const (
	// collectWithin is the time that whoever started a task without a record has to read its result.
	collectWithin = 30 * time.Second
	startWithin   = 10 * time.Minute
	// readWithin bounds a helper that only reads, where its task had no limit of its own.
	readWithin = 2 * time.Hour
)

// Facts are what the cluster says about a volume.
type Facts struct {
	// PV is the one with the volume's name, or nil.
	PV *corev1.PersistentVolume
	// Claim is the volume's very claim, or nil.
	Claim *corev1.PersistentVolumeClaim
	// NodeGone says that the helper was sent to a node that no longer exists.
	NodeGone bool
	// Held says that the directory of a Released PV may not be destroyed.
	Held bool
	// Unpaired says that a helper of a transfer has no move, or no receiver, to work for.
	Unpaired bool
}

// ReasonToForget says why an operation can be forgotten with nothing to undo on its node, given how long it has been in its present state.
func ReasonToForget(op task.Operation, facts Facts, unchanged time.Duration) Reason {
	switch {
	case facts.NodeGone:
		return NodeGone
	case op.Action == task.Create:
		return ofCreate(op, facts)
	case op.Action.Durable():
		return ofDelete(op, facts)
	case op.Action == task.Rollback && facts.PV != nil, facts.Unpaired && op.State == task.Running && unchanged >= collectWithin:
		return Cancelled
	case op.State.Ended() && unchanged >= collectWithin, op.State != task.Running && unchanged >= startWithin:
		return Expired
	case op.Volume.Path == "" && unchanged >= cmp.Or(op.Limit, readWithin)+collectWithin:
		return Expired
	}
	return Keep
}

// AwaitsPV reports whether the operation is a create whose PV has not been stored.
// A claim that names the PV shows that it was, even if someone has removed it since.
func AwaitsPV(op task.Operation, facts Facts) bool {
	return op.Action == task.Create && facts.PV == nil && (facts.Claim == nil || facts.Claim.Spec.VolumeName != op.Subject)
}

func ofCreate(op task.Operation, facts Facts) Reason {
	switch {
	case AwaitsPV(op, facts) || isStray(op, facts):
		return Keep
	case op.State.Ended():
		return Finished
	}
	// Another controller finished the volume, and a workload may be using it by now.
	return Cancelled
}

func ofDelete(op task.Operation, facts Facts) Reason {
	switch pv := facts.PV; {
	case pv == nil && op.State.Ended():
		return Finished
	case pv == nil && (op.State == task.Running || op.State == task.Stopping):
		// Half a volume is of use to nobody, and the pod keeps others out of the directory until it ends.
		return Keep
	case pv == nil || pv.UID != op.Volume.UID || !volume.Reclaimable(pv) || volume.FromPV(pv).Claim != op.Volume.Claim,
		facts.Held && !op.Result.Started:
		return Cancelled
	}
	return Keep
}

// ReasonToRollBack says why a half-made volume is to be rolled back.
func ReasonToRollBack(res volume.Reservation, facts Facts) Reason {
	switch {
	case res.Phase == volume.Saving || facts.PV != nil || facts.Claim != nil && facts.Claim.Spec.VolumeName == res.PV:
		return Keep
	case facts.NodeGone && !res.Shared:
		return NodeGone
	case facts.Claim == nil || facts.Claim.Spec.VolumeName != "":
		return Orphaned
	case res.Phase.Unwanted() || res.MovedBy(facts.Claim):
		return Moved
	}
	return Keep
}

// MustStopDelete reports whether a teardown must stop since someone now holds its directory. Its pod stays, as the record that it had begun.
func MustStopDelete(op task.Operation, facts Facts) bool {
	return facts.Held && facts.PV != nil && !op.State.Ended() && op.State != task.Stopping
}

// FailedButStillRunning reports whether a failed helper still counts against its node's limit, as it does while a sidecar runs.
func FailedButStillRunning(op task.Operation, unchanged time.Duration) bool {
	return op.State == task.Failed && op.Occupying && unchanged >= 5*time.Second
}

// FactsOf reads the cache for a volume whose work was sent to a node, or to none for "".
func FactsOf(cache *kube.Cache, v volume.Volume, node string) Facts {
	pv, _ := cache.Volumes.Get(v.PV)
	claim, _ := cache.Claim(v.Claim)
	_, exists := cache.Nodes.Get(node)
	return Facts{PV: pv, Claim: claim, NodeGone: node != "" && !exists}
}
