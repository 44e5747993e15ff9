package kubetest

import (
	"encoding/json"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotfake "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/fake"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod"
	"local-path-provisioner/internal/kube"
)

// SnapshotClient returns a fake of the snapshot API that holds the objects. It gives UIDs and versions, and heeds preconditions and finalizers.
func SnapshotClient(objects ...runtime.Object) *snapshotfake.Clientset {
	client := snapshotfake.NewSimpleClientset(objects...) //nolint:staticcheck // This module has no NewClientset.
	client.PrependReactor("*", "*", (&server{tracker: client.Tracker()}).react)
	return client
}

type server struct {
	mu      sync.Mutex
	tracker clienttesting.ObjectTracker
	writes  int
}

func (s *server) react(action clienttesting.Action) (handled bool, object runtime.Object, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes++
	version := strconv.Itoa(s.writes)
	switch action := action.(type) {
	case clienttesting.CreateActionImpl:
		created := action.Object.(metav1.Object)
		created.SetUID(types.UID("uid-" + version))
		created.SetResourceVersion(version)
		created.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
		return clienttesting.ObjectReaction(s.tracker)(action)
	case clienttesting.PatchActionImpl:
		object, err = s.patch(action, version)
	case clienttesting.DeleteActionImpl:
		err = s.delete(action, version)
	default:
		return false, nil, nil
	}
	return true, object, err
}

// get takes "" for a UID or a version that may be any.
func (s *server) get(action clienttesting.Action, name string, uid types.UID, version string) (metav1.Object, error) {
	object, err := s.tracker.Get(action.GetResource(), action.GetNamespace(), name)
	if err != nil {
		return nil, err
	}
	stored := object.(metav1.Object)
	if uid != "" && uid != stored.GetUID() || version != "" && version != stored.GetResourceVersion() {
		return nil, apierrors.NewConflict(action.GetResource().GroupResource(), name, errors.New("it has changed"))
	}
	return stored, nil
}

func (s *server) patch(action clienttesting.PatchActionImpl, version string) (runtime.Object, error) {
	var asked metav1.PartialObjectMetadata
	var patch map[string]map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(action.Patch, &asked), json.Unmarshal(action.Patch, &patch)); err != nil {
		return nil, err
	}
	if _, err := s.get(action, action.Name, asked.UID, asked.ResourceVersion); err != nil {
		return nil, err
	}
	if patch["metadata"] == nil {
		patch["metadata"] = map[string]json.RawMessage{}
	}
	patch["metadata"]["resourceVersion"] = json.RawMessage(strconv.Quote(version))
	action.Patch, _ = json.Marshal(patch) // It has just been read.
	_, object, err := clienttesting.ObjectReaction(s.tracker)(action)
	if now, ok := object.(metav1.Object); ok && now.GetDeletionTimestamp() != nil && len(now.GetFinalizers()) == 0 {
		err = s.tracker.Delete(action.Resource, action.Namespace, action.Name)
	}
	return object, err
}

func (s *server) delete(action clienttesting.DeleteActionImpl, version string) error {
	only := ptr.Deref(action.DeleteOptions.Preconditions, metav1.Preconditions{})
	stored, err := s.get(action, action.Name, ptr.Deref(only.UID, ""), ptr.Deref(only.ResourceVersion, ""))
	switch {
	case err != nil || stored.GetDeletionTimestamp() != nil:
		return err
	case len(stored.GetFinalizers()) == 0:
		return s.tracker.Delete(action.Resource, action.Namespace, action.Name)
	}
	stored.SetDeletionTimestamp(new(metav1.Now().Rfc3339Copy()))
	stored.SetResourceVersion(version)
	return s.tracker.Update(action.Resource, stored.(runtime.Object), action.Namespace)
}

// WatchWithSnapshots is Watch for an install that serves snapshots.
func WatchWithSnapshots(t *testing.T, client *fake.Clientset, snapshots kube.SnapshotClient) (*kube.Cache, *helperpod.Store) {
	t.Helper()
	cache, operations := Unstarted(client)
	cache.Snapshots = kube.NewSnapshots(snapshots, Log())
	if err := cache.Start(t.Context(), operations.Informer()); err != nil {
		t.Fatal(err)
	}
	return cache, operations
}

// SnapshotClass returns the install's default class, "snapshots", with the policy Delete.
func SnapshotClass() *snapshotv1.VolumeSnapshotClass {
	return &snapshotv1.VolumeSnapshotClass{
		ObjectMeta: metav1.ObjectMeta{Name: "snapshots", Annotations: map[string]string{snapshot.AnnDefaultClass: "true"}},
		Driver:     Provisioner, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
	}
}

// BoundClaim returns a volume's claim once it has that volume.
func BoundClaim(v volume.Volume) *corev1.PersistentVolumeClaim {
	claim := Claim(v)
	claim.Spec.VolumeName, claim.Status.Phase = v.PV, corev1.ClaimBound
	return claim
}

// Snapshot is all that stands for one snapshot.
type Snapshot struct {
	Object  *snapshotv1.VolumeSnapshot
	Content *snapshotv1.VolumeSnapshotContent
	Stored  snapshot.Stored
	// OnDisk is what its node reports once it is taken.
	OnDisk wire.FoundSnapshot
}

// BegunSnapshot returns the VolumeSnapshot NAME-CLAIM of a volume, whose helper has been started.
func BegunSnapshot(name string, v volume.Volume) Snapshot {
	class := SnapshotClass()
	s := Snapshot{Object: snapshot.NewGroup(v.Claim.Namespace, name, class.Name, []string{v.Claim.Name})[0]}
	s.Object.UID, s.Object.Finalizers = types.UID(s.Object.Name), []string{snapshot.Finalizer}
	s.Content = snapshot.NewContent(s.Object, class, v.PV)
	s.Stored = snapshot.Beside(v, snapshot.IDOf(s.Content))
	s.Stored.TakenBy = s.Stored.ID
	s.Content.UID, s.Content.Annotations = types.UID(s.Content.Name), map[string]string{snapshot.AnnStored: s.Stored.Encode()}
	claim := metav1.ObjectMeta{Namespace: v.Claim.Namespace, Name: v.Claim.Name}
	s.OnDisk.SnapshotMetadata = snapshot.Metadata(s.Object, s.Content, *v.Metadata(volume.OptionsOf(PV(v, corev1.VolumeBound)), claim))
	return s
}

// TakenSnapshot is BegunSnapshot for one that is ready.
func TakenSnapshot(name string, v volume.Volume, at time.Time) Snapshot {
	s := BegunSnapshot(name, v)
	s.OnDisk.TakenAt = at
	s.Content.Status = &snapshotv1.VolumeSnapshotContentStatus{
		SnapshotHandle: new(s.Stored.Handle()), CreationTime: new(at.UnixNano()), RestoreSize: &v.Bytes, ReadyToUse: new(true),
	}
	s.Object.Status = &snapshotv1.VolumeSnapshotStatus{BoundVolumeSnapshotContentName: &s.Content.Name, ReadyToUse: new(true)}
	return s
}

// ObjectsOf returns the two objects of each snapshot.
func ObjectsOf(snapshots ...Snapshot) (objects []runtime.Object) {
	for _, s := range snapshots {
		objects = append(objects, s.Object, s.Content)
	}
	return objects
}
