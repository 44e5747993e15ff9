// Package nodename sends a claim to the node of a pod that has a spec.nodeName. The scheduler, which would do that, never sees such a pod.
package nodename

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
)

// Selector gives claims their selected node.
type Selector struct {
	loop.Env
	// Run starts Pods.
	Pods *kube.PendingPods
}

// Run works until ctx ends.
func (s Selector) Run(ctx context.Context) {
	claims, handedBack := loop.NewQueue(s.Log), loop.Backoff[string]()
	s.Pods.OnChange(func(change kube.Change[*corev1.Pod]) {
		if change.Old == nil || change.Old.UID != change.Object.UID {
			for _, key := range kube.ClaimsOf(change.Object) {
				claims.Add(key)
			}
		}
	})
	s.Cache.Claims.OnChange(func(change kube.Change[*corev1.PersistentVolumeClaim]) {
		switch key := cache.MetaObjectToName(change.Object).String(); {
		case change.Gone || change.Object.Spec.VolumeName != "":
			handedBack.Forget(key)
		case change.Old != nil && change.Old.Annotations[volume.AnnSelectedNode] != "" && change.Object.Annotations[volume.AnnSelectedNode] == "":
			// The node has refused it, and the pod can go nowhere else.
			claims.AddAfter(key, handedBack.When(key))
		default:
			claims.Add(key)
		}
	})
	s.Cache.Classes.OnChange(func(kube.Change[*storagev1.StorageClass]) {
		for _, key := range s.Pods.Claims() {
			claims.Add(key)
		}
	})
	_ = kube.Start(ctx, s.Pods.Informer) // It fails only when ctx ends, and so does the queue.
	claims.Run(ctx, 1, s.selectNode)
}

func (s Selector) selectNode(ctx context.Context, key string) error {
	claim, ok := s.Cache.Claims.Get(key)
	if !ok || !kube.AwaitsNode(claim) {
		return nil
	}
	if class, ours := s.Cache.ClassOf(claim); !ours || !class.WaitsForPod() {
		return nil
	}
	var first *corev1.Pod
	for _, pod := range s.Pods.Users(key) {
		if pod.Spec.NodeName != "" && (first == nil || pod.CreationTimestamp.Before(&first.CreationTimestamp)) {
			first = pod
		}
	}
	if first == nil {
		return nil
	}
	claim = claim.DeepCopy()
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnSelectedNode, first.Spec.NodeName)
	_, err := s.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
	return kube.IgnoreStale(err) // That change brings the claim back here.
}
