//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotapi "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/move"
	snapshotrecord "local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// snapshot is a VolumeSnapshot, its folder, and what its volume held when it was taken.
type snapshot struct {
	name    string
	folder  place
	content content
}

func (snap snapshot) tree() place { return snap.folder.join(wire.SnapshotTree) }

func (s *soak) snapshots() snapshotapi.VolumeSnapshotInterface {
	return s.Snapshots.VolumeSnapshots(s.Namespace)
}

// followSnapshot takes a snapshot, changes the volume, and then wants the snapshot's data back.
func (s *soak) followSnapshot(ctx context.Context, l *life, v volume) error {
	snap, err := s.takeSnapshot(ctx, l, v)
	if err != nil {
		return err
	}
	// The further file must be gone again afterwards.
	l.content = content{text: "later " + v.content.text, files: v.content.files + 1}
	v.content = l.content
	if err := s.write(v); err != nil {
		return err
	}
	if l.move {
		if v, err = s.moveOrSwitchOver(ctx, l, v); err != nil {
			return err
		}
	}
	if l.snapshot == rolledBack {
		err = s.rollBackAndEnd(ctx, l, v, snap)
	} else {
		err = s.endAndRestore(ctx, l, v, snap)
	}
	if err != nil {
		return err
	}
	if l.keepSnapshot {
		l.snapshots = append(l.snapshots, snap)
		return nil
	}
	return s.discardSnapshot(ctx, l, snap)
}

func (s *soak) rollBackAndEnd(ctx context.Context, l *life, v volume, snap snapshot) error {
	now, old, err := s.rollBack(ctx, l, v, snap)
	if err != nil {
		return err
	}
	l.purged = append(l.purged, old)
	if err := s.purge(ctx, old); err != nil {
		return err
	}
	return s.keepOrEnd(ctx, l, now)
}

// endAndRestore makes a new claim from the snapshot, which must outlive its own.
func (s *soak) endAndRestore(ctx context.Context, l *life, v volume, snap snapshot) error {
	if err := s.keepOrEnd(ctx, l, v); err != nil {
		return err
	}
	if l.snapshot == restoredAway {
		l.node = otherNode(l.node)
	}
	l.content = snap.content
	claim, err := s.create(ctx, l, fmt.Sprint("restored-", l.number), l.cloneClass(), kit.FromSnapshot(snap.name))
	if err != nil {
		return err
	}
	return s.adoptOffspring(ctx, l, claim.Name)
}

// takeSnapshot wants the snapshot whole from the moment it is ready. The controller repeats a try that a fault has failed.
func (s *soak) takeSnapshot(ctx context.Context, l *life, v volume) (snapshot, error) {
	snap := snapshot{name: "of-" + v.pv, content: v.content}
	l.names = append(l.names, snap.name)
	wanted := &snapshotv1.VolumeSnapshot{
		ObjectMeta: metav1.ObjectMeta{Name: snap.name},
		Spec:       snapshotv1.VolumeSnapshotSpec{Source: snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &v.claim}},
	}
	var object *snapshotv1.VolumeSnapshot
	err := persist(ctx, "creating VolumeSnapshot "+snap.name, func() (err error) {
		if object, err = s.snapshots().Create(ctx, wanted, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			object, err = s.snapshots().Get(ctx, snap.name, metav1.GetOptions{})
		}
		return err
	})
	if err != nil {
		return snap, err
	}
	id := "snapshot-" + string(object.UID)
	l.names = append(l.names, id)
	snap.folder = s.baseOf(v.place).join(wire.SnapshotStore, id)
	return snap, s.awaitSnapshot(ctx, snap)
}

func (s *soak) awaitSnapshot(ctx context.Context, snap snapshot) error {
	if err := persist(ctx, "waiting for VolumeSnapshot "+snap.name, func() error { return s.checkReady(ctx, snap) }); err != nil {
		return err
	}
	return s.verifySnapshot(snap)
}

