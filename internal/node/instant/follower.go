//go:build linux

package instant

import (
	"io"

	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
)

// Follower sends one instant of a volume after another to the same target, at the cost of what has changed in between.
//
// Where files can share their blocks it keeps a stage, so that a pause reads no data, and sends from there afterwards.
// Elsewhere it works as a Remote does. It is the Copy of the present sync, from Begin until Keep or Drop.
type Follower struct {
	volume *Volume
	// disk is the volume's, and space what the present sync may take of it.
	disk, space aside.Space
	stage       *stage
	// kept lists the target as it is between two syncs.
	kept *transfer.Manifest
	// witness is that of the latest pass over the volume.
	witness *transfer.Witness

	// These are set during a sync.
	remote   *Remote
	announce func() error
	bytes    int64
}

// NewFollower makes no stage unless mayStage is set.
func NewFollower(v *Volume, mayStage bool) *Follower {
	f := &Follower{volume: v, disk: aside.SpaceOf(v.base)}
	f.kept = transfer.NewManifest(v.base, func(to io.Writer) io.Writer { return f.space.Limit(to) })
	if mayStage && v.Signs.Extents && f.disk.Check(v.Size.Names*bytesPerName) == nil {
		// Without one the pauses are longer, and the result is the same.
		f.stage, _ = emptyStage(v)
	}
	return f
}

// Staged reports whether the follower has a stage, which takes space as the volume is rewritten.
func (f *Follower) Staged() bool { return f.stage != nil }

// CheckSpace fails once the stage must be given up, so that it does not fill the disk. Any goroutine may call it before Close.
func (f *Follower) CheckSpace() error {
	if f.stage == nil {
		return nil
	}
	return f.disk.Check(0)
}

// Unchanged reports whether the volume is still as the last sync that was kept has found it. It reads no file.
func (f *Follower) Unchanged() (bool, error) {
	if f.witness == nil || f.witness.SettlesIn() > 0 {
		return false, nil
	}
	return f.witness.Holds()
}

// Begin begins a sync. announce is called before each pass that goes over the source's connection.
func (f *Follower) Begin(source *transfer.Source, announce func() error) {
	// A disk that is nearly full already is the one whose data is most wanted elsewhere.
	f.space, f.bytes = f.disk.OrHalfOfTheRest(), 0
	source.Manifest = f.kept.Fork()
	f.remote, f.announce = &Remote{volume: f.volume, source: source, space: f.space}, announce
}

func (f *Follower) send(tree transfer.Tree) (*transfer.Witness, error) {
	if err := f.announce(); err != nil {
		return nil, err
	}
	return f.count(f.remote.source.Pass(tree, fstree.Size{}))
}

// count takes the result of a pass for the target.
func (f *Follower) count(witness *transfer.Witness, err error) (*transfer.Witness, error) {
	if err == nil {
		f.bytes = max(f.bytes, witness.Bytes())
	}
	return witness, err
}

// Bytes returns about the most that the target takes after any pass of this sync.
func (f *Follower) Bytes() int64 { return f.bytes }

// CatchUp implements Copy.
func (f *Follower) CatchUp() (_ *transfer.Witness, err error) {
	if f.stage != nil {
		f.witness, err = f.stage.Pass()
	} else {
		f.witness, err = f.send(f.volume.Tree)
	}
	return f.witness, err
}

// Capture implements Copy.
func (f *Follower) Capture() (_ *transfer.Witness, err error) {
	if f.stage != nil {
		f.witness, err = f.stage.Pass()
	} else {
		f.witness, err = f.count(f.remote.Capture())
	}
	return f.witness, err
}

// Deliver implements Copy.
func (f *Follower) Deliver() error {
	if f.remote.spool == nil {
		return nil
	}
	if err := f.announce(); err != nil {
		return err
	}
	return f.remote.Deliver()
}

// Finish returns once the target has been sent all that the sync's passes have found.
func (f *Follower) Finish() error {
	if f.stage == nil {
		return nil
	}
	if _, err := f.send(transfer.Tree{Dir: f.stage.tree, Signs: f.volume.Signs, Written: f.stage.Written}); err != nil {
		return err
	}
	f.stage.Written = &transfer.Written{}
	return nil
}

// Keep ends a sync that the target has taken. instant says that it was of one.
func (f *Follower) Keep(instant bool) {
	f.kept.Forget()
	f.kept, f.remote = f.remote.source.Manifest, nil
	if !instant {
		f.witness = nil
	}
}

// Drop ends a sync that the target has not taken, and that has not come to Finish.
func (f *Follower) Drop() {
	if f.remote == nil {
		return
	}
	if f.remote.spool != nil {
		_ = f.remote.spool.Close() // It has no name.
	}
	f.remote.source.Manifest.Forget()
	f.remote, f.witness = nil, nil
}

// Sample returns a stretch of what the target holds, as transfer.Manifest.Sample does.
func (f *Follower) Sample(first int64) (transfer.Sample, int64, error) { return f.kept.Sample(first) }

// Close frees all that the follower has put aside. It leaves the volume open.
func (f *Follower) Close() error {
	f.Drop()
	f.kept.Forget()
	if f.stage == nil {
		return nil
	}
	return f.stage.remove()
}
