package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotclient "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

const (
	indexClaim = "claim"
	indexPV    = "pv"
	indexID    = "id"
)

// The two reasons for which there may be no snapshots.
var (
	ErrSnapshotsOff   = errors.New("snapshots are switched off: set the chart value snapshots, or add deploy/snapshots to your kustomization")
	ErrNoSnapshotCRDs = errors.New("the cluster lacks the VolumeSnapshot CRDs: apply this release's snapshot-crds.yaml, and then the chart or the manifest again")
)

// SnapshotClient is that of Kubernetes' snapshot API.
type SnapshotClient = snapshotclient.Interface

// NewSnapshotClient makes no call.
func NewSnapshotClient(access *rest.Config) (SnapshotClient, error) {
	access = rest.CopyConfig(access)
	// A CRD has no protobuf form.
	access.ContentType, access.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	return snapshotclient.NewForConfig(access)
}

// Snapshots caches every VolumeSnapshot with its content and its class, ours or not.
type Snapshots struct {
	Watched[*snapshotv1.VolumeSnapshot]
	Contents Watched[*snapshotv1.VolumeSnapshotContent]
	Classes  Watched[*snapshotv1.VolumeSnapshotClass]
	Client   SnapshotClient

	// refusal is why the API server has not filled a cache. listed says that a command has filled them.
	refusal atomic.Pointer[error]
	listed  bool
}

// NewSnapshots returns caches that Cache.Start will fill. If the CRDs are missing, that is logged once, and they fill when those come.
func NewSnapshots(client SnapshotClient, log logrus.FieldLogger) *Snapshots {
	api := client.SnapshotV1()
	objects := informerOf(client, api.VolumeSnapshots(metav1.NamespaceAll), &snapshotv1.VolumeSnapshot{}, cache.Indexers{
		cache.NamespaceIndex: cache.MetaNamespaceIndexFunc,
		indexClaim:           indexIf(func(s *snapshotv1.VolumeSnapshot) (string, bool) { return snapshot.SourceClaim(s), true }),
	})
	contents := informerOf(client, api.VolumeSnapshotContents(), &snapshotv1.VolumeSnapshotContent{}, cache.Indexers{
		indexPV: indexIf(func(content *snapshotv1.VolumeSnapshotContent) (string, bool) {
			stored, err := snapshot.StoredOf(content)
			return stored.PV, err == nil
		}),
		indexID: indexIf(func(content *snapshotv1.VolumeSnapshotContent) (string, bool) {
			stored, err := snapshot.StoredOf(content)
			return stored.ID, err == nil
		}),
	})
	classes := informerOf(client, api.VolumeSnapshotClasses(), &snapshotv1.VolumeSnapshotClass{}, cache.Indexers{})
	s := &Snapshots{
		Client:   client,
		Watched:  watch(log, objects, func(s *snapshotv1.VolumeSnapshot) { delete(s.Annotations, corev1.LastAppliedConfigAnnotation) }),
		Contents: watch(log, contents, func(*snapshotv1.VolumeSnapshotContent) {}),
		Classes:  watch(log, classes, func(*snapshotv1.VolumeSnapshotClass) {}),
	}
	var told sync.Once
	for _, informer := range s.informers() {
		// The informer has not started, so this cannot fail.
		_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
			if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
				cache.DefaultWatchErrorHandler(ctx, r, err)
				return
			}
			s.refusal.Store(new(whyNoSnapshots(err)))
			told.Do(func() { log.Warn("No snapshots are served for now, since " + whyNoSnapshots(err).Error()) })
		})
	}
	return s
}

type listWatcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (apiwatch.Interface, error)
}

// informerOf asks the client whether it can stream a list, as client-go's informers do and those of the snapshot API do not.
func informerOf[L runtime.Object](client SnapshotClient, of listWatcher[L], example runtime.Object, indexers cache.Indexers) cache.SharedIndexInformer {
	source := &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return of.List(ctx, o) },
		WatchFuncWithContext: of.Watch,
	}
	return cache.NewSharedIndexInformer(cache.ToListWatcherWithWatchListSemantics(source, client), example, 0, indexers)
}

func whyNoSnapshots(err error) error {
	if apierrors.IsNotFound(err) {
		return ErrNoSnapshotCRDs
	}
	return err
}

func (s *Snapshots) informers() []cache.SharedIndexInformer {
	return []cache.SharedIndexInformer{s.Informer, s.Contents.Informer, s.Classes.Informer}
}

// start returns once the caches are filled, or the API server has refused that.
func (s *Snapshots) start(ctx context.Context) {
	for _, informer := range s.informers() {
		go informer.RunWithContext(ctx)
	}
	cache.WaitForCacheSync(ctx.Done(), func() bool { return s.filled() || s.refusal.Load() != nil })
}

func (s *Snapshots) filled() bool {
	return s.listed || !slices.ContainsFunc(s.informers(), func(informer cache.SharedIndexInformer) bool { return !informer.HasSynced() })
}

