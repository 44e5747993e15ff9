// Package moving plans moves: which volumes go together, where to, and whether they may.
// The controller and the admin's commands both ask it. It changes nothing.
package moving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
)

// Planner remembers what it has seen of the nodes' disks, and the plans that were accepted. It is for one goroutine.
type Planner struct {
	ownership.State
	Config      config.Config
	Runner      task.Runner
	AllowQuotas bool
	// Pods are those that workload.Pods returns.
	Pods []corev1.Pod

	disks map[string]*disks
	// proofs holds, by PV name, whether its directory has proved to be the volume.
	proofs map[string]error
}

// Plan returns the move that a request on a PV stands for, or why it is refused.
func (p *Planner) Plan(ctx context.Context, pv string, request move.Request) (move.Move, error) {
	if request.Failover {
		return p.planFailover(ctx, pv, request)
	}
	request.DataIsThere = request.DataIsThere || request.Promote
	m := move.Move{Request: request, Phase: move.Preparing}
	sources, err := p.sources(pv, &m.Request)
	if err != nil {
		return m, err
	}
	node, err := p.destination(m.Node, sources)
	if err != nil {
		return m, err
	}
	if m.Volumes, err = p.toStandbys(m.Request, sources); err != nil || len(m.Volumes) > 0 {
		m.ToStandby = true
		return m, err
	}
	taken := map[string]int64{}
	for i, source := range sources {
		base := request.With[source.PV]
		if i == 0 {
			base = request.Path
		}
		v, err := p.place(ctx, m.Request, source, node, base, taken)
		if err != nil {
			return m, fmt.Errorf("claim %s: %w", source.Claim, err)
		}
		m.Volumes = append(m.Volumes, v)
	}
	return m, nil
}

// destination returns the node of that name, or why the volumes cannot go there.
func (p *Planner) destination(name string, sources []volume.Volume) (*corev1.Node, error) {
	node, ok := p.Cache.Nodes.Get(name)
	switch {
	case !ok:
		return nil, fmt.Errorf("there is no node %q", name)
	case !kube.Ready(node):
		return nil, fmt.Errorf("node %s is not Ready", node.Name)
	case !slices.ContainsFunc(sources, func(v volume.Volume) bool { return v.Node.Name != node.Name }):
		return node, nil
	case kube.UnderPressure(node):
		return nil, fmt.Errorf("node %s is under pressure, so no workload could start there", node.Name)
	}
	return node, p.checkPods(sources, node)
}

// sources returns the volumes that the request names, and those that must go with them. It fills in the request's node.
//
// If any volume changes its node, its whole group ends up there, from however many nodes. Those that are there already stay as they are,
// unless the request gives them another disk.
func (p *Planner) sources(pv string, request *move.Request) (sources []volume.Volume, err error) {
	first, err := p.Source(pv, request.DataIsThere)
	if err != nil {
		return nil, err
	}
	node := cmp.Or(request.Node, first.Node.Name)
	names := slices.AppendSeq([]string{pv}, maps.Keys(request.With))
	names = slices.AppendSeq(names, maps.Keys(request.Snapshots))
	changesNode := first.Node.Name != node || slices.ContainsFunc(names[1:], func(name string) bool { return p.NodeOf(name) != node })
	standby, _ := p.StandbyOf(pv)
	switch {
	case changesNode && standby.Copy.Node.Name == node && (request.Failover || request.HasLastPass()):
		names = p.SyncedTogether(names)
	case changesNode:
		names = p.Together(names)
	}
	slices.Sort(names)
	sources = []volume.Volume{first}
	for _, name := range slices.Compact(names) {
		if name == pv || (changesNode || request.Promote) && !request.RollsBack() && p.staysOn(node, name, request.With[name]) {
			continue
		}
		source, err := p.Source(name, request.DataIsThere)
		if err != nil {
			return nil, fmt.Errorf("%w; it would have to move with claim %s", err, first.Claim)
		}
		if request.Node == "" && source.Node.Name != node {
			return nil, fmt.Errorf("claim %s is on %s and claim %s on %s; name the node that both are to be on, or change the disk of each by itself",
				first.Claim, node, source.Claim, source.Node.Name)
		}
		sources = append(sources, source)
	}
	request.Node = node
	return sources, nil
}

// NodeOf returns the present name of the node that has a PV's volume, or "" if there is none.
func (p *Planner) NodeOf(name string) string {
	pv, ok := p.Cache.OurVolume(name)
	if !ok {
		return ""
	}
	node, err := p.Cache.Nodes.Locate(volume.FromPV(pv).Node)
	if err != nil {
		return ""
	}
	return node.Name
}

