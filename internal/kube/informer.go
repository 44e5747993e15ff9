package kube

import (
	"context"
	"sync"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// Watched is a cache of objects of one type.
type Watched[T metav1.Object] struct {
	Informer cache.SharedIndexInformer
}

// watch is Watch for objects that are kept as they are, less what trim takes out.
func watch[T metav1.Object](log logrus.FieldLogger, informer cache.SharedIndexInformer, trim func(T)) Watched[T] {
	return Watch(log, informer, func(object T) T {
		trim(object)
		return object
	})
}

// Watch has an informer keep each object in the form that convert gives it. The informer must not have started,
// which is the one case in which these calls cannot fail.
func Watch[Sent, T metav1.Object](log logrus.FieldLogger, informer cache.SharedIndexInformer, convert func(Sent) T) Watched[T] {
	_ = informer.SetTransform(func(object any) (any, error) {
		if sent, ok := object.(Sent); ok {
			sent.SetManagedFields(nil)
			return convert(sent), nil
		}
		return object, nil
	})
	var denied sync.Once
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		if !apierrors.IsForbidden(err) {
			cache.DefaultWatchErrorHandler(ctx, r, err)
			return
		}
		denied.Do(func() {
			log.WithError(err).Error("Missing permission; work waits until get, list and watch are granted")
		})
	})
	return Watched[T]{Informer: informer}
}

// IndexBy returns an index function for objects of one type.
func IndexBy[T any](keys func(T) []string) cache.IndexFunc {
	return func(object any) ([]string, error) {
		if typed, ok := object.(T); ok {
			return keys(typed), nil
		}
		return nil, nil
	}
}

// indexIf indexes only the objects that key accepts and gives a key, which keeps an index of rare ones small.
func indexIf[T any](key func(T) (string, bool)) cache.IndexFunc {
	return IndexBy(func(object T) []string {
		if key, ok := key(object); ok && key != "" {
			return []string{key}
		}
		return nil
	})
}

// Get returns the object with this name, or namespace/name.
func (w Watched[T]) Get(key string) (T, bool) {
	object, _, _ := w.Informer.GetStore().GetByKey(key)
	typed, ok := object.(T)
	return typed, ok
}

// List returns every object.
func (w Watched[T]) List() []T { return typed[T](w.Informer.GetStore().List()) }

// ByIndex returns the objects that have a key in an index.
func (w Watched[T]) ByIndex(index, key string) []T {
	// The only error is an unknown index.
	objects, _ := w.Informer.GetIndexer().ByIndex(index, key)
	return typed[T](objects)
}

func typed[T any](objects []any) []T {
	all := make([]T, 0, len(objects))
	for _, object := range objects {
		if t, ok := object.(T); ok {
			all = append(all, t)
		}
	}
	return all
}

// Change is one event of a watch. The cache already shows it.
type Change[T any] struct {
	// Old is nil for an object that is new to the cache.
	Old    T
	Object T
	Gone   bool
}

// OnChange calls handle, which must be quick, for every object now cached and on every later change.
func (w Watched[T]) OnChange(handle func(Change[T])) {
	report := func(old, object any, gone bool) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if typed, ok := object.(T); ok {
			before, _ := old.(T)
			handle(Change[T]{Old: before, Object: typed, Gone: gone})
		}
	}
	// The only error is an informer that has stopped, and so has nothing to tell.
	_, _ = w.Informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { report(nil, object, false) },
		UpdateFunc: func(old, object any) { report(old, object, false) },
		DeleteFunc: func(object any) { report(nil, object, true) },
	})
}

// Start runs the informers until ctx ends, and returns once they are filled.
func Start(ctx context.Context, informers ...cache.SharedIndexInformer) error {
	var synced []cache.InformerSynced
	for _, informer := range informers {
		go informer.RunWithContext(ctx)
		synced = append(synced, informer.HasSynced)
	}
	cache.WaitForCacheSync(ctx.Done(), synced...)
	return ctx.Err()
}

// StartOrRefuse is Start for a command that someone waits for: it fails at the first error, such as a missing permission.
func StartOrRefuse(ctx context.Context, informers ...cache.SharedIndexInformer) error {
	failed, filled := make(chan error, 1), make(chan error, 1)
	for _, informer := range informers {
		_ = informer.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) { Offer(failed, err) })
	}
	go func() { filled <- Start(ctx, informers...) }()
	select {
	case err := <-failed:
		return err
	case err := <-filled:
		return err
	}
}
