package moving

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// This file plans a rollback: a move to a new directory on the volume's own node, which is filled from a snapshot.

func (p *Planner) rollBack(ctx context.Context, request move.Request, source volume.Volume, node *corev1.Node) (move.Volume, error) {
	v := move.Volume{Source: source}
	name := request.Snapshots[source.PV]
	if name == "" || source.Node.Name != node.Name {
		return v, fmt.Errorf("a rollback names a snapshot for each of its volumes, and leaves them on their node, %s", source.Node.Name)
	}
	from, err := p.Cache.ReadySnapshot(source.Claim.Namespace+"/"+name, metav1.Now())
	switch {
	case err != nil:
		return v, err
	case from.Claim.String() != source.Claim.String():
		return v, fmt.Errorf("VolumeSnapshot %s is of claim %s", name, from.Claim)
	case from.Bytes() > source.Bytes:
		return v, fmt.Errorf("VolumeSnapshot %s is of a volume of %s; expand the claim first", name, size(from.Bytes()))
	}
	if err := p.prove(ctx, source); err != nil {
		return v, err
	}
	found, disk, err := p.lookAt(ctx, from)
	if err != nil {
		return v, fmt.Errorf("VolumeSnapshot %s: %w", name, err)
	}
	takes := func(target wire.BaseReport) int64 {
		if from.Node.Name == node.Name && target.Filesystem == disk.Filesystem && disk.Changes == wire.ByExtents {
			// The new directory shares its blocks with the snapshot.
			return 0
		}
		return found.UsedBytes
	}
	if v.Target, err = p.beside(ctx, source, node, cmp.Or(request.ID, "new"), takes); err != nil {
		return v, err
	}
	v.Target.Copy = ""
	v.Snapshot, v.Used = &from.Stored, takes(p.disks[node.Name].at[v.Target.Path])
	v.Chosen = fmt.Sprintf("snapshot %s of %s", name, snapshot.TakenAt(from.Content).Format(time.RFC3339))
	return v, nil
}

// lookAt has a snapshot's node show that it is whole, before a workload is stopped for it.
func (p *Planner) lookAt(ctx context.Context, from kube.ReadySnapshot) (wire.FoundSnapshot, wire.BaseReport, error) {
	look := task.LocateSnapshot(from.Tree())
	look.Action = task.Plan
	result, err := p.Runner.Run(ctx, look, nil)
	if err != nil {
		return wire.FoundSnapshot{}, wire.BaseReport{}, err
	}
	found, err := snapshot.FoundIn(result.Report, from.Stored)
	if err != nil {
		return found, wire.BaseReport{}, err
	}
	return found, result.Report.Bases[0], nil
}