// staysOn reports whether a PV's volume is settled on the node, and in the base if one is given.
func (p *Planner) staysOn(node, name, base string) bool {
	pv, ok := p.Cache.OurVolume(name)
	if _, moving := p.Cache.MoveOf(name); !ok || moving || p.NodeOf(name) != node {
		return false
	}
	own, _ := volume.RemovalBase(volume.FromPV(pv), p.Config)
	return base == "" || path.Clean(base) == own
}

// Source returns a PV's volume, with its base and its node's present name, or why it cannot be moved anywhere.
func (p *Planner) Source(name string, dataIsThere bool) (volume.Volume, error) {
	pv, ok := p.Cache.OurVolume(name)
	if !ok || volume.PathOf(pv) == "" {
		return volume.Volume{}, fmt.Errorf("PV %s is not a volume of provisioner %s", name, p.Cache.Provisioner)
	}
	v := volume.FromPV(pv)
	claim, bound := p.Cache.Claim(v.Claim)
	_, moving := p.Cache.MoveOf(name)
	var err error
	switch {
	case moving, volume.Fenced(pv) && volume.DiskStateOf(pv) != volume.Outdated:
		err = errors.New("it is being moved already")
	case !bound || pv.Status.Phase != corev1.VolumeBound:
		return v, fmt.Errorf("PV %s is %s, and only a volume that has a claim is moved", name, pv.Status.Phase)
	case pv.DeletionTimestamp != nil || claim.DeletionTimestamp != nil:
		err = errors.New("it is being deleted")
	case p.Ephemeral(v):
		err = errors.New("it is an ephemeral volume, which ends with its pod")
	case v.Shared:
		err = errors.New("it is on a shared filesystem, which every node has already")
	case claim.Spec.Resources.Requests.Storage().Cmp(*pv.Spec.Capacity.Storage()) > 0 && v.LimitID != "" && !dataIsThere:
		err = errors.New("its expansion has not finished")
	default:
		err = p.locate(&v, dataIsThere)
	}
	if err != nil {
		return v, fmt.Errorf("claim %s: %w", v.Claim, err)
	}
	return v, nil
}

func (p *Planner) locate(v *volume.Volume, dataIsThere bool) (err error) {
	if v.Base, err = volume.RemovalBase(*v, p.Config); err != nil {
		return fmt.Errorf("its directory is not ours to remove: %w", err)
	}
	node, err := p.Cache.Nodes.Locate(v.Node)
	if err == nil {
		*v = v.On(node)
	}
	switch {
	case dataIsThere:
	case err != nil:
		return fmt.Errorf("it is at %s: %w; if the disk is in another node now, use --data-is-there", v.Where(), err)
	case !kube.Ready(node):
		return fmt.Errorf("its node %s is not Ready; if the disk is in another node now, use --data-is-there", node.Name)
	}
	if v.Node.LabelKey == "" {
		// The PVs that stand in for it need a label, and this one names its node by a field.
		if node == nil {
			return errors.New("the node affinity of its PV does not name one node by a label")
		}
		v.Node.LabelKey, v.Node.LabelValue = corev1.LabelHostname, node.Labels[corev1.LabelHostname]
	}
	return p.Alone(ownership.Directory{Volume: *v})
}

// Class returns a volume's class as it is today. One that has been deleted has no parameters.
func Class(cache *kube.Cache, v volume.Volume) (storageclass.Class, error) {
	sc, ok := cache.Classes.Get(v.Class)
	if !ok {
		sc = &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: v.Class}, Parameters: map[string]string{"nodeAffinityKey": v.Node.LabelKey}}
	}
	return storageclass.Parse(sc)
}

// targets returns the places that a volume could move to on a node, which leaves out the one that it has.
func (p *Planner) targets(source volume.Volume, node *corev1.Node, base string) ([]volume.Volume, error) {
	places, err := p.places(source, node, base)
	if err != nil {
		return nil, err
	}
	targets := slices.DeleteFunc(places, func(v volume.Volume) bool { return v.SamePlace(source) && v.Node.Label() == source.Node.Label() })
	if len(targets) == 0 {
		return nil, fmt.Errorf("it is at %s already", source.Where())
	}
	return targets, nil
}

