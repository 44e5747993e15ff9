package task

import (
	"slices"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// ForSnapshots returns the task that takes a snapshot of each of some volumes of one node, all at one instant.
// Its subject is the ID of the first.
func ForSnapshots(volumes []volume.Volume, snapshots []wire.SnapshotMetadata) Task {
	first := volumes[0]
	first.RequireBase = true
	t := On(Snapshot, first, wire.TakeSnapshots)
	t.Subject = snapshots[0].ID
	t.Request.Snapshot = !slices.ContainsFunc(volumes, func(v volume.Volume) bool { return !v.IsSubvolume() })
	for i, v := range volumes {
		t.Request.Snapshots = append(t.Request.Snapshots, wire.SnapshotSource{Base: v.Root(), Path: v.Path, Proof: v.Proof(), Metadata: snapshots[i]})
	}
	return t
}

// ForSnapshotRemoval returns the task that removes the snapshot which has this tree.
func ForSnapshotRemoval(tree volume.Volume) Task {
	tree.RequireBase = true
	return On(RemoveSnapshot, tree, wire.RemoveSnapshot)
}

// LocateSnapshot returns the task whose report's only base lists the snapshot which has this tree, if that is there.
func LocateSnapshot(tree volume.Volume) Task {
	t := Observe(FindSnapshot, wire.ListSnapshots, tree.Node.Name, []wire.Base{{Path: tree.Base}}, 0)
	t.Subject, t.Request.Path, t.Request.SnapshotSearch.ID = tree.PV, tree.Path, tree.PV
	return t.Within(locateTimeout)
}
