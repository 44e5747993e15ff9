package kube

import (
	"context"
	"fmt"
	"slices"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/volume"
)

const notEnded = "status.phase!=Succeeded,status.phase!=Failed"

// LivePods lists the pods that have not ended, in one namespace or in all.
func LivePods(ctx context.Context, client kubernetes.Interface, namespace string) ([]corev1.Pod, error) {
	list, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{FieldSelector: notEnded})
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	return list.Items, nil
}

// Uses reports whether a pod has the claim, by name or as an ephemeral volume.
func Uses(pod *corev1.Pod, claim volume.Claim) bool {
	return slices.Contains(ClaimsOf(pod), claim.String())
}

// ClaimsOf returns the namespace/name of each claim that a pod has.
func ClaimsOf(pod *corev1.Pod) (keys []string) {
	for _, v := range pod.Spec.Volumes {
		if key, ok := ClaimOf(pod, v); ok {
			keys = append(keys, key)
		}
	}
	return keys
}

// ClaimOf returns the namespace/name of the claim behind one of a pod's volumes, if it has one.
func ClaimOf(pod *corev1.Pod, v corev1.Volume) (string, bool) {
	switch {
	case v.PersistentVolumeClaim != nil:
		return pod.Namespace + "/" + v.PersistentVolumeClaim.ClaimName, true
	case v.Ephemeral != nil:
		return pod.Namespace + "/" + pod.Name + "-" + v.Name, true
	}
	return "", false
}

// ToleratesCordon reports whether a pod may be scheduled to a cordoned node, as each of a DaemonSet's may.
func ToleratesCordon(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == "" || t.Key == corev1.TaintNodeUnschedulable) && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
}

// PendingOnANode selects the pods that have a node and do not run yet.
const PendingOnANode = "status.phase=Pending,spec.nodeName!="

// AwaitsNode reports whether a claim has neither a volume nor a node for one.
func AwaitsNode(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil && claim.Annotations[volume.AnnSelectedNode] == ""
}

// PendingPods holds the Pending pods of all namespaces, with only their node and volumes.
type PendingPods struct{ Watched[*corev1.Pod] }

const indexUsedClaim = "usedClaim"

// NewPendingPods returns the cache, not yet started.
func NewPendingPods(client kubernetes.Interface, log logrus.FieldLogger) *PendingPods {
	return &PendingPods{watchPods(client, log, "status.phase=Pending")}
}

func watchPods(client kubernetes.Interface, log logrus.FieldLogger, selector string) Watched[*corev1.Pod] {
	informer := coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{indexUsedClaim: IndexBy(ClaimsOf)},
		func(options *metav1.ListOptions) { options.FieldSelector = selector })
	return Watch(log, informer, func(pod *corev1.Pod) *corev1.Pod {
		claims := slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim == nil && v.Ephemeral == nil })
		spec := corev1.PodSpec{NodeName: pod.Spec.NodeName, Volumes: slices.Clone(claims)}
		if ToleratesCordon(*pod) {
			spec.Tolerations = pod.Spec.Tolerations
		}
		pod.Annotations, pod.Status, pod.Spec = nil, corev1.PodStatus{}, spec
		return pod
	})
}

// Pods holds the pods of all namespaces that have not ended, with only their node, their claims and whether they tolerate a cordon.
type Pods struct{ Watched[*corev1.Pod] }

// NewPods returns the cache, not yet started.
func NewPods(client kubernetes.Interface, log logrus.FieldLogger) Pods {
	return Pods{watchPods(client, log, notEnded)}
}

// Using returns the pods that use any of the claims, also those that are being deleted.
func (p Pods) Using(claims ...volume.Claim) (pods []corev1.Pod) {
	for _, claim := range claims {
		for _, pod := range p.ByIndex(indexUsedClaim, claim.String()) {
			if !slices.ContainsFunc(pods, func(other corev1.Pod) bool { return other.UID == pod.UID }) {
				pods = append(pods, *pod)
			}
		}
	}
	return pods
}

// Claims returns the keys of the claims that the pods use.
func (p *PendingPods) Claims() []string {
	return p.Informer.GetIndexer().ListIndexFuncValues(indexUsedClaim)
}

// Users returns the pods that use the claim with a key, and are not being deleted.
func (p *PendingPods) Users(claim string) []*corev1.Pod {
	return slices.DeleteFunc(p.ByIndex(indexUsedClaim, claim), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}
