package ledger

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// Reserve gives a draft its directory, unless another volume stands in the way or its source is going.
func (l *Ledger) Reserve(draft Draft) error {
	_, err := l.ReserveUnder(draft, nil)
	return err
}

// ReserveUnder is Reserve that also counts the volumes under other names of the base path. It notes in the draft
// whether another PV has the directory.
func (l *Ledger) ReserveUnder(draft Draft, aliases Aliases) (Draft, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	holders := l.holders(Directory{Volume: draft.Volume, Aliases: aliases})
	if err := mayTake(draft.Volume, holders); err != nil {
		return draft, err
	}
	// From here on, the draft holds its source's teardown back.
	if source := draft.Making.Source.PV; source != "" && !l.mayCopy(draft.Claim, source) {
		return draft, task.BlockedOn(source, "the source volume %s is being deleted", source)
	}
	draft.Making.InUse = slices.ContainsFunc(holders, func(other holder) bool { return !other.making })
	l.drafts[draft.PV] = draft
	return draft, nil
}

// mayCopy reports whether the source is whole, and either stays or has been kept for this clone.
func (l *Ledger) mayCopy(clone record.Claim, source string) bool {
	pv, ok := l.cache.Volumes.Get(source)
	return ok && (!record.Doomed(pv) || slices.ContainsFunc(l.waitingClones(Directory{Volume: record.FromPV(pv)}),
		func(waiting *corev1.PersistentVolumeClaim) bool { return waiting.UID == clone.UID }))
}

// mayTake says whether a new volume may have its directory.
func mayTake(v record.Volume, holders []holder) error {
	for _, other := range holders {
		same := other.Path == v.Path
		predecessor := other.Claim.Namespace == v.Claim.Namespace && other.Claim.Name == v.Claim.Name
		// A PV with no record has only its class to vouch that it is meant to be shared.
		shareable := v.Shareable && (other.Shareable || other.Base == "" && other.Class == v.Class)
		switch {
		case other.going || predecessor && !other.retained:
			return task.BlockedOn(other.PV, "waiting for volume %s to be removed from %s", other.PV, other.Where())
		case same && (v.IsClone() || other.IsClone()):
			return task.BlockedOn(other.PV, "%s is the directory of volume %s, and a copy that is being made needs one of its own", v.Where(), other.PV)
		case same && (predecessor || shareable):
		default:
			return task.BlockedOn(other.PV, "%s would overlap the directory of volume %s; change the class's pathPattern or what it reads from the claim",
				v.Where(), other.PV)
		}
	}
	return nil
}
