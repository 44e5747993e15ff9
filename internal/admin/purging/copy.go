// Package purging has the rules of `purge`, which removes archives and retired copies before their time.
package purging

import (
	"slices"
	"time"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Loss says what may be in no other copy.
type Loss string

const (
	// Nothing is for the old directory of a move, all of which went to the new one.
	Nothing Loss = "nothing"
	// Writes is for a copy that a failover, a rollback or a promotion may have passed over.
	Writes Loss = "writes"
	// Claim is for a copy of a volume that has no PV any more.
	Claim Loss = "claim"
)

// Copy is an archive or a retired copy.
type Copy struct {
	orphans.Orphan
	MayLose Loss
	// Kept says why it may not be purged.
	Kept error
	// NodeGone says that only its PV is left to remove.
	NodeGone bool
	// Unseen says why no node has shown it, so that only its PV tells of it.
	Unseen error
}

// onDisk reports false for a directory that is not for a purge: a standby, an unfinished copy, or one that may be somebody's volume.
func onDisk(o orphans.Orphan) (Copy, bool) {
	c := Copy{Orphan: o}
	if m := o.Found.Metadata; m != nil {
		c.Volume = m.PV
	}
	// A disk that is full leaves a copy where it is and unmarked, and then only the PV for its purge tells.
	scheduled := false
	if o.PurgePV != nil {
		v := volume.FromPV(o.PurgePV)
		if o.Found.Metadata == nil {
			c.Volume, c.Namespace, c.Claim, c.Epoch = v.Owner(), v.Claim.Namespace, v.Claim.Name, v.Epoch
		}
		scheduled = c.Volume == v.Owner() && c.Epoch <= v.Epoch
	}
	return c, o.Archive || o.Role == wire.Retired || scheduled
}

// ofPV describes the directory that a PV is to have purged, as far as that tells.
func ofPV(h admin.Holder) Copy {
	o := orphans.Orphan{
		Node: h.Node.String(), Base: h.Base, Path: h.Path, Archive: h.IsArchive(),
		Volume: h.Owner(), Namespace: h.Claim.Namespace, Claim: h.Claim.Name, Epoch: h.Epoch, PurgePV: h.Stored,
	}
	return Copy{Orphan: o}
}

// Kind tells what a volume has left behind from the archive of a deleted claim, although both may lie in the archive folder.
func (c Copy) Kind() string {
	if c.LeftByMove() || c.PurgePV != nil && volume.FromPV(c.PurgePV).Of != "" {
		return "retired-copy"
	}
	return "archive"
}

// Since is when it was archived or retired, or changed after that. The latest of the signs counts, so that it never seems too old.
func (c Copy) Since() time.Time {
	// Changed is a ctime, which the rename into the archive folder sets.
	signs := []time.Time{c.Changed}
	if m := c.Found.Metadata; m != nil {
		signs = append(signs, m.RetiredAt)
	}
	if c.PurgePV != nil {
		signs = append(signs, c.PurgePV.CreationTimestamp.Time)
	}
	return slices.MaxFunc(signs, time.Time.Compare)
}

func (c Copy) claim() volume.Claim { return volume.Claim{Namespace: c.Namespace, Name: c.Claim} }
