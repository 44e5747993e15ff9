package provision

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// remindEvery is within the hour for which the API server keeps an event by default.
const remindEvery = 30 * time.Minute

// WaitingClones tells each clone that waits for its first pod that it holds no data yet, lest it be taken for a safety copy.
type WaitingClones struct{ loop.Env }

// Run works until ctx ends.
func (w WaitingClones) Run(ctx context.Context) {
	queue := loop.NewQueue(w.Log)
	add := func(claim *corev1.PersistentVolumeClaim) {
		if w.waits(claim) {
			queue.Add(cache.MetaObjectToName(claim).String())
		}
	}
	w.Cache.Claims.OnChange(func(change kube.Change[*corev1.PersistentVolumeClaim]) {
		if old := change.Old; old == nil || old.UID != change.Object.UID || !w.waits(old) {
			add(change.Object)
		}
	})
	w.Cache.Classes.OnChange(func(change kube.Change[*storagev1.StorageClass]) {
		if change.Old != nil {
			return
		}
		for _, claim := range w.Cache.Claims.List() {
			if util.GetPersistentVolumeClaimClass(claim) == change.Object.Name {
				add(claim)
			}
		}
	})
	queue.Run(ctx, 1, func(_ context.Context, key string) error {
		if claim, ok := w.Cache.Claims.Get(key); ok && w.waits(claim) {
			w.Events.Tell(claim, events.CloneWaiting, fmt.Sprintf("nothing is copied yet: class %s waits for this claim's first pod, "+
				"and the clone will hold what claim %s holds then; for a copy of today's data, start a pod that uses this claim, "+
				"or annotate it with %s=NODE", util.GetPersistentVolumeClaimClass(claim), volume.CloneSource(claim), volume.AnnSelectedNode))
			queue.AddAfter(key, remindEvery)
		}
		return nil
	})
}

func (w WaitingClones) waits(claim *corev1.PersistentVolumeClaim) bool {
	if volume.CloneSource(claim) == "" || !kube.AwaitsNode(claim) {
		return false
	}
	class, ours := w.Cache.ClassOf(claim)
	return ours && class.WaitsForPod()
}
