package moving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// ErrNodeDown says that a node is gone, or not Ready.
var ErrNodeDown = errors.New("is not a node that is Ready")

// Incoming returns a new directory for about so many bytes that are to take the place of a volume's data. It has the volume's epoch
// until it is promoted. It lies beside the volume if it can, and else where there is the most free space. Later plans count on it.
func (p *Planner) Incoming(ctx context.Context, source volume.Volume, nodeName, id string, bytes int64) (volume.Volume, error) {
	node, ok := p.Cache.Nodes.Get(nodeName)
	if !ok || !p.Cache.Nodes.IsReady(nodeName) {
		return source, fmt.Errorf("%.300q %w", nodeName, ErrNodeDown)
	}
	chosen, err := p.beside(ctx, source, node, id, func(wire.BaseReport) int64 { return bytes })
	chosen.Epoch = source.Epoch
	return chosen, err
}

// beside is Incoming for a directory at the volume's next epoch. takes returns the bytes that its data needs on a disk.
func (p *Planner) beside(ctx context.Context, source volume.Volume, node *corev1.Node, id string, takes func(wire.BaseReport) int64) (volume.Volume, error) {
	renamed := source
	renamed.Path = path.Join(source.Base, volume.DefaultName(source.PV+"-"+id, source.Claim.Namespace, source.Claim.Name))
	targets, err := p.places(renamed, node, "")
	if err != nil {
		return source, err
	}
	if targets[0].EnforceSize && !p.AllowQuotas {
		return source, task.ErrQuotasNotAllowed
	}
	d, err := p.disksOf(ctx, node.Name, nil, targets)
	if err != nil {
		return source, err
	}
	var refusals []error
	targets = slices.DeleteFunc(targets, func(target volume.Volume) bool {
		err := d.check(target, d.free(target), need(target, takes(d.at[target.Path])))
		refusals = append(refusals, err)
		return err != nil
	})
	if len(targets) == 0 {
		return source, errors.Join(refusals...)
	}
	chosen := slices.MaxFunc(targets, func(a, b volume.Volume) int { return cmp.Compare(d.free(a), d.free(b)) })
	if i := slices.IndexFunc(targets, func(v volume.Volume) bool { return v.Base == source.Base && node.Name == source.Node.Name }); i >= 0 {
		chosen = targets[i]
	}
	d.planned[d.filesystem(chosen)] += need(chosen, takes(d.at[chosen.Path]))
	return chosen, nil
}
