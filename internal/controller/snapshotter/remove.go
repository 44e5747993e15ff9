package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// A snapshot's data goes only when its content is deleted with the policy Delete, and its VolumeSnapshot is deleted or gone.

// release lets a deleted VolumeSnapshot go, once nothing is being made from it and its content has been dealt with.
func (s *Snapshotter) release(ctx context.Context, object *snapshotv1.VolumeSnapshot) error {
	if !protected(object) {
		return nil
	}
	if user := s.userOf(object); user != "" {
		if message := "the snapshot stays until " + user; s.memory.noteTold(object.UID, message) {
			s.Events.Tell(snapshot.Ref(object), events.SnapshotDelayed, message)
		}
		s.snapshots.AddAfter(snapshot.Key(object), lookAgainAfter)
		return nil
	}
	contents := s.api().VolumeSnapshotContents()
	content, err := contents.Get(ctx, snapshot.ContentName(object), metav1.GetOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	bound := err == nil && snapshot.Bound(object, content)
	if bound && !s.Cache.ServesDriver(content.Spec.Driver) {
		// Every install has the same finalizer, and this one is another's to remove.
		return nil
	}
	if bound && (content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete || snapshot.HandleOf(content) == "") {
		if content.DeletionTimestamp != nil {
			s.contents.Add(content.Name)
			return nil
		}
		unchanged := &metav1.Preconditions{UID: &content.UID, ResourceVersion: &content.ResourceVersion}
		return contents.Delete(ctx, content.Name, metav1.DeleteOptions{Preconditions: unchanged})
	}
	finalizers := slices.DeleteFunc(slices.Clone(object.Finalizers), func(name string) bool { return name == snapshot.Finalizer })
	metadata := kube.Fields{"resourceVersion": object.ResourceVersion, "finalizers": finalizers}
	return kube.Patch(ctx, s.api().VolumeSnapshots(object.Namespace).Patch, object.Name, kube.Fields{"metadata": metadata})
}

// userOf ends the sentence "the snapshot stays until", or is "" if nothing needs the deleted VolumeSnapshot.
func (s *Snapshotter) userOf(object *snapshotv1.VolumeSnapshot) string {
	if content, ok := s.Cache.ContentOf(object); !ok || !snapshot.Taken(content) {
		return ""
	}
	for _, claim := range s.Cache.Claims.RestoredFrom(snapshot.Key(object)) {
		if _, ours := s.Cache.ClassOf(claim); ours && !object.DeletionTimestamp.Before(&claim.CreationTimestamp) {
			return fmt.Sprintf("claim %s, which is to be made from it, is bound or deleted", claim.Name)
		}
	}
	for _, record := range s.Cache.Volumes.Moves() {
		m, _ := move.Of(record)
		for _, v := range m.Volumes {
			if v.Source.Claim.Namespace == object.Namespace && m.Snapshots[v.Source.PV] == object.Name {
				return fmt.Sprintf("the rollback of claim %s has ended", v.Source.Claim.Name)
			}
		}
	}
	return ""
}

// remove lets a deleted content go.
func (s *Snapshotter) remove(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	if !slices.Contains(content.Finalizers, snapshot.ContentFinalizer) {
		return nil
	}
	if err := s.removeData(ctx, content); err != nil {
		if ctx.Err() == nil && !errors.Is(err, task.ErrSkip) && s.memory.noteTold(content.UID, err.Error()) {
			s.warnOfRemoval(content, events.SnapshotDelayed, "the snapshot is not deleted yet: "+err.Error())
		}
		if errors.Is(err, task.ErrSkip) {
			return nil
		}
		return err
	}
	return s.setFinalizers(ctx, content, slices.DeleteFunc(slices.Clone(content.Finalizers), func(name string) bool { return name == snapshot.ContentFinalizer }))
}

// mayRemove asks the API server. It returns task.ErrSkip if a later change will queue the content again.
func (s *Snapshotter) mayRemove(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	live, err := s.api().VolumeSnapshotContents().Get(ctx, content.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && live.ResourceVersion != content.ResourceVersion {
		return task.ErrSkip
	} else if err != nil {
		return err
	}
	ref := content.Spec.VolumeSnapshotRef
	object, err := s.api().VolumeSnapshots(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case err != nil:
		return kube.IgnoreNotFound(err)
	case !snapshot.Bound(object, content):
		return nil
	case object.DeletionTimestamp == nil:
		if message := "its VolumeSnapshotContent has been deleted, and stays for as long as the VolumeSnapshot does"; s.memory.noteTold(content.UID, message) {
			s.Events.Tell(snapshot.Ref(object), events.SnapshotDelayed, message)
		}
		return task.ErrSkip
	case s.userOf(object) != "":
		return task.ErrSkip
	}
	return nil
}

func (s *Snapshotter) removeData(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	if s.memory.hasRemoved(content.UID) {
		return nil
	}
	if err := s.mayRemove(ctx, content); err != nil {
		return err
	}
	stored, unplaced := snapshot.StoredOf(content)
	if unplaced != nil {
		return nil //nolint:nilerr // A content that names no place has no data.
	}
	if content.Spec.DeletionPolicy != snapshotv1.VolumeSnapshotContentDelete {
		return s.stopTaking(ctx, stored)
	}
	for _, other := range s.Cache.ContentsAt(stored) {
		if other.UID != content.UID && s.keepsData(other) {
			s.tellKept(content, stored, "VolumeSnapshotContent "+other.Name+" has it too")
			return nil
		}
	}
	located, err := s.Cache.Nodes.LocateSnapshot(stored)
	if errors.Is(err, kube.ErrNodeGone) {
		return s.giveUpOnNode(ctx, content, stored)
	} else if err != nil {
		return err
	}
	if err := s.stopTaking(ctx, stored); err != nil {
		return err
	}
	result, err := s.Runner.Run(ctx, task.ForSnapshotRemoval(located.Tree()), &task.Guard{Confirm: func(ctx context.Context) error { return s.mayRemove(ctx, content) }})
	if errors.Is(err, task.ErrMissingBase) || err == nil && result.NothingFound {
		if snapshot.Taken(content) {
			s.tellKept(content, stored, "it was not found there; if its disk is not mounted, `kubectl local-path snapshots` lists it once that is back")
		}
		return nil
	}
	if err == nil {
		s.memory.noteRemoved(content.UID)
		s.DiskChanged(located.Node.Name)
	}
	return err
}

// keepsData reports false for a content that is only waiting to be let go.
func (s *Snapshotter) keepsData(content *snapshotv1.VolumeSnapshotContent) bool {
	if content.DeletionTimestamp == nil {
		return true
	}
	object, ok := s.Cache.Snapshots.BoundTo(content)
	return ok && (object.DeletionTimestamp == nil || s.userOf(object) != "")
}

// warnOfRemoval tells the content too, since a namespace that is being deleted takes no event.
func (s *Snapshotter) warnOfRemoval(content *snapshotv1.VolumeSnapshotContent, reason, message string) {
	s.Events.Warn(&content.Spec.VolumeSnapshotRef, reason, message)
	s.Events.Warn(snapshot.ContentRef(content), reason, message)
}

func (s *Snapshotter) tellKept(content *snapshotv1.VolumeSnapshotContent, at snapshot.Stored, why string) {
	s.warnOfRemoval(content, events.DataNotWiped, fmt.Sprintf("the snapshot at %s was not removed: %s", at.Where(), why))
}

func (s *Snapshotter) giveUpOnNode(ctx context.Context, content *snapshotv1.VolumeSnapshotContent, at snapshot.Stored) error {
	if left := s.Absence.Remaining(at.Node); left > 0 {
		s.contents.AddAfter(content.Name, left)
		return fmt.Errorf("node %s no longer exists, and is given up for lost after %s", at.Node, s.Absence.Grace)
	}
	if err := s.Absence.Confirm(ctx, at.Node); err != nil {
		return err
	}
	s.tellKept(content, at, "its node no longer exists")
	return nil
}

// stopTaking returns once no helper is left that could still put the snapshot in its place.
func (s *Snapshotter) stopTaking(ctx context.Context, at snapshot.Stored) error {
	return kube.Poll(ctx, func() (bool, error) {
		op, ok := s.Operations.Get(task.Snapshot, at.TakenBy)
		if !ok || op.State.Ended() {
			return true, nil
		}
		if err := s.Cache.Nodes.CheckReady(op.Node); err != nil || op.State == task.Stopping {
			return false, err
		}
		return false, s.Operations.Cancel(ctx, op)
	})
}
