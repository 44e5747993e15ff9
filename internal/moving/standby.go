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
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

// This file chooses where a standby goes.

// ErrOldCopyLeaving says that a standby waits for its path. The stand-in that has it tells of what holds that up.
var ErrOldCopyLeaving = errors.New("an earlier copy of the volume is still to be archived or removed")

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

// SyncedTogether is Together for standbys. A volume that no pod uses stays with those that it has been synced with: its pod may only be
// away, as when an operator makes it again, or when it has been deleted with its node.
func (p *Planner) SyncedTogether(pvs []string) []string {
	for {
		pvs = p.Together(pvs)
		var idle []string
		for _, name := range pvs {
			for _, other := range p.syncedWith(name) {
				if !slices.Contains(pvs, other) && (p.isIdle(name) || p.isIdle(other)) {
					idle = append(idle, other)
				}
			}
		}
		if len(idle) == 0 {
			return pvs
		}
		pvs = append(pvs, idle...)
	}
}

// syncedWith returns the PVs, a volume's own among them, whose claims are to stay and whose standbys are recorded as one group with its own.
func (p *Planner) syncedWith(name string) (pvs []string) {
	pv, ok := p.Cache.OurVolume(name)
	if !ok {
		return nil
	}
	own, ok := volume.StandbyOf(pv)
	if !ok {
		return nil
	}
	for _, other := range p.Cache.SyncedAs(own) {
		claim, bound := p.Cache.Claim(volume.FromPV(other).Claim)
		if bound && claim.DeletionTimestamp == nil && p.NodeOf(other.Name) == p.NodeOf(name) {
			pvs = append(pvs, other.Name)
		}
	}
	return pvs
}

func (p *Planner) isIdle(name string) bool {
	pv, ok := p.Cache.OurVolume(name)
	return ok && len(p.PodsOf([]volume.Volume{volume.FromPV(pv)})) == 0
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
	// If the PV's affinity matches this node too, as that to a zone does, a pod could start on a standby that had the volume's path.
	matches := node.Labels[source.Node.LabelKey] == source.Node.LabelValue
	// This comes before the look at the disk, which would be out of date if the copy left in between.
	if !matches && slices.ContainsFunc(usual, p.isLeaving) {
		return volume.Standby{}, ErrOldCopyLeaving
	}
	all := slices.Concat(usual, others)
	d, err := p.disksOf(ctx, node.Name, nil, all)
	if err != nil {
		return volume.Standby{}, err
	}
	inTheWay := slices.ContainsFunc(all, func(v volume.Volume) bool { return !d.at[v.Path].Missing })
	if standby, found, err := p.findStandby(ctx, source, node, inTheWay); found || err != nil {
		return standby, err
	}
	for i, target := range usual {
		if matches || !d.at[target.Path].Missing {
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

// findStandby looks whether the node has a standby of the volume that nothing records, under whatever name.
// A disk that does not answer is an error only if a directory is in the way, since that may be the one.
func (p *Planner) findStandby(ctx context.Context, source volume.Volume, node *corev1.Node, inTheWay bool) (_ volume.Standby, found bool, err error) {
	seen := p.finder().Ask(ctx, []string{node.Name}, nil, &wire.Search{})
	if slices.ContainsFunc(seen.Of(source.PV), func(c copies.Copy) bool { return c.Role == wire.Standby }) {
		// Only a copy that is measured shows its size limit.
		seen = p.finder().Ask(ctx, []string{node.Name}, nil, &wire.Search{PV: source.PV})
	}
	for _, c := range seen.Of(source.PV) {
		if c.Epoch > source.Epoch {
			return volume.Standby{}, false, fmt.Errorf("the disks are ahead of the cluster: %s is %s at epoch %d", c.Where(), c.Role, c.Epoch)
		}
		if at, ok := p.asStandby(source, node, c); ok {
			return volume.Standby{Copy: at, Prepared: true}, true, nil
		}
	}
	if inTheWay {
		return volume.Standby{}, false, seen.Incomplete()
	}
	return volume.Standby{}, false, nil
}

// asStandby returns the place of a copy, if that can go on as the volume's standby.
func (p *Planner) asStandby(source volume.Volume, node *corev1.Node, c copies.Copy) (volume.Volume, bool) {
	source.Base, source.Path = c.Base, c.Path
	places, err := p.places(source, node, c.Base)
	if err != nil || c.Role != wire.Standby || c.Archived() {
		return volume.Volume{}, false
	}
	// Without a size, it is given the volume's limit again.
	at := places[0]
	at.Epoch, at.HasMetadata, at.LimitID, at.Bytes = c.Epoch, true, c.LimitID, 0
	return at, at.EnforceSize == (c.LimitID != "") && p.checkFree(at) == nil
}
