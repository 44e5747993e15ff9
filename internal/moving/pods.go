package moving

import (
	"bytes"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/workload"
)

// PodsOf returns the pods that use any of the volumes.
func (p *Planner) PodsOf(volumes []volume.Volume) (pods []*corev1.Pod) {
	for i := range p.Pods {
		if slices.ContainsFunc(volumes, func(v volume.Volume) bool { return kube.Uses(&p.Pods[i], v.Claim) }) {
			pods = append(pods, &p.Pods[i])
		}
	}
	return pods
}

// Ephemeral reports whether the volume is one that Kubernetes deletes with its pod.
func (p *Planner) Ephemeral(v volume.Volume) bool {
	return slices.ContainsFunc(p.PodsOf([]volume.Volume{v}), func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Spec.Volumes, func(own corev1.Volume) bool { return own.Ephemeral != nil && pod.Name+"-"+own.Name == v.Claim.Name })
	})
}

// volumesOf returns the PVs that the pod's successor would need too.
func (p *Planner) volumesOf(pod *corev1.Pod) (pvs []*corev1.PersistentVolume) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		if pv, bound := p.Cache.VolumeOfClaim(pod.Namespace + "/" + v.PersistentVolumeClaim.ClaimName); bound {
			pvs = append(pvs, pv)
		}
	}
	return pvs
}

// Together returns those PVs, and all others of ours on a node's own disk that pods tie to them.
func (p *Planner) Together(pvs []string) []string {
	group := sets.New(pvs...)
	var claims []string
	for _, claim := range p.Cache.Claims.List() {
		if group.Has(claim.Spec.VolumeName) {
			claims = append(claims, claim.Namespace+"/"+claim.Name)
		}
	}
	movable := func(use workload.Use) bool {
		pv, bound := p.Cache.VolumeOfClaim(use.Claim)
		return !use.Ephemeral && bound && volume.MadeBy(pv, p.Cache.Provisioner) && !volume.FromPV(pv).Shared
	}
	for claim := range workload.Together(claims, p.Pods, movable).Claims {
		if pv, bound := p.Cache.VolumeOfClaim(claim); bound {
			group.Insert(pv.Name)
		}
	}
	return sets.List(group)
}

// checkPods refuses a node on which a pod of these volumes could not start. A pod without an owner does not come back, so it has no say.
func (p *Planner) checkPods(volumes []volume.Volume, node *corev1.Node) error {
	moving := p.PodsOf(volumes)
	for _, pod := range moving {
		if metav1.GetControllerOf(pod) == nil {
			continue
		}
		why := misfit(pod, node)
		if why == "" {
			why = p.heldBack(pod, volumes, node)
		}
		if why == "" {
			why = p.repelled(pod, moving, node)
		}
		if why != "" {
			return fmt.Errorf("%s could not run on %s, since %s", workload.Describe(pod), node.Name, why)
		}
	}
	return nil
}

func misfit(pod *corev1.Pod, node *corev1.Node) string {
	// The scheduler's binding leaves no entry in the managed fields.
	if slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:nodeName":`))
	}) {
		return "its template names a node"
	}
	if match, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !match {
		return "its nodeSelector or node affinity excludes that node"
	}
	taints := node.Spec.Taints
	if node.Spec.Unschedulable {
		taints = append(slices.Clip(taints), corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	for _, taint := range taints {
		tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Background(), &taint, true) }
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(pod.Spec.Tolerations, tolerates) {
			return "it does not tolerate the taint " + taint.ToString()
		}
	}
	return ""
}

func (p *Planner) heldBack(pod *corev1.Pod, volumes []volume.Volume, node *corev1.Node) string {
	for _, pv := range p.volumesOf(pod) {
		moves := slices.ContainsFunc(volumes, func(v volume.Volume) bool { return v.PV == pv.Name })
		if !moves && storagehelpers.CheckNodeAffinity(pv, node.Labels) != nil {
			return "its volume " + pv.Name + " cannot be used there"
		}
	}
	return ""
}

// repelled heeds required anti-affinity, the pod's own and that of the pods that are there.
func (p *Planner) repelled(pod *corev1.Pod, moving []*corev1.Pod, node *corev1.Node) string {
	for i := range p.Pods {
		other := &p.Pods[i]
		theirs, placed := p.Cache.Nodes.Get(other.Spec.NodeName)
		if placed && !slices.Contains(moving, other) && (repels(pod, other, node, theirs) || repels(other, pod, theirs, node)) {
			return "an anti-affinity keeps it away from " + workload.Describe(other)
		}
	}
	return ""
}

// repels takes a term's namespaceSelector to match every namespace, which errs towards refusing.
func repels(pod, other *corev1.Pod, own, theirs *corev1.Node) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		domain, labelled := own.Labels[term.TopologyKey]
		inScope := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) || len(term.Namespaces) == 0 && other.Namespace == pod.Namespace
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return labelled && theirs.Labels[term.TopologyKey] == domain && inScope && err == nil && selector.Matches(labels.Set(other.Labels))
	})
}

// LeftOut returns the volumes that are used together with those of some PVs, and are not among them.
func (p *Planner) LeftOut(pvs []string) (others []volume.Volume) {
	for _, name := range p.Together(pvs) {
		if pv, ok := p.Cache.Volumes.Get(name); ok && !slices.Contains(pvs, name) {
			others = append(others, volume.FromPV(pv))
		}
	}
	return others
}
