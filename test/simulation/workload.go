//go:build linux

package simulation

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// workload keeps one pod running on those of its claims that exist.
type workload struct {
	name   string
	claims []string
	// budget has its pods refuse eviction, and idle has it run none.
	budget, idle bool
}

func claimsOf(pod *corev1.Pod) (names []string) {
	for _, v := range pod.Spec.Volumes {
		names = append(names, v.PersistentVolumeClaim.ClaimName)
	}
	return names
}

func (w *world) podOf(load *workload) *corev1.Pod {
	return named[*corev1.Pod](w.api, tenant, load.name)
}

// runWorkloads plays the workloads' controllers and the scheduler.
func (w *world) runWorkloads() {
	for _, load := range w.workloads {
		wanted := slices.DeleteFunc(slices.Clone(load.claims), func(name string) bool {
			claim := w.api.claim(name)
			return load.idle || claim == nil || claim.DeletionTimestamp != nil
		})
		switch pod := w.podOf(load); {
		case pod == nil && len(wanted) > 0:
			w.api.add(byKubernetes, load.pod(wanted))
		case pod == nil || pod.DeletionTimestamp != nil:
		case !slices.Equal(claimsOf(pod), wanted):
			w.api.remove(byKubernetes, pod)
		case pod.Spec.NodeName == "":
			w.schedule(pod)
		case !load.budget && pod.Annotations[annBudget] != "":
			edit(w.api, byKubernetes, pod, func(pod *corev1.Pod) { delete(pod.Annotations, annBudget) })
		}
	}
}

func (load *workload) pod(claims []string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: tenant, Name: load.name,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: load.name, Controller: new(true)}},
	}}
	if load.budget {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annBudget, "true")
	}
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	return pod
}

func (w *world) schedule(pod *corev1.Pod) {
	fitting := slices.DeleteFunc(all[*corev1.Node](w.api), func(node *corev1.Node) bool {
		return !kube.Ready(node) || node.Spec.Unschedulable || kube.OutOfService(node) ||
			slices.ContainsFunc(claimsOf(pod), func(name string) bool { return !w.fits(w.api.claim(name), node) })
	})
	if len(fitting) == 0 {
		return
	}
	node, bound := fitting[0], true
	if len(fitting) > 1 {
		node = pick(w, fitting)
	}
	for _, name := range claimsOf(pod) {
		claim := w.api.claim(name)
		bound = bound && claim.Annotations[volume.AnnBindCompleted] != ""
		if kube.AwaitsNode(claim) {
			edit(w.api, byKubernetes, claim, func(c *corev1.PersistentVolumeClaim) {
				metav1.SetMetaDataAnnotation(&c.ObjectMeta, volume.AnnSelectedNode, node.Name)
			})
		}
	}
	if bound {
		edit(w.api, byKubernetes, pod, func(pod *corev1.Pod) { pod.Spec.NodeName = node.Name })
	}
}

func (w *world) fits(claim *corev1.PersistentVolumeClaim, node *corev1.Node) bool {
	if claim.Spec.VolumeName == "" {
		selected := claim.Annotations[volume.AnnSelectedNode]
		return selected == "" || selected == node.Name
	}
	pv := w.api.pv(claim.Spec.VolumeName)
	return pv != nil && storagehelpers.CheckNodeAffinity(pv, node.Labels) == nil
}