// places returns those that a volume could have on a node at its next epoch: in the given base, or else in any of its class's.
func (p *Planner) places(source volume.Volume, node *corev1.Node, base string) (places []volume.Volume, err error) {
	class, err := Class(p.Cache, source)
	if err != nil {
		return nil, err
	}
	storage, err := p.Config.Storage(source.Class)
	if err != nil {
		return nil, err
	}
	if base != "" {
		if known := storage.PathsFor(node.Name, node.Labels); !slices.Contains(known, path.Clean(base)) {
			return nil, fmt.Errorf("%q is not among the paths of node %s in nodePathMap, which are %q for class %s", base, node.Name, known, source.Class)
		}
		class.NodePath = base
	}
	bases, err := class.BasesOn(node, storage)
	if err != nil {
		return nil, err
	}
	key := class.NodeAffinityKey
	if old, ok := p.Cache.Nodes.Get(source.Node.Name); ok && old.Name != node.Name && old.Labels[key] == node.Labels[key] {
		// A label that both nodes have, such as a zone, would let a pod start on the old directory.
		key = corev1.LabelHostname
	}
	for _, base := range bases {
		target := source.On(node)
		target.UID, target.Base, target.LimitID, target.Epoch, target.Since = "", base, "", source.Epoch+1, 0
		target.Node.LabelKey, target.Node.LabelValue = key, node.Labels[key]
		target.RequireBase, target.RequireRoom = source.RequireBase || class.RequireBase, source.RequireRoom || class.RequireRoom
		target.EnforceSize = source.EnforceSize || class.EnforceSize
		if target.Path, err = volume.Join(base, source.Dir(), p.Config.BasePaths()); err != nil {
			return nil, err
		}
		places = append(places, target)
	}
	return places, nil
}

// place chooses the target with the most free space. taken holds, by filesystem, what the move's other volumes need.
func (p *Planner) place(ctx context.Context, request move.Request, source volume.Volume, node *corev1.Node, base string, taken map[string]int64) (move.Volume, error) {
	if request.RollsBack() {
		return p.rollBack(ctx, request, source, node)
	}
	if request.DataIsThere {
		return p.adopt(ctx, request, source, node, base)
	}
	v := move.Volume{Source: source}
	targets, err := p.targets(source, node, base)
	if err != nil {
		return v, err
	}
	if err := p.prove(ctx, source); err != nil {
		return v, err
	}
	if targets[0].EnforceSize && !p.AllowQuotas {
		return v, task.ErrQuotasNotAllowed
	}
	d, err := p.disksOf(ctx, node.Name, nil, targets)
	if err != nil {
		return v, err
	}
	if v.Target, v.Used, err = p.roomiest(ctx, d, source, targets, taken); err != nil {
		return v, err
	}
	taken[d.filesystem(v.Target)] += need(v.Target, v.Used)
	return v, nil
}

// roomiest returns the target with the most free space of those that can hold the source's copy, and the bytes that this takes there.
func (p *Planner) roomiest(ctx context.Context, d *disks, source volume.Volume, targets []volume.Volume, taken map[string]int64) (best volume.Volume, takes int64, err error) {
	used, err := p.used(ctx, source)
	if err != nil {
		return best, 0, err
	}
	var refusals []error
	most := int64(-1)
	for _, target := range targets {
		free := d.free(target) - taken[d.filesystem(target)]
		if err := p.checkTarget(d, source, target, free, used); err != nil {
			refusals = append(refusals, err)
		} else if free > most {
			best, takes, most = target, used.on(d.at[target.Path]), free
		}
	}
	if most < 0 {
		return best, 0, errors.Join(refusals...)
	}
	return best, takes, nil
}

// checkTarget says why a place, with so many bytes free, cannot hold the source's copy.
func (p *Planner) checkTarget(d *disks, source, target volume.Volume, free int64, used footprint) error {
	takes := used.on(d.at[target.Path])
	if target.EnforceSize && !source.EnforceSize && takes > source.Bytes {
		return fmt.Errorf("it holds %s, more than the limit that its class would give it; expand the claim first", size(takes))
	}
	if target.EnforceSize && takes > max(source.Bytes, used.stored) {
		return fmt.Errorf("it would take %s in %s on %s, which does not compress, and that is more than its limit; expand the claim first",
			size(takes), target.Base, target.Node.Name)
	}
	if err := p.checkFree(target); err != nil {
		return err
	}
	return d.check(target, free, need(target, takes))
}

// checkFree refuses a directory that another volume has, even one that a new claim could share.
func (p *Planner) checkFree(target volume.Volume) error {
	if err := p.Alone(ownership.Directory{Volume: target}); err != nil {
		return fmt.Errorf("the target is taken: %w", err)
	}
	return nil
}

func need(target volume.Volume, used int64) int64 {
	if target.RequireRoom {
		return max(used, target.Bytes)
	}
	return used
}

// Accept has later plans count on this one's having been carried out.
func (p *Planner) Accept(m move.Move) {
	for _, v := range m.Volumes {
		// The plan of a rollback has counted itself, and a standby takes its space already.
		if d := p.disks[m.Node]; m.HasLastPass() && !m.ToStandby {
			d.planned[d.filesystem(v.Target)] += need(v.Target, v.Used)
		}
	}
	for _, pod := range p.PodsOf(m.Sources()) {
		pod.Spec.NodeName = m.Node
	}
}
