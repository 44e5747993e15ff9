//go:build linux

package simulation

import (
	"maps"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
)

// This file holds what tenants and admins do with snapshots.

// maxSnapshots bounds the VolumeSnapshots of a history.
const maxSnapshots = 6

// takeSnapshot takes all claims of a workload. It runs the command, or makes the objects without waiting, so that faults can come meanwhile.
func (w *world) takeSnapshot() bool {
	claim := w.boundClaim()
	if claim == nil || len(w.snapshots.entries) >= maxSnapshots {
		return false
	}
	name := w.newName("s")
	claims := slices.DeleteFunc(slices.Clone(w.workloadOf(claim.Name).claims), func(other string) bool { return w.api.claim(other) == nil })
	if w.chance(6) {
		w.command(append([]string{"snapshot", "-n", tenant, "--name", name}, claims...)...)
		return true
	}
	retained := w.chance(8)
	w.step("take the snapshot %s of %v; it is retained: %t", name, claims, retained)
	for _, object := range snapshot.NewGroup(tenant, name, retainedClass, claims) {
		if !retained {
			object.Spec.VolumeSnapshotClassName = nil
		}
		w.api.add(byAdmin, object)
	}
	return true
}

func (w *world) liveSnapshots() []*snapshotv1.VolumeSnapshot {
	return slices.DeleteFunc(all[*snapshotv1.VolumeSnapshot](w.api), func(s *snapshotv1.VolumeSnapshot) bool { return s.DeletionTimestamp != nil })
}

func (w *world) readySnapshots() []*snapshotv1.VolumeSnapshot {
	return slices.DeleteFunc(w.liveSnapshots(), func(s *snapshotv1.VolumeSnapshot) bool { return !valueOf(valueOf(s.Status).ReadyToUse) })
}

func (w *world) restoreSnapshot() bool {
	source := pick(w, w.liveSnapshots())
	if source == nil || len(w.ledger.volumes) >= maxClaims {
		return false
	}
	claim := w.newClaim()
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(volume.SnapshotGroup), Kind: "VolumeSnapshot", Name: source.Name}
	claim.Spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: new(volume.SnapshotGroup), Kind: "VolumeSnapshot", Name: source.Name}
	w.ledger.entry(claim.Name).restores = w.snapshots.entries[source.Name]
	w.addWorkload("restore "+source.Name+" as", claim)
	return true
}

// deleteSnapshot now and then deletes only the content, which must not cost the snapshot its data.
func (w *world) deleteSnapshot() bool {
	object := pick(w, w.liveSnapshots())
	if object == nil {
		return false
	}
	if content := named[*snapshotv1.VolumeSnapshotContent](w.api, "", snapshot.ContentName(object)); content != nil && w.chance(5) {
		w.step("delete the content of %s", object.Name)
		w.api.remove(byAdmin, content)
		return true
	}
	w.step("delete %s", object.Name)
	w.api.remove(byAdmin, object)
	return true
}

// findSnapshots gives the snapshots that only the disks know of their objects again.
func (w *world) findSnapshots() bool {
	lost := slices.ContainsFunc(slices.Collect(maps.Values(w.snapshots.entries)), func(e *snapshotEntry) bool {
		return e.object() == nil && slices.ContainsFunc(e.folders, (*snapshotFolder).usable)
	})
	if lost {
		w.command("restore", "--snapshots", "-n", tenant)
	}
	return lost
}

// rollBack runs the command, or asks as that does without waiting. It takes all claims that have a snapshot of the chosen name.
func (w *world) rollBack() bool {
	pvOf := func(s *snapshotv1.VolumeSnapshot) *corev1.PersistentVolume {
		return w.api.pv(valueOf(w.api.claim(w.snapshots.entries[s.Name].claim)).Spec.VolumeName)
	}
	usable := slices.DeleteFunc(w.readySnapshots(), func(s *snapshotv1.VolumeSnapshot) bool { return pvOf(s) == nil })
	chosen := pick(w, usable)
	if chosen == nil {
		return false
	}
	request := move.Request{ID: w.newName("r"), Snapshots: map[string]string{}}
	var claims []string
	for _, s := range usable {
		if snapshot.NameOf(s) == snapshot.NameOf(chosen) {
			request.Snapshots[pvOf(s).Name], claims = s.Name, append(claims, w.snapshots.entries[s.Name].claim)
		}
	}
	if w.chance(4) {
		w.command(append([]string{"rollback", "-n", tenant, "--to", snapshot.NameOf(chosen), "--yes"}, claims...)...)
		return true
	}
	request.NoEvict = w.chance(5)
	w.step("roll back %v: %s", claims, move.Encode(request))
	w.ask(pvOf(chosen), w.workloadOf(claims[0]), request)
	return true
}

func (w *world) undoRollback() bool {
	pv := pick(w, slices.DeleteFunc(all[*corev1.PersistentVolume](w.api), func(pv *corev1.PersistentVolume) bool {
		return pv.Annotations[move.AnnRolledBack] == "" || pv.Status.Phase != corev1.VolumeBound
	}))
	if pv == nil {
		return false
	}
	v := volume.FromPV(pv)
	if w.command("rollback", claimOf(v), "-n", tenant, "--undo", "--yes") {
		w.ledger.undone(claimOf(v), pointerOf(v).place)
	}
	return true
}
