package moving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// Survey looks at once at all that plans for these volumes of one node will ask about. What fails here fails again, by name, in a plan.
func (p *Planner) Survey(ctx context.Context, sources []volume.Volume) {
	if len(sources) == 0 {
		return
	}
	_, _ = p.disksOf(ctx, sources[0].Node.Name, sources, nil)
	for _, node := range p.otherNodes(sources[0].Node.Name) {
		var targets []volume.Volume
		for _, source := range sources {
			some, _ := p.targets(source, node, "")
			targets = append(targets, some...)
		}
		_, _ = p.disksOf(ctx, node.Name, nil, targets)
	}
}

func (p *Planner) otherNodes(than string) []*corev1.Node {
	nodes := slices.DeleteFunc(p.Cache.Nodes.List(), func(node *corev1.Node) bool {
		return node.Name == than || !kube.Ready(node) || node.Spec.Unschedulable || kube.Windows(node)
	})
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// Choose is Plan to the best other node: that of the standby, then the one that has most of the volume's group already, then the one with the fewest
// replicas of the same workload, then with no taint, then with the most free space.
func (p *Planner) Choose(ctx context.Context, source volume.Volume, request move.Request) (move.Move, error) {
	var plans []move.Move
	var refusals []error
	for _, node := range p.otherNodes(source.Node.Name) {
		request.Node = node.Name
		if m, err := p.Plan(ctx, source.PV, request); err == nil && m.ToStandby {
			return m, nil
		} else if err == nil {
			plans = append(plans, m)
		} else {
			refusals = append(refusals, fmt.Errorf("to %s: %w", node.Name, err))
		}
	}
	if len(plans) == 0 {
		return move.Move{}, cmp.Or(errors.Join(refusals...), errors.New("no other node is Ready and schedulable"))
	}
	taints := func(m move.Move) int {
		node, _ := p.Cache.Nodes.Get(m.Node)
		return min(len(node.Spec.Taints), 1)
	}
	free := func(m move.Move) int64 { return p.disks[m.Node].free(m.Volumes[0].Target) }
	return slices.MinFunc(plans, func(a, b move.Move) int {
		return cmp.Or(
			cmp.Compare(len(a.Volumes), len(b.Volumes)), cmp.Compare(p.replicasOn(a.Node, a.Sources()), p.replicasOn(b.Node, b.Sources())),
			cmp.Compare(taints(a), taints(b)), cmp.Compare(free(b), free(a)),
		)
	}), nil
}

// replicasOn counts the pods on a node that belong to the same workloads as those of some volumes.
func (p *Planner) replicasOn(node string, volumes []volume.Volume) (count int) {
	for _, pod := range p.PodsOf(volumes) {
		owner := metav1.GetControllerOf(pod)
		for i := range p.Pods {
			if theirs := metav1.GetControllerOf(&p.Pods[i]); owner != nil && theirs != nil && theirs.UID == owner.UID && p.nodeOfPod(&p.Pods[i]) == node {
				count++
			}
		}
	}
	return count
}

// nodeOfPod returns where a pod runs or, by its volumes, will run.
func (p *Planner) nodeOfPod(pod *corev1.Pod) string {
	for _, pv := range p.volumesOf(pod) {
		if node, err := p.Cache.Nodes.Locate(volume.FromPV(pv).Node); err == nil && pod.Spec.NodeName == "" {
			return node.Name
		}
	}
	return pod.Spec.NodeName
}