// AwaitFilled reports false if ctx ends first.
func (s *Snapshots) AwaitFilled(ctx context.Context) bool {
	return Poll(ctx, func() (bool, error) { return s.filled(), nil }) == nil
}

// Unavailable says why nothing is known of snapshots, or is nil. It takes nil, for an install that has them switched off.
func (s *Snapshots) Unavailable() error {
	switch {
	case s == nil:
		return ErrSnapshotsOff
	case s.filled():
		return nil
	case s.refusal.Load() != nil:
		return *s.refusal.Load()
	}
	return errors.New("the VolumeSnapshots have not been listed yet")
}

// ListSnapshots fills the caches of snapshots once, for a command that does not watch.
func (c *Cache) ListSnapshots(ctx context.Context, client SnapshotClient) error {
	s, api := NewSnapshots(client, logrus.StandardLogger()), client.SnapshotV1()
	if err := fill(ctx, s.Classes.Informer, api.VolumeSnapshotClasses().List); err != nil {
		return whyNoSnapshots(err)
	}
	if err := fill(ctx, s.Informer, api.VolumeSnapshots(metav1.NamespaceAll).List); err != nil {
		return whyNoSnapshots(err)
	}
	if err := fill(ctx, s.Contents.Informer, api.VolumeSnapshotContents().List); err != nil {
		return whyNoSnapshots(err)
	}
	c.Snapshots, s.listed = s, true
	return nil
}

// In returns the VolumeSnapshots of a namespace.
func (s *Snapshots) In(namespace string) []*snapshotv1.VolumeSnapshot {
	return s.ByIndex(cache.NamespaceIndex, namespace)
}

// Of returns the VolumeSnapshots whose source is a claim with this namespace/name.
func (s *Snapshots) Of(claim string) []*snapshotv1.VolumeSnapshot {
	return s.ByIndex(indexClaim, claim)
}

// OfVolume returns the contents whose snapshots have been begun or taken of a PV.
func (s *Snapshots) OfVolume(pv string) []*snapshotv1.VolumeSnapshotContent {
	return s.Contents.ByIndex(indexPV, pv)
}

// ContentsAt returns the contents that name a snapshot's folder, also by a name that its node no longer has.
func (c *Cache) ContentsAt(at snapshot.Stored) []*snapshotv1.VolumeSnapshotContent {
	// One whose node is gone keeps the name that this had.
	at, _ = c.Nodes.LocateSnapshot(at)
	return slices.DeleteFunc(c.Snapshots.Contents.ByIndex(indexID, at.ID), func(content *snapshotv1.VolumeSnapshotContent) bool {
		other, _ := snapshot.StoredOf(content)
		other, _ = c.Nodes.LocateSnapshot(other)
		return other.Handle() != at.Handle()
	})
}

// ServesDriver reports whether the driver of a snapshot's class or content is this provisioner.
func (c *Cache) ServesDriver(driver string) bool {
	return driver == c.Provisioner || c.CapacityProvisioner != "" && driver == c.CapacityProvisioner
}

// ContentOf returns the content that is bound to a VolumeSnapshot, if it is ours.
func (c *Cache) ContentOf(s *snapshotv1.VolumeSnapshot) (*snapshotv1.VolumeSnapshotContent, bool) {
	content, ok := c.Snapshots.Contents.Get(snapshot.ContentName(s))
	if !ok || !snapshot.Bound(s, content) || !c.ServesDriver(content.Spec.Driver) {
		return nil, false
	}
	return content, true
}

// BoundTo returns the VolumeSnapshot that a content is bound to.
func (s *Snapshots) BoundTo(content *snapshotv1.VolumeSnapshotContent) (*snapshotv1.VolumeSnapshot, bool) {
	object, ok := s.Get(snapshot.SnapshotKey(content))
	if !ok || !snapshot.Bound(object, content) {
		return nil, false
	}
	return object, true
}

// HasOtherContent reports whether a VolumeSnapshot for which ContentOf finds none has another driver's, or has had one that is gone.
func (c *Cache) HasOtherContent(s *snapshotv1.VolumeSnapshot) bool {
	content, ok := c.Snapshots.Contents.Get(snapshot.ContentName(s))
	return ok && !c.ServesDriver(content.Spec.Driver) || s.Status != nil && s.Status.BoundVolumeSnapshotContentName != nil
}

// DefaultSnapshotClass returns the one default class that names this provisioner.
func (c *Cache) DefaultSnapshotClass() (*snapshotv1.VolumeSnapshotClass, error) {
	defaults := slices.DeleteFunc(c.Snapshots.Classes.List(), func(class *snapshotv1.VolumeSnapshotClass) bool {
		return !c.ServesDriver(class.Driver) || class.Annotations[snapshot.AnnDefaultClass] != "true"
	})
	if len(defaults) != 1 {
		return nil, fmt.Errorf("%d VolumeSnapshotClasses with the driver %s have the annotation %s=true; name a class, or make just one the default",
			len(defaults), c.Provisioner, snapshot.AnnDefaultClass)
	}
	return defaults[0], nil
}

