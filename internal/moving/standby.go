package moving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// This file chooses where a standby goes.

// StandbyNodes returns the nodes that could run the pods of a group of volumes on one node, with the best for its standby first: in another
// zone, then with the fewest replicas of the same workload, then with no taint, then with the least allocated. If there is none, it says why.
func (p *Planner) StandbyNodes(sources []volume.Volume) ([]*corev1.Node, error) {
	var refusals []error
	nodes := slices.DeleteFunc(p.otherNodes(sources[0].Node.Name), func(node *corev1.Node) bool {
		_, err := p.destination(node.Name, sources)
		refusals = append(refusals, err)
		return err != nil || kube.OutOfService(node)
	})
	if len(nodes) == 0 {
		return nil, cmp.Or(errors.Join(refusals...), errors.New("no other node is Ready and schedulable"))
	}
	var zone string
	if own, ok := p.Cache.Nodes.Get(sources[0].Node.Name); ok {
		zone = own.Labels[corev1.LabelTopologyZone]
	}
	ranks := map[string][]float64{}
	for _, node := range nodes {
		var sameZone, allocated float64
		if node.Labels[corev1.LabelTopologyZone] == zone {
			sameZone = 1
		}
		for _, v := range slices.Concat(p.Cache.OurVolumesOn(node), p.Cache.StandbysOn(node)) {
			allocated += float64(v.Bytes)
		}
		ranks[node.Name] = []float64{sameZone, float64(p.replicasOn(node.Name, sources)), float64(min(len(node.Spec.Taints), 1)), allocated}
	}
	slices.SortStableFunc(nodes, func(a, b *corev1.Node) int { return slices.Compare(ranks[a.Name], ranks[b.Name]) })
	return nodes, nil
}

// CheckStandbyNode says why the pods of some volumes could not run on the node that has their standby. What passes by itself, such as a
// cordon or a reboot, does not count.
func (p *Planner) CheckStandbyNode(sources []volume.Volume, node *corev1.Node) error {
	node = node.DeepCopy()
	node.Spec.Unschedulable = false
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, "node.kubernetes.io/") })
	return p.checkPods(sources, node)
}

// PlaceStandbys returns a standby on the node for each volume, with neither ID nor group. Later plans count on them.
// One that is Prepared was found there, as after a restore of etcd.
func (p *Planner) PlaceStandbys(ctx context.Context, sources []volume.Volume, node *corev1.Node) (standbys []volume.Standby, err error) {
	for _, source := range sources {
		standby, err := p.placeStandby(ctx, source, node)
		if err != nil {
			return nil, fmt.Errorf("on %s, for claim %s: %w", node.Name, source.Claim, err)
		}
		standbys = append(standbys, standby)
	}
	return standbys, nil
}

// placeStandby gives a standby its volume's path. Where an earlier copy stays in the way, it gives it another name.
func (p *Planner) placeStandby(ctx context.Context, source volume.Volume, node *corev1.Node) (volume.Standby, error) {
	renamed := source
	renamed.Path = path.Join(source.Base, volume.DefaultName(fmt.Sprintf("%s-standby-%d", source.PV, source.Epoch), source.Claim.Namespace, source.Claim.Name))
	usual, err := p.places(source, node, "")
	if err != nil {
		return volume.Standby{}, err
	}
	others, err := p.places(renamed, node, "")
	if err != nil {
		return volume.Standby{}, err
	}
	if usual[0].EnforceSize && !p.AllowQuotas {
		return volume.Standby{}, task.ErrQuotasNotAllowed
	}
	all := slices.Concat(usual, others)
	d, err := p.disksOf(ctx, node.Name, nil, all)
	if err != nil {
		return volume.Standby{}, err
	}
	existing := slices.DeleteFunc(all, func(v volume.Volume) bool { return d.at[v.Path].Missing })
	if standby, found, err := p.findStandby(ctx, source, existing); found || err != nil {
		return standby, err
	}
	for i, target := range usual {
		// A copy that is about to be archived or removed is waited for.
		if !d.at[target.Path].Missing && !p.isLeaving(target) {
			usual[i] = others[i]
		}
	}
	target, used, err := p.roomiest(ctx, d, source, usual, nil)
	if err != nil {
		return volume.Standby{}, err
	}
	d.planned[d.filesystem(target)] += need(target, used)
	target.Epoch, target.HasMetadata = source.Epoch, true
	return volume.Standby{Copy: target}, nil
}

// isLeaving reports whether a stand-in is to clear a directory of the same volume.
func (p *Planner) isLeaving(target volume.Volume) bool {
	return slices.ContainsFunc(p.Cache.Volumes.StandingInFor(target.PV), func(pv *corev1.PersistentVolume) bool {
		return volume.Reclaimable(pv) && volume.FromPV(pv).SamePlace(target)
	})
}

// findStandby looks whether one of some directories is a standby of the volume that nothing records.
func (p *Planner) findStandby(ctx context.Context, source volume.Volume, existing []volume.Volume) (_ volume.Standby, found bool, err error) {
	existing = slices.DeleteFunc(existing, func(v volume.Volume) bool { return p.checkFree(v) != nil })
	if len(existing) == 0 {
		return volume.Standby{}, false, nil
	}
	seen := p.finder().Ask(ctx, []string{existing[0].Node.Name}, nil, &wire.Search{PV: source.PV})
	for _, c := range seen.Of(source.PV) {
		if c.Epoch > source.Epoch {
			return volume.Standby{}, false, fmt.Errorf("the disks are ahead of the cluster: %s is %s at epoch %d", c.Where(), c.Role, c.Epoch)
		}
		i := slices.IndexFunc(existing, c.Is)
		if i < 0 || c.Role != wire.Standby || existing[i].EnforceSize != (c.LimitID != "") {
			continue
		}
		// Without a size, it is given the volume's limit again.
		at := existing[i]
		at.Epoch, at.HasMetadata, at.LimitID, at.Bytes = c.Epoch, true, c.LimitID, 0
		return volume.Standby{Copy: at, Prepared: true}, true, nil
	}
	return volume.Standby{}, false, seen.Incomplete()
}
