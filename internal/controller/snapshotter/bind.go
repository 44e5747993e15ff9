package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// This file gives each VolumeSnapshot its content, and shows that content's status on it.

// errNotOurs leaves a VolumeSnapshot alone: it is another driver's, or nothing shows yet whose it is.
var errNotOurs = errors.New("it is not ours")

func (s *Snapshotter) syncSnapshot(ctx context.Context, key string) error {
	object, ok := s.Cache.Snapshots.Get(key)
	if !ok {
		return nil
	}
	if object.DeletionTimestamp != nil {
		return kube.IgnoreStale(s.release(ctx, object))
	}
	var err error
	content, bound := s.Cache.ContentOf(object)
	switch {
	case bound:
		err = s.follow(ctx, object, content)
	case protected(object) && statusOf(object).BoundVolumeSnapshotContentName != nil:
		err = s.missContent(ctx, object)
	case snapshot.SourceClaim(object) == "":
		err = s.bindPreProvisioned(ctx, object)
	case s.Cache.HasOtherContent(object):
		// Its class may be gone, and its claim's name be that of one of ours by now.
		err = errNotOurs
	default:
		err = s.provideContent(ctx, object)
	}
	if errors.Is(err, errNotOurs) {
		return nil
	} else if err != nil {
		// After a conflict, the change that caused it queues the object again.
		return kube.IgnoreStale(err)
	}
	return s.expire(ctx, object)
}

func protected(object *snapshotv1.VolumeSnapshot) bool {
	return slices.Contains(object.Finalizers, snapshot.Finalizer)
}

func statusOf(object *snapshotv1.VolumeSnapshot) snapshotv1.VolumeSnapshotStatus {
	return ptr.Deref(object.Status, snapshotv1.VolumeSnapshotStatus{})
}

// protect adds our finalizer and, if it is not "", names the class.
func (s *Snapshotter) protect(ctx context.Context, object *snapshotv1.VolumeSnapshot, class string) error {
	metadata := kube.Fields{"resourceVersion": object.ResourceVersion}
	patch := kube.Fields{"metadata": metadata}
	if !protected(object) {
		metadata["finalizers"] = append(slices.Clone(object.Finalizers), snapshot.Finalizer)
	}
	if class != "" && object.Spec.VolumeSnapshotClassName == nil {
		patch["spec"] = kube.Fields{"volumeSnapshotClassName": class}
	} else if protected(object) {
		return nil
	}
	return kube.Patch(ctx, s.api().VolumeSnapshots(object.Namespace).Patch, object.Name, patch)
}

func (s *Snapshotter) provideContent(ctx context.Context, object *snapshotv1.VolumeSnapshot) error {
	class, pv, err := s.classAndVolume(object)
	if errors.Is(err, errNotOurs) {
		return err
	} else if err != nil {
		s.snapshots.AddAfter(snapshot.Key(object), remindEvery)
		return s.refuse(ctx, object, err.Error())
	}
	if err := s.protect(ctx, object, class.Name); err != nil {
		return err
	}
	_, err = s.api().VolumeSnapshotContents().Create(ctx, snapshot.NewContent(object, class, pv), metav1.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) {
		return nil
	}
	return errors.Join(err, s.refuse(ctx, object, "its VolumeSnapshotContent cannot be created: "+err.Error()))
}

// classAndVolume takes a snapshot for ours if its class is or, while it has none, if its claim is.
func (s *Snapshotter) classAndVolume(object *snapshotv1.VolumeSnapshot) (class *snapshotv1.VolumeSnapshotClass, pv string, err error) {
	key, name := snapshot.SourceClaim(object), ptr.Deref(object.Spec.VolumeSnapshotClassName, "")
	source, unusable := s.Cache.SourceVolume(object, "source", key)
	ourVolume := source != nil && volume.MadeBy(source, s.Cache.Provisioner) && volume.PathOf(source) != ""
	class, named := s.Cache.Snapshots.Classes.Get(name)
	switch {
	case named && !s.Cache.ServesDriver(class.Driver), !named && !ourVolume && !s.awaitsOurVolume(key):
		return nil, "", errNotOurs
	case !named && name != "":
		return nil, "", fmt.Errorf("there is no VolumeSnapshotClass %q", name)
	case unusable != nil:
		return nil, "", unusable
	case !ourVolume:
		return nil, "", fmt.Errorf("the source claim %s does not have a volume of provisioner %s", key, s.Cache.Provisioner)
	case !named:
		class, err = s.Cache.DefaultSnapshotClass()
	}
	return class, source.Name, err
}

func (s *Snapshotter) awaitsOurVolume(key string) bool {
	claim, ok := s.Cache.Claims.Get(key)
	if ok {
		_, ok = s.Cache.ClassOf(claim)
	}
	return ok && claim.Spec.VolumeName == ""
}