// ReadySnapshot is one that can be read.
type ReadySnapshot struct {
	// Stored has its node's present name.
	snapshot.Stored
	Content *snapshotv1.VolumeSnapshotContent
}

// Bytes is the size that its volume had.
func (r ReadySnapshot) Bytes() int64 { return ptr.Deref(snapshot.StatusOf(r.Content).RestoreSize, 0) }

// ReadySnapshot returns the snapshot of the VolumeSnapshot with this namespace/name, for something that was asked for at a time.
// One that was being deleted by then is refused.
func (c *Cache) ReadySnapshot(key string, asked metav1.Time) (ReadySnapshot, error) {
	if err := c.Snapshots.Unavailable(); err != nil {
		return ReadySnapshot{}, err
	}
	blocked := func(why string) error { return task.BlockedOn(snapshot.Cause(key), "VolumeSnapshot %s %s", key, why) }
	s, exists := c.Snapshots.Get(key)
	if !exists {
		return ReadySnapshot{}, blocked("does not exist")
	}
	content, ours := c.ContentOf(s)
	switch {
	case s.DeletionTimestamp.Before(&asked):
		return ReadySnapshot{}, blocked("is being deleted")
	case !ours && c.HasOtherContent(s):
		return ReadySnapshot{}, blocked("has no content of provisioner " + c.Provisioner)
	case ours && snapshot.Failure(content) != "":
		return ReadySnapshot{}, blocked("is not ready: " + snapshot.Failure(content))
	case !ours || !snapshot.Ready(content):
		return ReadySnapshot{}, blocked("is not ready yet")
	}
	stored, err := snapshot.StoredOf(content)
	if err == nil {
		stored, err = c.Nodes.LocateSnapshot(stored)
	}
	if err != nil {
		return ReadySnapshot{}, blocked("cannot be read: " + err.Error())
	}
	return ReadySnapshot{Stored: stored, Content: content}, nil
}

// LocateSnapshot returns the snapshot with its node's present name.
func (n Nodes) LocateSnapshot(s snapshot.Stored) (snapshot.Stored, error) {
	if s.Shared {
		return s, nil
	}
	node, err := n.Locate(s.Node)
	if err != nil {
		return s, fmt.Errorf("it is at %s: %w", s.Where(), err)
	}
	s.Node = volume.Volume{Node: s.Node}.On(node).Node
	return s, nil
}

// Delete deletes a VolumeSnapshot, unless it has changed since the cache saw it.
func (s *Snapshots) Delete(ctx context.Context, object *snapshotv1.VolumeSnapshot) error {
	unchanged := &metav1.Preconditions{UID: &object.UID, ResourceVersion: &object.ResourceVersion}
	return IgnoreStale(s.Client.SnapshotV1().VolumeSnapshots(object.Namespace).Delete(ctx, object.Name, metav1.DeleteOptions{Preconditions: unchanged}))
}

// CreateAll creates all of a group's VolumeSnapshots or, as far as it can, none. It puts the stored objects in their place.
func (s *Snapshots) CreateAll(ctx context.Context, group []*snapshotv1.VolumeSnapshot) error {
	for i, object := range group {
		created, err := s.Client.SnapshotV1().VolumeSnapshots(object.Namespace).Create(ctx, object, metav1.CreateOptions{})
		if err != nil {
			return errors.Join(fmt.Errorf("creating VolumeSnapshot %s: %w", snapshot.Key(object), err), s.DeleteAll(context.WithoutCancel(ctx), group[:i]))
		}
		group[i] = created
	}
	return nil
}

// DeleteAll deletes those very VolumeSnapshots, whatever has become of them.
func (s *Snapshots) DeleteAll(ctx context.Context, objects []*snapshotv1.VolumeSnapshot) (err error) {
	for _, object := range objects {
		options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(object.UID))}
		err = errors.Join(err, IgnoreStale(s.Client.SnapshotV1().VolumeSnapshots(object.Namespace).Delete(ctx, object.Name, options)))
	}
	return err
}

// WaitsFor reports whether a VolumeSnapshot is still to be taken of a Released PV, and was asked for while that had its claim.
// One that a schedule has made keeps no volume from being deleted.
func (c *Cache) WaitsFor(s *snapshotv1.VolumeSnapshot, pv *corev1.PersistentVolume) bool {
	_, scheduled := snapshot.ScheduledAt(s)
	if scheduled || s.DeletionTimestamp != nil || !volume.AskedInTime(s, pv) {
		return false
	}
	if content, ok := c.ContentOf(s); ok {
		return !snapshot.Taken(content) && ptr.Deref(content.Spec.Source.VolumeHandle, "") == pv.Name
	}
	if c.HasOtherContent(s) {
		return false
	}
	class, named := c.Snapshots.Classes.Get(ptr.Deref(s.Spec.VolumeSnapshotClassName, ""))
	return !named || c.ServesDriver(class.Driver)
}
