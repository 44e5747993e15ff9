package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// This file keeps a VolumeSnapshotContent's status true.

func (s *Snapshotter) syncContent(ctx context.Context, name string) error {
	content, ok := s.Cache.Snapshots.Contents.Get(name)
	switch {
	case !ok || !s.Cache.ServesDriver(content.Spec.Driver):
		return nil
	case content.DeletionTimestamp != nil:
		return kube.IgnoreStale(s.remove(ctx, content))
	case !slices.Contains(content.Finalizers, snapshot.ContentFinalizer):
		return kube.IgnoreStale(s.setFinalizers(ctx, content, append(slices.Clone(content.Finalizers), snapshot.ContentFinalizer)))
	case snapshot.Taken(content):
		return s.followNode(ctx, content)
	}
	if wait := s.memory.untilRetry(content.UID); wait > 0 {
		s.contents.AddAfter(name, wait)
		return nil
	}
	if content.Spec.Source.SnapshotHandle != nil {
		return s.adoptPreProvisioned(ctx, content)
	}
	return s.takeGroupOf(ctx, content)
}

func (s *Snapshotter) setFinalizers(ctx context.Context, content *snapshotv1.VolumeSnapshotContent, finalizers []string) error {
	metadata := kube.Fields{"resourceVersion": content.ResourceVersion, "finalizers": finalizers}
	return kube.Patch(ctx, s.api().VolumeSnapshotContents().Patch, content.Name, kube.Fields{"metadata": metadata})
}

func (s *Snapshotter) setStatus(ctx context.Context, content *snapshotv1.VolumeSnapshotContent, status kube.Fields) error {
	patch := kube.Fields{"metadata": kube.Fields{"uid": content.UID}, "status": status}
	return kube.Patch(ctx, s.api().VolumeSnapshotContents().Patch, content.Name, patch, "status")
}

// notePlace comes before a helper may put anything there.
func (s *Snapshotter) notePlace(ctx context.Context, content *snapshotv1.VolumeSnapshotContent, at snapshot.Stored) error {
	if content.Annotations[snapshot.AnnStored] == at.Encode() {
		return nil
	}
	metadata := kube.Fields{"uid": content.UID, "annotations": kube.Fields{snapshot.AnnStored: at.Encode()}}
	return kube.Patch(ctx, s.api().VolumeSnapshotContents().Patch, content.Name, kube.Fields{"metadata": metadata})
}

// markTaken returns once the cache shows it, so that the snapshot counts against its claim's limit.
func (s *Snapshotter) markTaken(ctx context.Context, content *snapshotv1.VolumeSnapshotContent, at snapshot.Stored, m wire.SnapshotMetadata) error {
	// A size that cannot be read bounds nothing.
	size, _ := resource.ParseQuantity(m.Volume.Size)
	err := s.setStatus(ctx, content, kube.Fields{
		"snapshotHandle": at.Handle(), "creationTime": m.TakenAt.UnixNano(), "restoreSize": max(0, size.Value()), "readyToUse": true, "error": nil,
	})
	if err != nil {
		return err
	}
	s.Events.Tell(&content.Spec.VolumeSnapshotRef, events.SnapshotTaken, fmt.Sprintf("the snapshot is at %s, and %s", at.Where(), m.Explain()))
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = kube.Poll(ctx, func() (bool, error) {
		now, ok := s.Cache.Snapshots.Contents.Get(content.Name)
		return !ok || snapshot.Taken(now), nil
	})
	return nil
}

// showFailure says why a content is not ready.
func (s *Snapshotter) showFailure(ctx context.Context, content *snapshotv1.VolumeSnapshotContent, why string) error {
	if s.memory.noteTold(content.UID, why) {
		s.Events.Warn(&content.Spec.VolumeSnapshotRef, events.SnapshotFailed, why)
	}
	if snapshot.Failure(content) == why {
		return nil
	}
	status := kube.Fields{"readyToUse": false, "error": snapshotv1.VolumeSnapshotError{Time: new(metav1.Now()), Message: &why}}
	return kube.IgnoreStale(s.setStatus(ctx, content, status))
}

// fail records a try that has failed, and sees to the next. What is only blocked is tried again as soon as anything about it changes.
func (s *Snapshotter) fail(ctx context.Context, cause error, contents ...*snapshotv1.VolumeSnapshotContent) (err error) {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for _, content := range contents {
		wait := lookAgainAfter
		if !errors.As(cause, new(*task.BlockedError)) {
			wait = s.memory.noteFailure(content.UID)
		}
		s.contents.AddAfter(content.Name, wait)
		err = errors.Join(err, s.showFailure(ctx, content, cause.Error()))
	}
	return err
}

// followNode has a snapshot be ready for just as long as its node exists.
func (s *Snapshotter) followNode(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	stored, err := snapshot.StoredOf(content)
	if err == nil {
		_, err = s.Cache.Nodes.LocateSnapshot(stored)
	}
	switch {
	case err != nil:
		return s.showFailure(ctx, content, "the snapshot cannot be read: "+err.Error())
	case snapshot.Ready(content):
		return nil
	}
	return kube.IgnoreStale(s.setStatus(ctx, content, kube.Fields{"readyToUse": true, "error": nil}))
}

func (s *Snapshotter) find(ctx context.Context, at snapshot.Stored) (wire.FoundSnapshot, error) {
	at, err := s.Cache.Nodes.LocateSnapshot(at)
	if err != nil {
		return wire.FoundSnapshot{}, task.BlockedOn(at.Node.Name, "the snapshot cannot be read: %v", err)
	}
	result, err := s.Runner.Run(ctx, task.LocateSnapshot(at.Tree()), nil)
	if err != nil {
		return wire.FoundSnapshot{}, err
	}
	return snapshot.FoundIn(result.Report, at)
}

func (s *Snapshotter) adoptPreProvisioned(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	stored, err := snapshot.StoredOf(content)
	if err != nil {
		return s.fail(ctx, err, content)
	}
	found, err := s.find(ctx, stored)
	if err != nil {
		return s.fail(ctx, err, content)
	}
	of := found.Volume
	stored.PV, stored.Claim, stored.Subvolume = of.PV, volume.Claim{Namespace: of.Claim.Namespace, Name: of.Claim.Name}, found.Subvolume
	if err := s.notePlace(ctx, content, stored); err != nil {
		return err
	}
	return s.markTaken(ctx, content, stored, found.SnapshotMetadata)
}
