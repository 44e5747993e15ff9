// Package ownership decides who has a directory, and so whether it may be taken or destroyed.
// The controller and the admin's commands both ask it.
package ownership

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// State is all that can hold a directory. An admin's command knows only the first two fields.
type State struct {
	Cache      *kube.Cache
	Operations task.Store

	// Reserved holds, by PV name, the volumes that have a directory but no stored PV.
	Reserved map[string]volume.Reservation
	// WillNotWipe are the PVs that go without wiping, since another has their directory. Wiping are those whose teardown has been allowed.
	WillNotWipe, Wiping sets.Set[types.UID]
}

// Directory is one that a new volume wants to take, or that someone wants to destroy: a Released PV's, a half-made volume's, or an orphan.
type Directory struct {
	volume.Volume
	// Orphan says that it has no volume. PV and Claim are then whose it was, as far as that is known.
	Orphan bool
	// Separate says that the disks have shown an orphan to be another directory than the one that a PV has at its path on another node.
	Separate bool
	// Stray is the ID of a create that has left it behind, and so does not hold it.
	Stray string
	// Aliases come from FindAliases. Without them, paths are compared only as text.
	Aliases Aliases
}

// HeldError says who still needs a directory.
type HeldError struct {
	task.BlockedError
	// Keeper is the volume that has the directory too and will outlast this one, if that is the cause.
	Keeper string
	// Holder is the volume that has an orphan's path, if that is the cause.
	Holder volume.Volume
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
func (s State) MayDestroy(d Directory) error {
	if held := s.held(d); held != nil {
		return held
	}
	return nil
}

func (s State) held(d Directory) *HeldError {
	if claim, ok := s.Cache.Claims.Naming(d.Volume); ok {
		held := heldBy(d.PV, "claim %s/%s names PV %s as its volume", claim.Namespace, claim.Name, d.PV)
		held.Claim = claim
		return held
	}
	if reader := s.reader(d); reader != "" {
		return heldBy(reader, "%s is being copied to %s, and stays until that ends", d.Where(), reader)
	}
	if clones := s.waitingClones(d); len(clones) > 0 {
		return heldBy(volume.PVName(clones[0]), "claim %s/%s waits to become a copy of %s, which stays until that claim is bound or deleted",
			clones[0].Namespace, clones[0].Name, d.Where())
	}
	if key := s.waitingSnapshot(d); key != "" {
		return heldBy(snapshot.Cause(key), "VolumeSnapshot %s is still to be taken of %s, which stays until that is ready or deleted", key, d.Where())
	}
	if key := s.snapshotUnderWay(d); key != "" {
		return heldBy(snapshot.Cause(key), "VolumeSnapshot %s is being taken of %s, which stays until that ends", key, d.Where())
	}
	return heldByAnother(d, s.holders(d))
}

// heldByAnother prefers a keeper, whose answer is final, to a volume that is only to be waited for.
func heldByAnother(d Directory, holders []holder) (held *HeldError) {
	halfMade := d.UID == "" && !d.Orphan
	for _, other := range holders {
		switch {
		case d.Orphan:
			held = heldBy(other.PV, "%s has %s", other, other.Path)
			held.Holder = other.Volume
			return held
		case other.moving:
			return heldBy(other.PV, "%s is held by %s until that move ends", d.Where(), other)
		case other.willNotWipe && halfMade:
			// Two rollbacks would wait for each other, and neither removes data.
		case other.willNotWipe:
			held = heldBy(other.PV, "%s is also the directory of %s, and is wiped once that is gone", d.Where(), other)
		case volume.Below(d.Path, other.Path):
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
func (s State) reader(d Directory) string {
	reads := func(clone volume.Volume) bool {
		from := clone.Making.Source
		source := from.Volume(clone.Node)
		source.Path = d.Aliases.respell(from.Path)
		return clone.IsClone() && clone.PV != d.PV && (from.PV == d.PV || volume.Overlap(source.Path, d.Path) && s.MayShareDisk(d, source))
	}
	for _, res := range s.Reserved {
		if res.Phase != volume.Saving && reads(res.Volume) {
			return res.PV
		}
	}
	for _, name := range d.names() {
		for _, op := range s.Operations.List(task.Filter{Overlaps: name}) {
			if op.Action == task.Create && reads(op.Volume) {
				return op.Subject
			}
		}
	}
	return ""
}

// waitingClones returns the claims that are to be copies of the directory, and have not begun.
func (s State) waitingClones(d Directory) (clones []*corev1.PersistentVolumeClaim) {
	pv, stored := s.Cache.Volumes.Get(d.PV)
	_, replaced := s.Cache.Claims.Get(d.Claim.String())
	for _, clone := range s.Cache.Claims.ClonesOf(d.Claim) {
		switch _, ours := s.Cache.ClassOf(clone); {
		case !ours:
		case d.Orphan && !replaced,
			!d.Orphan && stored && volume.AskedInTime(clone, pv) && !s.WipeBegun(pv) &&
				clone.Spec.Resources.Requests.Storage().Cmp(*pv.Spec.Capacity.Storage()) >= 0:
			clones = append(clones, clone)
		}
	}
	return clones
}

// waitingSnapshot returns the namespace/name of a VolumeSnapshot that was asked for before the directory's claim was deleted, or "".
func (s State) waitingSnapshot(d Directory) string {
	pv, stored := s.Cache.Volumes.Get(d.PV)
	if d.Orphan || !stored || s.Cache.Snapshots.Unavailable() != nil || s.WipeBegun(pv) {
		return ""
	}
	for _, object := range s.Cache.Snapshots.Of(d.Claim.String()) {
		if s.Cache.WaitsFor(object, pv) {
			return snapshot.Key(object)
		}
	}
	return ""
}

// snapshotUnderWay returns the namespace/name of a VolumeSnapshot whose helper may be reading the directory, or "".
// The helper of a group has only the first of its volumes as its own.
func (s State) snapshotUnderWay(d Directory) string {
	if s.Cache.Snapshots.Unavailable() != nil {
		return ""
	}
	for _, content := range s.Cache.Snapshots.OfVolume(d.Owner()) {
		at, _ := snapshot.StoredOf(content) // The index has no other.
		if op, ok := s.Operations.Get(task.Snapshot, at.TakenBy); ok && !op.State.Ended() && s.MayShareDisk(d, at.Tree()) {
			return snapshot.SnapshotKey(content)
		}
	}
	return ""
}

// WipeBegun reports whether the PV's directory may no longer be whole.
func (s State) WipeBegun(pv *corev1.PersistentVolume) bool {
	_, deleting := s.Operations.Get(task.Delete, pv.Name)
	_, archiving := s.Operations.Get(task.Archive, pv.Name)
	return deleting || archiving || s.Wiping.Has(pv.UID)
}
