package main

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// stage is a point in the life of a pod or claim.
type stage string

const (
	podRunning stage = "Running"
	podEnded   stage = "ended"
	podGone    stage = "gone"
	claimBound stage = "Bound"
	// A PV goes by its claim's name.
	pvGone stage = "rid of its PV"
)

type moment struct {
	name  string
	stage stage
}

// timeline notes when watches first showed each stage, so that no figure depends on polling.
type timeline struct {
	mutex sync.Mutex
	times map[moment]time.Time
	// helpers holds the provisioner's namespace's pods.
	helpers cache.Store
}

func watch(ctx context.Context, client kubernetes.Interface, namespace, controllerNamespace string) (*timeline, error) {
	t := &timeline{times: map[moment]time.Time{}}
	var synced []cache.InformerSynced
	start := func(resource, namespace string, kind runtime.Object, note func(object any, gone bool)) cache.Store {
		store, informer := inform(ctx, client, resource, namespace, kind, note)
		synced = append(synced, informer.HasSynced)
		return store
	}
	start("pods", namespace, &corev1.Pod{}, t.notePod)
	start("persistentvolumeclaims", namespace, &corev1.PersistentVolumeClaim{}, t.noteClaim)
	start("persistentvolumes", metav1.NamespaceAll, &corev1.PersistentVolume{}, func(object any, gone bool) {
		if claim := object.(*corev1.PersistentVolume).Spec.ClaimRef; claim != nil && claim.Namespace == namespace {
			t.note(claim.Name, pvGone, gone)
		}
	})
	t.helpers = start("pods", controllerNamespace, &corev1.Pod{}, func(any, bool) {})
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil, errors.New("interrupted before the watches began")
	}
	return t, nil
}

func inform(ctx context.Context, client kubernetes.Interface, resource, namespace string, kind runtime.Object, note func(object any, gone bool)) (cache.Store, cache.Controller) {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), resource, namespace, fields.Everything()),
		ObjectType:    kind,
		Handler:       handler(note),
	})
	go informer.RunWithContext(ctx)
	return store, informer
}

func handler(note func(object any, gone bool)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { note(object, false) },
		UpdateFunc: func(_, object any) { note(object, false) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			note(object, true)
		},
	}
}

func (t *timeline) notePod(object any, gone bool) {
	pod := object.(*corev1.Pod)
	for _, status := range pod.Status.ContainerStatuses {
		t.note(pod.Name, podRunning, status.State.Running != nil)
		t.note(pod.Name, podEnded, status.State.Terminated != nil)
	}
	t.note(pod.Name, podGone, gone)
}

func (t *timeline) noteClaim(object any, _ bool) {
	claim := object.(*corev1.PersistentVolumeClaim)
	t.note(claim.Name, claimBound, claim.Status.Phase == corev1.ClaimBound)
}

func (t *timeline) note(name string, stage stage, reached bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if key := (moment{name, stage}); reached && t.times[key].IsZero() {
		t.times[key] = time.Now()
	}
}

// reached returns how many of a batch have reached a stage, and when the last did.
func (t *timeline) reached(batch []item, stage stage) (count int, last time.Time) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, item := range batch {
		if at, ok := t.times[moment{item.name, stage}]; ok {
			count++
			if at.After(last) {
				last = at
			}
		}
	}
	return count, last
}
