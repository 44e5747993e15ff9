// Package dispatch runs the provisioner library's controller, and decides when each claim and PV gets a worker.
package dispatch

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"local-path-provisioner/internal/events"
	"local-path-provisioner/internal/reconcile"
	"local-path-provisioner/internal/record"
)

// Prepare builds the library's controller, which must happen before the cache starts. The function that it returns
// is to be called once, when the cache is filled, and works until its context ends.
func (d *Dispatcher) Prepare(ctx context.Context, client kubernetes.Interface) func(context.Context) {
	return controller.NewProvisionController(klog.FromContext(ctx), reportingClient{client, d}, d.cache.Provisioner, d,
		controller.LeaderElection(false),
		controller.AddFinalizer(true),
		controller.ResyncPeriod(0),
		controller.Threadiness(d.limits.Workers),
		controller.RateLimiter(reconcile.Backoff[any]()),
		controller.FailedProvisionThreshold(0),
		controller.FailedDeleteThreshold(0),
		// The default store would wipe a volume after five failed saves, whatever its reclaim policy.
		controller.CreateProvisionedPVLimiter(reconcile.Backoff[any]()),
		controller.ClaimsInformer(d.claims),
		controller.VolumesInformer(d.volumes),
		controller.ClassesInformer(d.cache.Classes.Informer),
		controller.NodesLister(corelisters.NewNodeLister(d.cache.Nodes.Informer.GetIndexer())),
	).Run
}

// lentInformer is a cache as the library gets it. It keeps the library's handler, which is the only way to have
// an object looked at before its backoff ends.
type lentInformer struct {
	cache.SharedIndexInformer
	handler cache.ResourceEventHandler
}

func (l *lentInformer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	l.handler = handler
	return l.AddEventHandler(handler)
}

func (l *lentInformer) GetStore() cache.Store { return readOnlyStore{l.SharedIndexInformer.GetStore()} }

func (l *lentInformer) wake(key string) {
	if object, ok, _ := l.GetStore().GetByKey(key); ok {
		l.handler.OnUpdate(object, object)
	}
}

// readOnlyStore drops the library's own copies of objects, which could hide a later state or show a PV that was never stored.
type readOnlyStore struct{ cache.Store }

func (readOnlyStore) Add(any) error    { return nil }
func (readOnlyStore) Update(any) error { return nil }

// reportingClient tells a claim why its PV cannot be stored, which the library only logs.
type reportingClient struct {
	kubernetes.Interface
	d *Dispatcher
}

func (c reportingClient) CoreV1() typedcorev1.CoreV1Interface {
	return reportingCore{c.Interface.CoreV1(), c.d}
}

type reportingCore struct {
	typedcorev1.CoreV1Interface
	d *Dispatcher
}

func (c reportingCore) PersistentVolumes() typedcorev1.PersistentVolumeInterface {
	return reportingVolumes{c.CoreV1Interface.PersistentVolumes(), c.d}
}

type reportingVolumes struct {
	typedcorev1.PersistentVolumeInterface
	d *Dispatcher
}

func (v reportingVolumes) Create(ctx context.Context, pv *corev1.PersistentVolume, options metav1.CreateOptions) (*corev1.PersistentVolume, error) {
	stored, err := v.PersistentVolumeInterface.Create(ctx, pv, options)
	if claim, ok := v.d.cache.Claim(record.FromPV(pv).Claim); ok && err != nil && !apierrors.IsAlreadyExists(err) {
		v.d.events.Warn(claim, events.ProvisioningFailed, "the directory is ready, but its PV cannot be stored: "+err.Error())
	}
	return stored, err
}
