package ledger

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// Directory is one that someone wants to destroy: a Released PV's, a half-made volume's, or an orphan.
type Directory struct {
	record.Volume
	// Orphan says that it has no volume. PV and Claim are then whose it was, as far as that is known.
	Orphan bool
	// Aliases come from FindAliases. Without them, paths are compared only as text.
	Aliases Aliases
}

// HeldError says who still needs a directory.
type HeldError struct {
	task.BlockedError
	// Keeper is the volume that has the directory too and will outlast this one, if that is the cause.
	Keeper string
	// Claim is the claim that names the PV, if that is the cause.
	Claim *corev1.PersistentVolumeClaim
}

func (h *HeldError) Unwrap() error { return &h.BlockedError }

func heldBy(cause, format string, args ...any) *HeldError {
	return &HeldError{BlockedError: task.BlockedError{On: cause, Message: fmt.Sprintf(format, args...)}}
}

// IsHeld reports whether an error is, or wraps, a refusal of MayDestroy.
func IsHeld(err error) bool {
	_, held := errors.AsType[*HeldError](err)
	return held
}

// MayDestroy is the one place that decides whether a directory may be wiped, archived, purged or rolled back, for
// the controller and for the admin's commands. It returns nil or a *HeldError. Ask it again after any wait.
func (l *Ledger) MayDestroy(d Directory) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.held(d); held != nil {
		return held
	}
	return nil
}

// Release is MayDestroy for a Released PV whose deletion will act on the answer. After a yes, no clone may start
// from the directory. If a keeper has it, that one will find that wiping falls to it.
func (l *Ledger) Release(d Directory) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.held(d)
	if held == nil {
		l.wiping.Insert(d.UID)
		return nil
	}
	if held.Keeper != "" {
		l.leaving.Insert(d.UID)
	}
	return held
}

func (l *Ledger) held(d Directory) *HeldError {
	if claim, ok := l.cache.Claims.Naming(d.Volume); ok {
		held := heldBy(d.PV, "claim %s/%s names PV %s as its volume", claim.Namespace, claim.Name, d.PV)
		held.Claim = claim
		return held
	}
	if reader := l.reader(d); reader != "" {
		return heldBy(reader, "%s is being copied to %s, and stays until that ends", d.Where(), reader)
	}
	if clones := l.waitingClones(d); len(clones) > 0 {
		return heldBy(record.PVName(clones[0]), "claim %s/%s waits to become a copy of %s, which stays until that claim is bound or deleted",
			clones[0].Namespace, clones[0].Name, d.Where())
	}
	return heldByAnother(d, l.holders(d))
}

// heldByAnother prefers a keeper, whose answer is final, to a volume that is only to be waited for.
func heldByAnother(d Directory, holders []holder) (held *HeldError) {
	halfMade := d.UID == "" && !d.Orphan
	for _, other := range holders {
		switch {
		case d.Orphan:
			return heldBy(other.PV, "%s has %s", other, other.Path)
		case other.leaving && halfMade:
			// Two rollbacks would wait for each other, and neither removes data.
		case other.leaving:
			held = heldBy(other.PV, "%s is also the directory of %s, and is wiped once that is gone", d.Where(), other)
		case layout.Below(d.Path, other.Path):
			held = heldBy(other.PV, "%s holds the directory of volume %s, and is wiped once that is gone", d.Where(), other.PV)
		case other.making:
			// If that volume never gets its PV, wiping falls to this one after all.
			held = heldBy(other.PV, "%s is also the directory of volume %s, which is being made", d.Where(), other.PV)
		default:
			held = heldBy(other.PV, "volume %s has that directory too", other.PV)
			held.Keeper = other.PV
			return held
		}
	}
	return held
}

// reader returns an unfinished clone that has begun to copy from the directory, or "".
func (l *Ledger) reader(d Directory) string {
	reads := func(clone record.Volume) bool {
		from := clone.Making.Source
		source := record.Volume{PV: from.PV, Path: d.Aliases.respell(from.Path), Shared: from.Shared, Node: clone.Node}
		return clone.IsClone() && clone.PV != d.PV && (from.PV == d.PV || layout.Overlap(source.Path, d.Path) && l.MayShareDisk(d, source))
	}
	for _, draft := range l.drafts {
		if !draft.Saving && reads(draft.Volume) {
			return draft.PV
		}
	}
	for _, name := range d.names() {
		for _, helper := range l.cache.Helpers.Overlapping(name) {
			if helper.Action == task.Create && reads(helper.Volume) {
				return helper.Subject
			}
		}
	}
	return ""
}

// waitingClones returns the claims that are to be copies of the directory, and have not begun.
func (l *Ledger) waitingClones(d Directory) (clones []*corev1.PersistentVolumeClaim) {
	pv, stored := l.cache.Volumes.Get(d.PV)
	_, replaced := l.cache.Claims.Get(d.Claim.String())
	for _, clone := range l.cache.Claims.ClonesOf(d.Claim) {
		class, ok := l.cache.Classes.Get(util.GetPersistentVolumeClaimClass(clone))
		switch {
		case !ok || class.Provisioner != l.cache.Provisioner:
		case d.Orphan && !replaced,
			!d.Orphan && stored && record.AskedInTime(clone, pv) && !l.wipeBegun(pv) &&
				clone.Spec.Resources.Requests.Storage().Cmp(*pv.Spec.Capacity.Storage()) >= 0:
			clones = append(clones, clone)
		}
	}
	return clones
}

// wipeBegun reports whether the PV's directory may no longer be whole.
func (l *Ledger) wipeBegun(pv *corev1.PersistentVolume) bool {
	_, deleting := l.cache.Helpers.Find(task.Delete, pv.Name)
	_, archiving := l.cache.Helpers.Find(task.Archive, pv.Name)
	return deleting || archiving || l.wiping.Has(pv.UID)
}
