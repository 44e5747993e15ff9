package ownership

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// holder is a volume whose directory equals, holds or lies in the one in question.
type holder struct {
	volume.Volume
	// making has no stored PV yet.
	making bool
	// retained keeps its data when its claim goes.
	retained bool
	// beingDeleted is reclaimable, or is being removed.
	beingDeleted bool
	// willNotWipe is being deleted, and can no longer be counted on to wipe the directory.
	willNotWipe bool
	// moving is the source or the target of a move, whose record is the PV.
	moving bool
	// standby is that of the volume with its PV's name.
	standby bool
	// operation is the helper pod that is at work there, if the volume has no PV.
	operation string
}

func (h holder) String() string {
	if h.operation != "" {
		return "helper pod " + h.operation
	}
	if h.standby {
		return "the standby of PV " + h.PV
	}
	return "PV " + h.PV
}

// holders returns the other volumes on the directory's disk whose directories overlap it, with their paths spelt as its own is.
func (s State) holders(d Directory) []holder {
	// Of what is known of one volume, the later here outranks the earlier.
	found := map[string]holder{}
	add := func(name string, other holder) {
		if other.Path = d.Aliases.respell(other.Path); volume.Overlap(other.Path, d.Path) && s.MayShareDisk(d, other.Volume) {
			found[name] = other
		}
	}
	var ops []task.Operation
	var pvs []*corev1.PersistentVolume
	for _, name := range d.names() {
		ops, pvs = append(ops, s.Operations.List(task.Filter{Overlaps: name})...), append(pvs, s.Cache.Volumes.Overlapping(name)...)
	}
	for _, op := range ops {
		if op.Action == task.Create && (d.Stray == "" || op.ID != d.Stray) {
			add(op.Subject, holder{Volume: op.Volume, making: true, operation: op.Name})
		}
	}
	for _, res := range s.Reserved {
		rollingBack := res.Phase == volume.RollingBack
		add(res.PV, holder{Volume: res.Volume, making: true, beingDeleted: rollingBack, willNotWipe: rollingBack})
	}
	for _, op := range ops {
		if op.Action != task.Create && !op.State.Ended() {
			add(op.Subject, holder{Volume: op.Volume, beingDeleted: true, willNotWipe: true, operation: op.Name})
		}
	}
	for _, pv := range pvs {
		for name, other := range s.holdersIn(pv, d) {
			add(name, other)
		}
	}
	if !d.Orphan {
		delete(found, d.PV)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b holder) int { return cmp.Or(cmp.Compare(a.PV, b.PV), cmp.Compare(a.operation, b.operation)) })
}

// holdersIn returns the directories that a PV holds against another, each by a name of its own.
func (s State) holdersIn(pv *corev1.PersistentVolume, d Directory) map[string]holder {
	held, other := map[string]holder{}, volume.FromPV(pv)
	// The PV that removes a standby is made before the volume's lets go of that.
	if standby, ok := volume.StandbyOf(pv); ok && d.PV != standby.RemovalPVName() {
		held[pv.Name+"/standby"] = holder{Volume: standby.Copy, standby: true}
	}
	source, moving := volume.MoveSource(pv)
	switch {
	case moving && other.Of == d.Of:
		// A move that is ending hands one of its directories to a PV that is to remove it.
	case moving:
		source.PV = pv.Name
		held[pv.Name], held[pv.Name+"/source"] = holder{Volume: other, moving: true}, holder{Volume: source, moving: true}
	case counts(d, other, pv):
		held[pv.Name] = holder{
			Volume: other, beingDeleted: volume.Reclaimable(pv), willNotWipe: volume.Reclaimable(pv) && s.WillNotWipe.Has(pv.UID),
			retained: pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain,
		}
	}
	return held
}

// counts says whether a PV that overlaps the directory holds it.
func counts(d Directory, other volume.Volume, pv *corev1.PersistentVolume) bool {
	if d.Orphan {
		// Whoever removes or restores an archive calls its purge off first.
		return !volume.TimesAnArchive(pv)
	}
	// A hand-made PV of the base, or of /, is a view of the disk and not a volume that ours would be part of.
	return other.Base != "" || volume.Below(d.Root(), d.Aliases.respell(other.Path))
}

// MayShareDisk reports whether another volume may be on the directory's disk.
// It errs towards yes, which only ever keeps data. It errs further for an orphan, since no PV says whose that is.
func (s State) MayShareDisk(d Directory, other volume.Volume) bool {
	a, b := d.Node, other.Node
	if d.Shared || other.Shared || a == (volume.Node{}) || b == (volume.Node{}) {
		return true
	}
	nodeA, errA := s.Cache.Nodes.Locate(a)
	nodeB, errB := s.Cache.Nodes.Locate(b)
	switch {
	case errA == nil && errB == nil && nodeA.Name == nodeB.Name:
		return true
	case d.Orphan:
		// A path with its PV's name is that PV's on every node: a base may be one network filesystem that the config takes for many disks.
		return !d.Separate && (errB != nil || other.PV != "" && strings.Contains(other.Path, other.PV)) ||
			errA == nil && b.LabelKey != "" && nodeA.Labels[b.LabelKey] == b.LabelValue
	}
	return a.Label() != "" && a.Label() == b.Label() || (errA != nil || errB != nil) && a.Name != "" && a.Name == b.Name
}