// checkReady wants a VolumeSnapshot that is ready, and whose content names the snapshot's folder.
func (s *soak) checkReady(ctx context.Context, snap snapshot) error {
	object, err := s.snapshots().Get(ctx, snap.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if object.Status == nil || !ptr.Deref(object.Status.ReadyToUse, false) {
		return fmt.Errorf("VolumeSnapshot %s has the status %s", snap.name, kit.JSON(object.Status))
	}
	bound, err := s.Snapshots.VolumeSnapshotContents().Get(ctx, snapshotrecord.ContentName(object), metav1.GetOptions{})
	if err != nil {
		return err
	}
	stored, err := snapshotrecord.StoredOf(bound)
	if err != nil {
		return err
	}
	return kit.Expect(place{stored.Node.Name, stored.Tree().Path} == snap.tree(), "VolumeSnapshot %s names %s, and not %s", snap.name, stored.Where(), snap.folder)
}

func (s *soak) verifySnapshot(snap snapshot) error {
	dir, done := s.reach(snap.tree())
	defer done()
	if err := snap.content.compare(dir); err != nil {
		return fmt.Errorf("VolumeSnapshot %s has the wrong data at %s: %w", snap.name, snap.tree(), err)
	}
	return nil
}

// rollBack returns the volume as it is afterwards, and the archive of what it held. A rollback that a fault has refused or failed is asked for again.
func (s *soak) rollBack(ctx context.Context, l *life, v volume, snap snapshot) (now, old volume, err error) {
	request := move.Request{Snapshots: map[string]string{v.pv: snap.name}}
	err = persist(ctx, "rolling "+v.claim+" back", func() error {
		request.ID = rand.String(5)
		result, err := s.tryMove(ctx, l, v.pv, request)
		if err != nil {
			return err
		}
		return kit.Expect(result.Outcome == move.Moved, "it ended with %+v", result)
	})
	if err != nil {
		return now, old, err
	}
	l.content = snap.content
	if now, err = s.awaitServed(ctx, l, v); err != nil {
		return now, old, err
	}
	old, err = s.awaitVacated(ctx, v, request.ID)
	return now, old, err
}

// discardSnapshot deletes a snapshot whose data has lasted until then. Its folder must go too, unless its disk was missing meanwhile.
func (s *soak) discardSnapshot(ctx context.Context, l *life, snap snapshot) error {
	absences := s.absences(snap.folder)
	if err := s.verifySnapshot(snap); err != nil {
		return err
	}
	return persist(ctx, "deleting VolumeSnapshot "+snap.name, func() error {
		if err := s.tryRemoveSnapshot(ctx, snap); err != nil || !s.exists(snap.folder) {
			return err
		}
		if s.absences(snap.folder) == absences {
			return fmt.Errorf("it is gone, and has left %s", snap.folder)
		}
		l.unremoved = append(l.unremoved, snap)
		return nil
	})
}

// tryRemoveSnapshot succeeds once the VolumeSnapshot is gone.
func (s *soak) tryRemoveSnapshot(ctx context.Context, snap snapshot) error {
	return kit.Gone(nil, s.snapshots().Delete(ctx, snap.name, metav1.DeleteOptions{}))
}

// verifySnapshots checks the data of every snapshot that is kept.
func (s *soak) verifySnapshots() error {
	var problems []error
	for _, l := range s.lives {
		for _, snap := range l.snapshots {
			problems = append(problems, l.blame(s.verifySnapshot(snap)))
		}
	}
	return errors.Join(problems...)
}

// compareSnapshotObjects wants exactly the VolumeSnapshots and contents of the snapshots that are kept, all ready.
func (s *soak) compareSnapshotObjects() error {
	objects, objectErr := s.snapshots().List(s.Ctx, metav1.ListOptions{})
	contents, contentErr := s.Snapshots.VolumeSnapshotContents().List(s.Ctx, metav1.ListOptions{})
	if err := errors.Join(objectErr, contentErr); err != nil {
		return err
	}
	var problems []error
	wanted := map[string]bool{}
	for _, l := range s.lives {
		for _, snap := range l.snapshots {
			wanted[snap.name] = true
			problems = append(problems, l.blame(s.checkReady(s.Ctx, snap)))
		}
	}
	for _, object := range objects.Items {
		problems = append(problems, s.lifeOf(object.Name).blame(kit.Expect(wanted[object.Name], "VolumeSnapshot %s is left over", object.Name)))
	}
	for _, one := range contents.Items {
		if name := one.Spec.VolumeSnapshotRef.Name; one.Spec.Driver == s.Provisioner && !wanted[name] {
			problems = append(problems, s.lifeOf(name).blame(fmt.Errorf("VolumeSnapshotContent %s of %s is left over", one.Name, name)))
		}
	}
	return errors.Join(problems...)
}

// snapshotsOnDisk returns those that are kept, and those that were deleted while their disk was missing.
func (s *soak) snapshotsOnDisk() (all []snapshot) {
	for _, l := range s.lives {
		all = slices.Concat(all, l.snapshots, l.unremoved)
	}
	return all
}
