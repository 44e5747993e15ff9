// Package dispatch runs the provisioner library's controller, and decides when each claim and PV gets a worker.
package dispatch

import (
	"context"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"local-path-provisioner/internal/controller/loop"
)

// longestSaveDelay is short, since a refused PV is given up only at a try, and a claim of the same name waits for that.
const longestSaveDelay = 10 * time.Second

// Prepare builds the library's controller, which must happen before the cache starts. The function that it returns
// is to be called once, when the cache is filled. It works until its context ends, and leaves nothing running.
func (d *Dispatcher) Prepare(ctx context.Context, client kubernetes.Interface, provisioner Provisioner) func(context.Context) {
	d.provisioner = provisioner
	save := func(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) { return d.save(ctx, client, pv) }
	var otherNames []string
	if d.cache.CapacityProvisioner != "" {
		otherNames = []string{d.cache.CapacityProvisioner}
	}
	library := controller.NewProvisionController(klog.FromContext(ctx), savingClient{client, save}, d.cache.Provisioner, d,
		controller.AdditionalProvisionerNames(otherNames),
		controller.LeaderElection(false),
		controller.AddFinalizer(true),
		controller.ResyncPeriod(0),
		controller.Threadiness(d.limits.Workers),
		controller.RateLimiter(loop.Backoff[any]()),
		controller.FailedProvisionThreshold(0),
		controller.FailedDeleteThreshold(0),
		// The default store would wipe a volume after five failed saves, whatever its reclaim policy.
		controller.CreateProvisionedPVLimiter(workqueue.NewTypedItemExponentialFailureRateLimiter[any](time.Second, longestSaveDelay)),
		controller.ClaimsInformer(d.claims),
		controller.VolumesInformer(d.volumes),
		controller.ClassesInformer(d.cache.Classes.Informer),
		controller.NodesLister(corelisters.NewNodeLister(d.cache.Nodes.Informer.GetIndexer())),
	)
	return func(ctx context.Context) {
		var resyncing sync.WaitGroup
		resyncing.Go(func() { wait.UntilWithContext(ctx, d.resync, resyncPeriod) })
		library.Run(ctx)
		resyncing.Wait()
		d.workers.wait()
		stopEvents(library)
	}
}

// workers counts the library's workers that are in our code, since the library does not wait for them.
type workers struct {
	sync.WaitGroup
	mu sync.Mutex
}

// enter counts a worker in, unless ctx has ended.
func (w *workers) enter(ctx context.Context) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	w.Add(1)
	return true
}

// wait is for when the workers' context has ended.
func (w *workers) wait() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.Wait()
}

// stopEvents ends the three goroutines of the library's event broadcaster. The library starts it without a context, takes no
// recorder as an option, and cannot be run twice. So each term as the leader would leak one, with its cache of events.
// The library's version is fixed, and a test sees that none is left.
func stopEvents(library *controller.ProvisionController) {
	field := reflect.ValueOf(library).Elem().FieldByName("eventRecorder")
	if recorder, ok := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface().(interface{ Shutdown() }); ok {
		recorder.Shutdown()
	}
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
