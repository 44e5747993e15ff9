// Package sweep holds the janitor's decisions. It calls no API.
package sweep

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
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
}

// Pod says why a helper can be removed with nothing to undo, given how long it has been in its present state.
func Pod(helper cluster.Helper, facts Facts, unchanged time.Duration) Reason {
	state := helper.Verdict().State
	switch {
	case facts.NodeGone:
		return NodeGone
	case helper.Action == task.Create:
		return createPod(helper, state, facts)
	case helper.Action.Durable():
		return deletePod(helper, state, facts)
	case helper.Action == task.Rollback && facts.PV != nil:
		return Cancelled
	case state.Ended() && unchanged >= collectWithin, state != podspec.Running && unchanged >= startWithin:
		return Expired
	case helper.Volume.Path == "" && unchanged >= cmp.Or(helper.Limit, readWithin)+collectWithin:
		return Expired
	}
	return Keep
}

func createPod(helper cluster.Helper, state podspec.State, facts Facts) Reason {
	// A claim that names the PV shows that it was stored, even if someone has removed it since.
	stored := facts.PV != nil || facts.Claim != nil && facts.Claim.Spec.VolumeName == helper.Subject
	switch {
	case !stored:
		return Keep
	case state.Ended():
		return Finished
	}
	// Another controller finished the volume, and a workload may be using it by now.
	return Cancelled
}

func deletePod(helper cluster.Helper, state podspec.State, facts Facts) Reason {
	switch pv := facts.PV; {
	case pv == nil && state.Ended():
		return Finished
	case pv == nil && (state == podspec.Running || state == podspec.Stopping):
		// Half a volume is of use to nobody, and the pod keeps others out of the directory until it ends.
		return Keep
	case pv == nil || pv.UID != helper.Volume.UID || !record.Doomed(pv) || record.FromPV(pv).Claim != helper.Volume.Claim,
		facts.Held && !helper.Verdict().Result.Started:
		return Cancelled
	}
	return Keep
}

// Draft says why a half-made volume is to be wound up.
func Draft(draft ledger.Draft, facts Facts) Reason {
	switch {
	case draft.Saving || facts.PV != nil || facts.Claim != nil && facts.Claim.Spec.VolumeName == draft.PV:
		return Keep
	case facts.NodeGone && !draft.Shared:
		return NodeGone
	case facts.Claim == nil || facts.Claim.Spec.VolumeName != "":
		return Orphaned
	case draft.Abandoned || draft.Withdrawn || draft.MovedBy(facts.Claim):
		return Moved
	}
	return Keep
}

// Overtaken reports whether a teardown must stop since someone now holds its directory. Its pod stays, as the record that it had begun.
func Overtaken(helper cluster.Helper, facts Facts) bool {
	state := helper.Verdict().State
	return facts.Held && facts.PV != nil && !state.Ended() && state != podspec.Stopping
}

// Lingers reports whether a failed helper still takes a slot on its node, as it does while a sidecar runs.
func Lingers(helper cluster.Helper, unchanged time.Duration) bool {
	return helper.Verdict().State == podspec.Failed && !podspec.Terminal(helper.Pod) && unchanged >= 5*time.Second
}

// FactsOf reads the cache for a volume whose work was sent to a node, or to none for "".
func FactsOf(cache *cluster.Cache, v record.Volume, node string) Facts {
	pv, _ := cache.Volumes.Get(v.PV)
	claim, _ := cache.Claim(v.Claim)
	_, exists := cache.Nodes.Get(node)
	return Facts{PV: pv, Claim: claim, NodeGone: node != "" && !exists}
}
