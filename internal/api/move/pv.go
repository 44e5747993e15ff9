package move

import (
	"cmp"
	"maps"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// KeepSourceFor is how long the directory that a volume has left stays in the archive.
const KeepSourceFor = 24 * time.Hour

// Subject names the helper pods of a volume's move, apart from those of an earlier one that a dead node still has.
func (m Move) Subject(v Volume) string { return v.Source.PV + "-" + m.ID }

// Filling names the work on a volume's target.
func (m Move) Filling(v Volume) task.Filling {
	return task.Filling{Move: m.ID, Subject: m.Subject(v), Source: v.Source, Target: v.Target}
}

// Name is that of the record that has the state.
func (m Move) Name() string { return volume.MovePVName(m.Volumes[0].Source.PV) }

// Record returns the PV that holds both of a volume's directories for the time of the move.
func (m Move) Record(v Volume, provisioner string) *corev1.PersistentVolume {
	record := standIn(v.Target, volume.MovePVName(v.Source.PV), corev1.PersistentVolumeReclaimRetain, provisioner)
	record.Finalizers = []string{Finalizer}
	record.Annotations[volume.AnnMoveSource], record.Annotations[AnnFirst] = Encode(v.Source), m.Name()
	if m.HasTarget() {
		record.Annotations[AnnPromotes] = cmp.Or(v.Archived, v.Target.Path)
	}
	if record.Name == m.Name() {
		record.Annotations[AnnState] = Encode(m)
	}
	return record
}

// Vacated returns the PV that retires the copy which the volume has left, or nil if there is none. That copy is
// archived for a day, or removed at once, as for a deleted volume. One that the admin has passed over is kept for good.
func (m Move) Vacated(v Volume, provisioner string) *corev1.PersistentVolume {
	old := v.Source
	switch {
	case v.Outranked != nil:
		old = *v.Outranked
		old.Archive, old.ArchiveFor = true, 0
	case m.DataIsThere, m.keepsSourceAsStandby():
		return nil
	case m.PurgeSource:
		old.Archive, old.ArchiveFor = false, 0
	default:
		old.Archive, old.ArchiveFor = true, KeepSourceFor
	}
	return standIn(old, volume.RetiredPVName(v.Source.PV, m.ID), corev1.PersistentVolumeReclaimDelete, provisioner)
}

// Abandoned returns the PV that has the target directory torn down, as for a deleted volume, unless it has been promoted.
func (m Move) Abandoned(v Volume, provisioner string) *corev1.PersistentVolume {
	v.Target.Archive, v.Target.ArchiveFor, v.Target.Epoch = false, 0, v.Source.Epoch
	pv := standIn(v.Target, volume.AbandonedPVName(v.Source.PV, m.ID), corev1.PersistentVolumeReclaimDelete, provisioner)
	if m.Doubt == SourceMissing {
		pv.Annotations[volume.AnnMayBeLast] = strconv.FormatInt(v.Source.Epoch, 10)
	}
	return pv
}

// standIn returns a PV for a directory of another PV's. It refers to a claim that cannot exist, so it is Released and nothing binds to it.
func standIn(v volume.Volume, name string, policy corev1.PersistentVolumeReclaimPolicy, provisioner string) *corev1.PersistentVolume {
	v.PV, v.Of = name, v.PV
	pv := v.ToPV(volume.PVOptions{
		Type: volume.Local, Capacity: *resource.NewQuantity(v.Bytes, resource.BinarySI),
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, ReclaimPolicy: policy,
	})
	pv.Annotations[volume.AnnProvisionedBy], pv.Finalizers = provisioner, []string{volume.Finalizer}
	pv.Spec.StorageClassName, pv.Spec.ClaimRef = v.Class, v.Claim.Ref()
	pv.Spec.ClaimRef.UID = types.UID(name)
	return volume.Sealed(pv)
}

// Unstored returns what is needed to create the PV again: without a fence, a request, or what the API server sets.
func Unstored(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	pv = volume.WithFence(pv, false)
	delete(pv.Annotations, AnnRequest)
	return &corev1.PersistentVolume{Spec: pv.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: pv.Name, Labels: pv.Labels, Annotations: pv.Annotations, Finalizers: pv.Finalizers, OwnerReferences: pv.OwnerReferences,
	}}
}

// Switched returns the source's PV as it is to be at the target. All that does not say where the data is stays the same.
func (m Move) Switched(v Volume, source *corev1.PersistentVolume) *corev1.PersistentVolume {
	pv, options := Unstored(source), volume.PVOptions{Type: volume.TypeOf(source)}
	// An admin may have changed these during the move.
	now := volume.FromPV(source)
	v.Target.Archive, v.Target.ArchiveFor = now.Archive, now.ArchiveFor
	there := v.Target.ToPV(options)
	pv.Spec.PersistentVolumeSource, pv.Spec.NodeAffinity = there.Spec.PersistentVolumeSource, there.Spec.NodeAffinity
	for key := range now.ToPV(options).Annotations {
		delete(pv.Annotations, key)
	}
	delete(pv.Annotations, volume.AnnDiskState)
	delete(pv.Annotations, volume.AnnEpoch)
	maps.Copy(pv.Annotations, there.Annotations)
	pv.Annotations[AnnSwitched] = m.ID
	m.passStandbyOn(v, pv)
	if delete(pv.Annotations, AnnRolledBack); m.RollsBack() {
		pv.Annotations[AnnRolledBack] = m.Snapshots[v.Source.PV]
	}
	return pv
}

// HasSwitched reports whether the PV is one that Switched gave.
func (m Move) HasSwitched(pv *corev1.PersistentVolume) bool {
	return pv.Annotations[AnnSwitched] == m.ID
}

// IsOver reports whether the PV of one of the move's volumes shows that the move has ended, as when its record was saved and applied again.
func (m Move) IsOver(v Volume, pv *corev1.PersistentVolume) bool {
	now := volume.FromPV(pv)
	switch {
	case ResultOf(pv).ID == m.ID && ResultOf(pv).Outcome != Refused && v.Source.PV == m.Volumes[0].Source.PV:
		// The first volume gets its result last.
		return true
	case m.HasSwitched(pv):
		return m.Phase != Switching
	case m.Doubt == MaybePromoted && now.Epoch == m.ReinstatedEpoch(v):
		return false
	}
	return now.Epoch > v.Source.Epoch || now.Path != v.Source.Path || now.Node.LabelKey != "" && now.Node.Label() != v.Source.Node.Label()
}
