package ledger

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// Reserve gives a draft its directory, unless another volume stands in the way or its source is going.
func (l *Ledger) Reserve(draft Draft) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := mayTake(draft.Volume, l.holders(draft.Volume)); err != nil {
		return err
	}
	// From here on, a clone holds its source's teardown back.
	if source := draft.Making.Source.PV; source != "" {
		if pv, ok := l.cache.Volumes.Get(source); !ok || record.Doomed(pv) {
			return task.BlockedOn(source, "the source volume %s is being deleted", source)
		}
	}
	l.drafts[draft.PV] = draft
	return nil
}

// Release decides the fate of a doomed PV's directory. It returns the PV that keeps it, or "" if it is to be wiped.
func (l *Ledger) Release(v record.Volume) (keeper string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if reader := l.reader(v.PV); reader != "" {
		return "", task.BlockedOn(reader, "%s is being copied to %s, and is deleted once that ends", v.Where(), reader)
	}
	keeper, err = mayWipe(v, l.holders(v))
	if keeper != "" {
		l.leaving.Insert(v.UID)
	}
	return keeper, err
}

// Withdraw begins a draft's rollback. It returns another volume that has the directory, and so must keep it, or "".
func (l *Ledger) Withdraw(draft Draft) (sharer string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	draft.Withdrawn = true
	l.drafts[draft.PV] = draft
	for _, other := range l.holders(draft.Volume) {
		if !other.leaving {
			return other.PV
		}
	}
	return ""
}

// reader returns a clone of the PV that is not finished, or "".
func (l *Ledger) reader(pv string) string {
	for _, draft := range l.drafts {
		if draft.Making.Source.PV == pv && !draft.Saving {
			return draft.PV
		}
	}
	for _, helper := range l.cache.Helpers.Copying(pv) {
		if helper.Action == task.Create {
			return helper.Subject
		}
	}
	return ""
}

// holders returns the other volumes on v's disk whose directories overlap its own.
func (l *Ledger) holders(v record.Volume) []holder {
	found := map[string]holder{}
	helpers := l.cache.Helpers.Overlapping(v)
	for _, helper := range helpers {
		if helper.Action == task.Create {
			found[helper.Subject] = holder{Volume: helper.Volume, making: true}
		}
	}
	for _, draft := range l.drafts {
		if layout.Overlap(draft.Path, v.Path) {
			found[draft.PV] = holder{Volume: draft.Volume, making: true, going: draft.Withdrawn, leaving: draft.Withdrawn}
		}
	}
	for _, pv := range l.cache.Volumes.Overlapping(v.Path) {
		other := record.FromPV(pv)
		// A hand-made PV of the base, or of /, is a view of the disk and not a volume that ours would be part of.
		if other.Base != "" || layout.Below(v.Root(), other.Path) {
			found[pv.Name] = holder{
				Volume: other, going: record.Doomed(pv), leaving: record.Doomed(pv) && l.leaving.Has(pv.UID),
				retained: pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain,
			}
		}
	}
	for _, helper := range helpers {
		other, held := found[helper.Subject]
		if (!held || other.making) && helper.Action != task.Create && !helper.Verdict().State.Ended() {
			found[helper.Subject] = holder{Volume: helper.Volume, going: true, leaving: true}
		}
	}
	delete(found, v.PV)

	all := slices.DeleteFunc(slices.Collect(maps.Values(found)), func(other holder) bool { return !l.sameDisk(v, other.Volume) })
	slices.SortFunc(all, func(a, b holder) int { return strings.Compare(a.PV, b.PV) })
	return all
}

// sameDisk errs towards yes, which only ever keeps data.
func (l *Ledger) sameDisk(a, b record.Volume) bool {
	if a.Shared || b.Shared || a.Node == (record.Node{}) || b.Node == (record.Node{}) {
		return true
	}
	nodeA, errA := l.cache.Nodes.Locate(a.Node)
	nodeB, errB := l.cache.Nodes.Locate(b.Node)
	if errA == nil && errB == nil && nodeA.Name == nodeB.Name {
		return true
	}
	return a.Node.Label() != "" && a.Node.Label() == b.Node.Label() ||
		(errA != nil || errB != nil) && a.Node.Name != "" && a.Node.Name == b.Node.Name
}
