//go:build scale

package scale

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/test/kit"
)

// onChange calls a function with each new version of a namespace's objects, until the test ends.
func onChange[T runtime.Object](e *kit.Env, resource, namespace string, kind T, changed func(T)) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(e.Client.CoreV1().RESTClient(), resource, namespace, fields.Everything()),
		ObjectType:    kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { changed(object.(T)) },
			UpdateFunc: func(_, object any) { changed(object.(T)) },
		},
	})
	go informer.RunWithContext(e.T.Context())
}

// boundClaims maps a claim's name to when it was first seen Bound.
type boundClaims struct{ times sync.Map }

func watchClaims(e *kit.Env) *boundClaims {
	var bound boundClaims
	onChange(e, "persistentvolumeclaims", e.Namespace, &corev1.PersistentVolumeClaim{}, func(claim *corev1.PersistentVolumeClaim) {
		if claim.Status.Phase == corev1.ClaimBound {
			bound.times.LoadOrStore(claim.Name, time.Now())
		}
	})
	return &bound
}

func (b *boundClaims) await(ctx context.Context, name string) (time.Time, error) {
	var at any
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 5*time.Minute, true, func(context.Context) (found bool, _ error) {
		at, found = b.times.Load(name)
		return found, nil
	})
	if err != nil {
		return time.Time{}, fmt.Errorf("waiting for claim %s to bind: %w", name, err)
	}
	return at.(time.Time), nil
}
