package task

import (
	"time"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Filling names a move's work on the target of one volume.
type Filling struct {
	// Move is the move's ID, and Subject that of its tasks.
	Move, Subject  string
	Source, Target volume.Volume
}

// incoming is the target until it is promoted, when it has its source's epoch.
func (f Filling) incoming() volume.Volume {
	f.Target.Epoch = f.Source.Epoch
	return f.Target
}

func (f Filling) own(t Task) Task {
	t.Subject, t.About = f.Subject, f.Target.Claim.Ref()
	return t
}

// Prepare returns the task that makes the directory to which the volume moves.
func (f Filling) Prepare(owner volume.Owner, metadata wire.Metadata) Task {
	metadata.Standing = wire.Standing{Role: wire.Incoming, Epoch: f.Source.Epoch, Move: f.Move}
	return f.own(forUnfinished(Move, f.incoming(), owner, metadata))
}

// Transfer returns the task that makes the target equal to a source of about so many bytes.
func (f Filling) Transfer(bytes int64, transfer wire.Transfer) Task {
	t := f.own(On(Move, f.incoming(), wire.Receive))
	t.Request.Move, t.Urgent = f.Move, transfer.Kind == wire.LastPass
	t.receiveFrom(f.Source, transfer)
	t.Sender.Request.Bytes, t.Sender.Request.Proof, t.Sender.About = bytes, new(f.Source.Proof()), t.About
	return t
}

// FromSnapshot returns the task that fills the target from the tree of a snapshot.
func (f Filling) FromSnapshot(tree volume.Volume) Task {
	target := f.incoming()
	// By its PV the janitor knows a sender to be the move's.
	tree.PV = f.Source.PV
	if tree.Shared || tree.Node.Name == target.Node.Name {
		target.Making.Source = volume.Source{PV: tree.PV, Base: tree.Base, Path: tree.Path, Shared: tree.Shared}
		t := f.own(On(Move, target, wire.Copy))
		t.Request.Move, t.Request.Source = f.Move, tree.Dir()
		return t
	}
	t := f.own(On(Move, target, wire.Receive))
	t.Request.Move = f.Move
	t.receiveFrom(tree, wire.Transfer{Kind: wire.Clone})
	t.Sender.About = t.About
	return t
}

// Promote returns the task that makes the target the current copy, at the target's epoch.
func (f Filling) Promote(metadata wire.Metadata, how wire.Promotion) Task {
	metadata.Standing = wire.Standing{Role: wire.Current, Epoch: f.Target.Epoch, Move: f.Move}
	t := f.own(On(Move, f.Target, wire.Promote))
	t.Request.Metadata, t.Request.Promotion, t.Urgent = &metadata, &how, true
	t.Request.Settle = how.Standby
	return t
}

// Rollback returns the task that removes a target whose setup has not succeeded.
func (f Filling) Rollback() Task { return f.own(On(Move, f.incoming(), wire.Rollback)) }

// ListingsWithProofs is Listings for a task that also has the volumes prove themselves.
func ListingsWithProofs(volumes []volume.Volume, extra ...string) [][]wire.Base {
	return listings(volumes, extra, func(v volume.Volume) wire.Volume {
		return wire.Volume{Dir: v.Dir(), LimitID: v.LimitID, Proof: new(v.Proof())}
	})
}

// measureWithin is ample for a volume of many millions of files.
const measureWithin = 30 * time.Minute

// ForVerify returns the tasks that have a node prove its volumes and, given a search, list the copies in bases.
func ForVerify(node string, volumes []volume.Volume, bases []string, search *wire.Search) (tasks []Task) {
	for i, listing := range ListingsWithProofs(volumes, bases...) {
		t := Observe(Verify, wire.Verify, node, listing, 0).Within(locateTimeout)
		if i == 0 {
			t.Request.Search = search
		}
		if t.Walks() {
			t = t.Within(measureWithin)
		}
		if len(volumes) == 1 && search == nil {
			// With a path, the answer comes in the pod's status, and needs no route to the kubelet's logs.
			t.Request.Path = volumes[0].Path
		}
		tasks = append(tasks, t)
	}
	return tasks
}
