package ownership

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// MayTake says whether a new volume may have its directory, and whether another PV has that too.
func (s State) MayTake(d Directory) (inUse bool, err error) {
	holders := s.holders(d)
	if err := mayTake(d.Volume, holders); err != nil {
		return false, err
	}
	// A snapshot is kept by the finalizer of its VolumeSnapshot.
	if source := d.Making.Source.Volume(d.Node); d.IsClone() && !source.IsSnapshot() && !s.mayCopy(d.Claim, source.PV) {
		return false, task.BlockedOn(source.PV, "the source volume %s is being deleted", source.PV)
	}
	return slices.ContainsFunc(holders, func(other holder) bool { return !other.making }), nil
}

// Alone names another volume whose directory equals, holds or lies in this one. A helper that only reads it is none.
func (s State) Alone(d Directory) error {
	for _, other := range s.holders(d) {
		if other.operation == "" || other.PV != d.PV {
			return fmt.Errorf("%s is shared with %s, which has %s", d.Where(), other, other.Path)
		}
	}
	return nil
}

// AloneButForItself is Alone for a copy that is to be promoted. Its own volume's PVs may have it, as long as none has begun to remove it.
func (s State) AloneButForItself(d Directory) error {
	for _, other := range s.holders(d) {
		if other.Owner() != d.PV || other.Path != d.Path || other.moving {
			return fmt.Errorf("%s is shared with %s, which has %s", d.Where(), other, other.Path)
		}
		for _, op := range s.Operations.List(task.Filter{Subject: other.PV}) {
			if op.Action == task.Delete || op.Action == task.Archive {
				return fmt.Errorf("%s is being archived or removed, by helper pod %s", d.Where(), op.Name)
			}
		}
	}
	return nil
}

// mayCopy reports whether the source is whole, and either stays or has been kept for this clone.
func (s State) mayCopy(clone volume.Claim, source string) bool {
	pv, ok := s.Cache.Volumes.Get(source)
	return ok && (!volume.Reclaimable(pv) || slices.ContainsFunc(s.waitingClones(Directory{Volume: volume.FromPV(pv)}),
		func(waiting *corev1.PersistentVolumeClaim) bool { return waiting.UID == clone.UID }))
}

func mayTake(v volume.Volume, holders []holder) error {
	for _, other := range holders {
		same := other.Path == v.Path
		predecessor := other.Claim.Namespace == v.Claim.Namespace && other.Claim.Name == v.Claim.Name
		// A PV with no record has only its class to vouch that it is meant to be shared.
		shareable := v.Shareable && (other.Shareable || other.Base == "" && other.Class == v.Class)
		switch {
		case other.moving:
			return task.BlockedOn(other.PV, "%s is held by %s until that move ends", other.Where(), other)
		case other.standby:
			return task.BlockedOn(other.PV, "%s would overlap %s; change the class's pathPattern or what it reads from the claim", v.Where(), other)
		case other.beingDeleted || other.Of != "" || predecessor && !other.retained:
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
