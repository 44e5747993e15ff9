package ledger

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// holder is a volume whose directory equals, holds or lies in the one in question.
type holder struct {
	record.Volume
	// making has no stored PV yet.
	making bool
	// retained keeps its data when its claim goes.
	retained bool
	// going is due to be deleted.
	going bool
	// leaving is going, and can no longer be counted on to wipe the directory.
	leaving bool
	// pod is the helper pod that is at work there, if the volume has no PV.
	pod string
}

func (h holder) String() string {
	if h.pod != "" {
		return "helper pod " + h.pod
	}
	return "PV " + h.PV
}

// holders returns the other volumes on the directory's disk whose directories overlap it, with their paths spelt as its own is.
func (l *Ledger) holders(d Directory) []holder {
	// Of what is known of one volume, the later here outranks the earlier.
	found := map[string]holder{}
	note := func(name string, other holder) {
		if other.Path = d.Aliases.respell(other.Path); layout.Overlap(other.Path, d.Path) && l.MayShareDisk(d, other.Volume) {
			found[name] = other
		}
	}
	var helpers []cluster.Helper
	var pvs []*corev1.PersistentVolume
	for _, name := range d.names() {
		helpers, pvs = append(helpers, l.cache.Helpers.Overlapping(name)...), append(pvs, l.cache.Volumes.Overlapping(name)...)
	}
	for _, helper := range helpers {
		if helper.Action == task.Create {
			note(helper.Subject, holder{Volume: helper.Volume, making: true, pod: helper.Pod.Name})
		}
	}
	for _, draft := range l.drafts {
		note(draft.PV, holder{Volume: draft.Volume, making: true, going: draft.Withdrawn, leaving: draft.Withdrawn})
	}
	for _, helper := range helpers {
		if helper.Action != task.Create && !helper.Verdict().State.Ended() {
			note(helper.Subject, holder{Volume: helper.Volume, going: true, leaving: true, pod: helper.Pod.Name})
		}
	}
	for _, pv := range pvs {
		if other := record.FromPV(pv); counts(d, other, pv) {
			note(pv.Name, holder{
				Volume: other, going: record.Doomed(pv), leaving: record.Doomed(pv) && l.leaving.Has(pv.UID),
				retained: pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain,
			})
		}
	}
	if !d.Orphan {
		delete(found, d.PV)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b holder) int { return cmp.Or(cmp.Compare(a.PV, b.PV), cmp.Compare(a.pod, b.pod)) })
}

// counts says whether a PV that overlaps the directory holds it.
func counts(d Directory, other record.Volume, pv *corev1.PersistentVolume) bool {
	if d.Orphan {
		// Whoever removes or restores an archive calls its purge off first.
		return !record.TimesAnArchive(pv)
	}
	// A hand-made PV of the base, or of /, is a view of the disk and not a volume that ours would be part of.
	return other.Base != "" || layout.Below(d.Root(), d.Aliases.respell(other.Path))
}

// MayShareDisk reports whether another volume may be on the directory's disk.
// It errs towards yes, which only ever keeps data. It errs further for an orphan, since no PV says whose that is.
func (l *Ledger) MayShareDisk(d Directory, other record.Volume) bool {
	a, b := d.Node, other.Node
	if d.Shared || other.Shared || a == (record.Node{}) || b == (record.Node{}) {
		return true
	}
	nodeA, errA := l.cache.Nodes.Locate(a)
	nodeB, errB := l.cache.Nodes.Locate(b)
	switch {
	case errA == nil && errB == nil && nodeA.Name == nodeB.Name:
		return true
	case d.Orphan:
		// A path with its PV's name is that PV's on every node: a base may be one network filesystem that the config takes for many disks.
		return errB != nil || other.PV != "" && strings.Contains(other.Path, other.PV) || errA == nil && b.LabelKey != "" && nodeA.Labels[b.LabelKey] == b.LabelValue
	}
	return a.Label() != "" && a.Label() == b.Label() || (errA != nil || errB != nil) && a.Name != "" && a.Name == b.Name
}
