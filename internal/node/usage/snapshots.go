//go:build linux

package usage

import (
	"context"
	"os"
	"path"
	"slices"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/snapshots"
)

// ListSnapshots reports those of each base that the search asks for.
func ListSnapshots(ctx context.Context, hostRoot string, wanted []wire.Base, search wire.SnapshotSearch) wire.Report {
	bases := describeBases(hostRoot, wanted)
	for _, b := range bases {
		if b.readable() {
			b.fail(b.listSnapshots(ctx, search))
		}
	}
	return reportOf(bases)
}

func (b *base) hasSnapshots() bool {
	_, err := os.Lstat(path.Join(b.local, wire.SnapshotStore))
	return err == nil
}

func (b *base) listSnapshots(ctx context.Context, search wire.SnapshotSearch) error {
	found, err := snapshots.List(b.local)
	if err != nil {
		return err
	}
	if search.ID != "" {
		found = slices.DeleteFunc(found, func(s wire.FoundSnapshot) bool { return s.ID != search.ID })
		for i := range found {
			// The answer then fits in the pod's status.
			found[i].Volume.Claim.Labels, found[i].Volume.Claim.Annotations, found[i].Annotations = nil, nil, nil
		}
	}
	if b.report.Snapshots = found; !search.Measure || len(found) == 0 {
		return nil
	}
	var volumes []*fstree.Dir
	for _, v := range b.Volumes {
		if v.Proof == nil || !slices.ContainsFunc(found, func(s wire.FoundSnapshot) bool { return s.Volume.PV == v.Proof.PV }) {
			continue
		}
		b.withVolume(v.Dir, func(_, dir *fstree.Dir) {
			if own, err := dir.Descend(nil); err == nil {
				volumes = append(volumes, own)
			}
		})
	}
	inBackground(func() { b.report.SnapshotBytes, err = snapshots.Measure(ctx, b.local, found, volumes) })
	for _, dir := range volumes {
		dir.Close()
	}
	return err
}
