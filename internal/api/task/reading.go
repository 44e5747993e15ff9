package task

import (
	"path"
	"slices"
	"time"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// This file has the tasks that read a volume in use, and the one that cleans up after them.

// ForExport returns the task that serves a volume as a stream.
func ForExport(v volume.Volume, metadata *wire.Metadata, stream wire.Stream) Task {
	v.RequireBase = true
	t := On(Export, v, wire.Export)
	t.Request.Metadata, t.Request.Stream, t.Request.Snapshot = metadata, &stream, v.IsSubvolume()
	if !v.IsSnapshot() {
		t.Request.Proof = new(v.Proof())
	}
	return t
}

// ForGroupExport returns the task that serves the stream's Group, which describes these volumes.
func ForGroupExport(volumes []volume.Volume, stream wire.Stream) Task {
	first := volumes[0]
	first.RequireBase = true
	t := On(Export, first, wire.ExportGroup)
	t.Request.Stream = &stream
	t.Request.Snapshot = !slices.ContainsFunc(volumes, func(v volume.Volume) bool { return !v.IsSubvolume() })
	return t
}

// WithPause returns an export, or the create of a clone, whose reader may pause the workload as given.
func (t Task) WithPause(pause *wire.Pause) Task {
	switch {
	case t.Sender != nil:
		t.Sender = new(t.Sender.WithPause(pause))
	case slices.Contains(t.Steps, Step{Verb: wire.Relimit}):
		// The copy is then an init container, beside which no watchdog can run.
		t.Request.Pause = &wire.Pause{Forbidden: "no snapshot could be made of the subvolume; stop the workload first"}
	default:
		t.Request.Pause = pause
	}
	return t
}

// tidyWithin bounds the wait for a node that is down. The removal of a million files takes about as long.
const tidyWithin = 2 * time.Minute

// ForTidy returns the task that thaws what a lost helper has frozen on a volume's node, and removes what copies of the volume
// have left aside. For a volume without a PV, it removes only what no copy or move can need any more.
func ForTidy(v volume.Volume, subject string) Task {
	folder := volume.Volume{Node: v.Node, Shared: v.Shared, Base: v.Root(), Path: path.Join(v.Root(), wire.SnapshotDir)}
	folder.RequireBase = true
	t := On(Tidy, folder, wire.Tidy).Within(tidyWithin)
	t.Subject, t.Request.Owner, t.Urgent = subject, v.PV, true
	return t
}
