package config

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
)

const diskInterval = 400 * time.Millisecond

// Watch follows the configuration until ctx ends, starting from current. It calls accept for each good edit,
// also one that only undoes a bad edit and so has no changes, and reject once for each bad one.
// reject gets the ConfigMap, or nil if there is none.
func (s Source) Watch(ctx context.Context, current *Version, accept func(v *Version, changes []string), reject func(cm *corev1.ConfigMap, err error)) {
	configMap, edited := s.watchConfigMap(ctx)
	var tick <-chan time.Time
	if s.readsDisk() {
		tick = time.Tick(diskInterval)
	}
	checked, previous := current.files, current.files
	existed, missing := s.needsConfigMap(), false
	for {
		select {
		case <-ctx.Done():
			return
		case <-edited:
		case <-tick:
		}
		cm := configMap()
		if cm == nil && existed {
			if !missing {
				reject(nil, Problems{fmt.Sprintf("ConfigMap %s/%s was deleted", s.Namespace, s.ConfigMapName)})
			}
			missing = true
			continue
		}
		existed = cm != nil
		files := s.files(cm)
		// A file on disk may be half written, so it counts only when two readings agree.
		settled := tick == nil || files == previous
		previous = files
		if !settled || files == checked && !missing {
			continue
		}
		checked, missing = files, false
		next, err := files.Build(s.AllowUnsafeTemplate)
		if err != nil {
			reject(cm, err)
			continue
		}
		accept(next, next.changesSince(current))
		current = next
	}
}

// watchConfigMap returns, once it has the ConfigMap or ctx has ended, a function that gives its latest state
// or nil, and a channel that tells when to look again.
func (s Source) watchConfigMap(ctx context.Context) (func() *corev1.ConfigMap, <-chan struct{}) {
	informer := coreinformers.NewFilteredConfigMapInformer(s.Client, s.Namespace, 0, nil, func(options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", s.ConfigMapName).String()
	})
	edited := make(chan struct{}, 1)
	signal := func(any) {
		select {
		case edited <- struct{}{}:
		default:
		}
	}
	// Adding a handler fails only on an informer that has stopped.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    signal,
		UpdateFunc: func(_, next any) { signal(next) },
		DeleteFunc: signal,
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return func() *corev1.ConfigMap { return nil }, nil
	}
	signal(nil)
	return func() *corev1.ConfigMap {
		object, _, _ := informer.GetStore().GetByKey(s.Namespace + "/" + s.ConfigMapName)
		cm, _ := object.(*corev1.ConfigMap)
		return cm
	}, edited
}