func (s *Snapshotter) bindPreProvisioned(ctx context.Context, object *snapshotv1.VolumeSnapshot) error {
	content, ok := s.Cache.Snapshots.Contents.Get(snapshot.ContentName(object))
	switch {
	case !ok || !s.Cache.ServesDriver(content.Spec.Driver):
		return errNotOurs
	case content.Spec.Source.SnapshotHandle == nil:
		return s.refuse(ctx, object, fmt.Sprintf("VolumeSnapshotContent %s is not pre-provisioned: it lacks spec.source.snapshotHandle", content.Name))
	case snapshot.SnapshotKey(content) != snapshot.Key(object) || content.Spec.VolumeSnapshotRef.UID != "":
		return s.refuse(ctx, object, fmt.Sprintf("the volumeSnapshotRef of VolumeSnapshotContent %s is to another VolumeSnapshot; "+
			"it must have this one's namespace and name, and no uid", content.Name))
	}
	if err := s.protect(ctx, object, ""); err != nil {
		return err
	}
	return kube.Patch(ctx, s.api().VolumeSnapshotContents().Patch, content.Name, kube.Fields{
		"metadata": kube.Fields{"resourceVersion": content.ResourceVersion}, "spec": kube.Fields{"volumeSnapshotRef": kube.Fields{"uid": object.UID}},
	})
}

// missContent makes no new content, whose snapshot would be of another instant.
func (s *Snapshotter) missContent(ctx context.Context, object *snapshotv1.VolumeSnapshot) error {
	content, err := s.api().VolumeSnapshotContents().Get(ctx, snapshot.ContentName(object), metav1.GetOptions{})
	if err == nil && snapshot.Bound(object, content) || kube.IgnoreNotFound(err) != nil {
		// It is queued again when the cache shows the content.
		return err
	}
	return s.refuse(ctx, object, "its VolumeSnapshotContent is gone; delete it, and `kubectl local-path restore --snapshots` finds what a disk still has")
}

// refuse tells why a VolumeSnapshot has no content.
func (s *Snapshotter) refuse(ctx context.Context, object *snapshotv1.VolumeSnapshot, why string) error {
	if s.memory.noteTold(object.UID, why) {
		s.Events.Warn(snapshot.Ref(object), events.SnapshotFailed, why)
	}
	status := statusOf(object)
	status.ReadyToUse, status.Error = new(false), &snapshotv1.VolumeSnapshotError{Time: new(metav1.Now()), Message: &why}
	return s.show(ctx, object, status)
}

func (s *Snapshotter) follow(ctx context.Context, object *snapshotv1.VolumeSnapshot, content *snapshotv1.VolumeSnapshotContent) error {
	if err := s.protect(ctx, object, ""); err != nil {
		return err
	}
	of := snapshot.StatusOf(content)
	status := snapshotv1.VolumeSnapshotStatus{BoundVolumeSnapshotContentName: &content.Name, ReadyToUse: new(snapshot.Ready(content)), Error: of.Error}
	if snapshot.Taken(content) {
		status.CreationTime = new(metav1.NewTime(snapshot.TakenAt(content)))
		status.RestoreSize = resource.NewQuantity(ptr.Deref(of.RestoreSize, 0), resource.BinarySI)
	}
	return s.show(ctx, object, status)
}

// show writes a status. It writes each error only once: Kubernetes' controller may have one of its own, and the two would never rest.
func (s *Snapshotter) show(ctx context.Context, object *snapshotv1.VolumeSnapshot, want snapshotv1.VolumeSnapshotStatus) error {
	has, failure := statusOf(object), snapshot.MessageOf(want.Error)
	same := ptr.Equal(has.BoundVolumeSnapshotContentName, want.BoundVolumeSnapshotContentName) && ptr.Equal(has.ReadyToUse, want.ReadyToUse) &&
		(has.CreationTime == nil) == (want.CreationTime == nil)
	if same && (snapshot.MessageOf(has.Error) == failure || s.memory.hasShown(object.UID, failure)) {
		return nil
	}
	err := kube.Patch(ctx, s.api().VolumeSnapshots(object.Namespace).Patch, object.Name, kube.Fields{
		"metadata": kube.Fields{"uid": object.UID},
		"status": kube.Fields{
			"boundVolumeSnapshotContentName": want.BoundVolumeSnapshotContentName, "readyToUse": want.ReadyToUse,
			"creationTime": want.CreationTime, "restoreSize": want.RestoreSize, "error": want.Error,
		},
	}, "status")
	if err == nil {
		s.memory.noteShown(object.UID, failure)
	}
	return err
}

// expire deletes a VolumeSnapshot whose time is up. One whose time cannot be read is kept.
func (s *Snapshotter) expire(ctx context.Context, object *snapshotv1.VolumeSnapshot) error {
	text, limited := object.Annotations[snapshot.AnnKeep]
	if _, ours := s.Cache.ContentOf(object); !limited || !ours {
		return nil
	}
	keep, err := snapshot.ParseTime(text)
	if err != nil {
		if message := fmt.Sprintf("annotation %s: %v; the snapshot is kept", snapshot.AnnKeep, err); s.memory.noteTold(object.UID, message) {
			s.Events.Warn(snapshot.Ref(object), events.IgnoredParameter, message)
		}
		return nil
	}
	if left := time.Until(object.CreationTimestamp.Add(keep)); left > 0 {
		s.snapshots.AddAfter(snapshot.Key(object), left)
		return nil
	}
	return s.Cache.Snapshots.Delete(ctx, object)
}
