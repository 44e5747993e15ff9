// Package workload tells which claims belong together, by the pods that use them and the templates of workloads.
// The controller and the admin's commands both ask it. It changes nothing.
package workload

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/kube"
)

// notCreated is the phase of a pod that a workload would make, and that the cluster does not have.
const notCreated corev1.PodPhase = "NotCreated"

// Pods returns the pods that tie claims together, in one namespace or in all. Those are the pods that have not ended, and
// those that workloads would make and have not, as when they are scaled down or between runs. The latter have no node and no UID,
// and claims as their only volumes. A kind of workload that the client may not list is left out, since the
// controller of an older install has no such permission.
func Pods(ctx context.Context, client kubernetes.Interface, cache *kube.Cache, namespace string) ([]corev1.Pod, error) {
	pods, err := kube.LivePods(ctx, client, namespace)
	if err != nil {
		return nil, err
	}
	live, claims := map[string][]corev1.Pod{}, map[string][]string{}
	for _, pod := range pods {
		live[pod.Namespace] = append(live[pod.Namespace], pod)
	}
	for _, claim := range cache.Claims.List() {
		claims[claim.Namespace] = append(claims[claim.Namespace], claim.Name)
	}
	for _, list := range []lister{deployments, replicaSets, statefulSets, daemonSets, jobs, cronJobs} {
		found, err := list(ctx, client, namespace)
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("listing workloads: %w", err)
		}
		for _, w := range found {
			pods = append(pods, w.absentPods(claims[w.Namespace], live[w.Namespace])...)
		}
	}
	return pods, nil
}

// workload is anything that makes pods from a template.
type workload struct {
	metav1.ObjectMeta
	kind     string
	template corev1.PodTemplateSpec
	// claimTemplates names those of a StatefulSet.
	claimTemplates []string
}

// absentPods returns the pods with claims that the workload would make, given the claims and the live pods of its namespace.
// A live pod is the better witness, since admission may have changed it.
func (w workload) absentPods(claims []string, live []corev1.Pod) (pods []corev1.Pod) {
	if w.DeletionTimestamp != nil {
		return nil
	}
	own := labels.SelectorFromSet(w.template.Labels)
	for _, name := range w.podNames(claims) {
		pod := w.pod(name)
		needs := kube.ClaimsOf(&pod)
		if len(needs) == 0 {
			continue
		}
		exists := slices.ContainsFunc(live, func(other corev1.Pod) bool {
			return own.Matches(labels.Set(other.Labels)) && sets.New(kube.ClaimsOf(&other)...).HasAll(needs...)
		})
		if !exists {
			pods = append(pods, pod)
		}
	}
	return pods
}

// podNames returns the name of each replica of a StatefulSet that has a claim, or else one name that stands for all of the workload's pods.
func (w workload) podNames(claims []string) []string {
	names := sets.New[string]()
	for _, template := range w.claimTemplates {
		for _, claim := range claims {
			ordinal, ok := strings.CutPrefix(claim, template+"-"+w.Name+"-")
			if _, err := strconv.ParseUint(ordinal, 10, 32); ok && err == nil {
				names.Insert(w.Name + "-" + ordinal)
			}
		}
	}
	switch {
	case len(w.claimTemplates) == 0:
		return []string{w.Name}
	case names.Len() == 0:
		return []string{w.Name + "-0"}
	}
	return sets.List(names)
}

func (w workload) pod(name string) corev1.Pod {
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: w.Namespace, Name: name, Labels: w.template.Labels,
			OwnerReferences: []metav1.OwnerReference{{Kind: w.kind, Name: w.Name, UID: w.UID, Controller: new(true)}},
		},
		Spec:   *w.template.Spec.DeepCopy(),
		Status: corev1.PodStatus{Phase: notCreated},
	}
	// A claim template takes the place of a volume with its name.
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim == nil || slices.Contains(w.claimTemplates, v.Name)
	})
	for _, template := range w.claimTemplates {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: template + "-" + name}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: template, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	}
	if pod.Spec.NodeName != "" {
		requireNamedNode(&pod.Spec)
	}
	return pod
}

// requireNamedNode turns a template's nodeName into what it means for placement, so that the pod is not taken to be running there.
func requireNamedNode(spec *corev1.PodSpec) {
	named := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{spec.NodeName}}
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{named}}},
	}}}
	spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	spec.NodeName = ""
}

// Exists tells a pod of the cluster from one that a workload would make.
func Exists(pod *corev1.Pod) bool { return pod.Status.Phase != notCreated }

// Describe names a pod for a message.
func Describe(pod *corev1.Pod) string {
	if !Exists(pod) {
		owner := metav1.GetControllerOf(pod)
		return fmt.Sprintf("the next pod of %s %s/%s", owner.Kind, pod.Namespace, owner.Name)
	}
	return fmt.Sprintf("pod %s/%s", pod.Namespace, pod.Name)
}
