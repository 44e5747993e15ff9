package orphans

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

// rank compares each orphan that is a copy of a live volume with the directory that the volume's PV names.
func rank(ctx context.Context, finder copies.Finder, all []Orphan) {
	type pair struct {
		orphan   *Orphan
		live     volume.Volume
		nodeGone bool
	}
	var pairs []pair
	var volumes []volume.Volume
	nodes := sets.New[string]()
	for i := range all {
		if v, ok := all[i].liveVolume(finder.Cache); ok {
			live, err := finder.Located(v)
			pairs = append(pairs, pair{&all[i], live, errors.Is(err, kube.ErrNodeGone)})
			volumes = append(volumes, live)
			nodes.Insert(live.Node.Name)
		}
	}
	findings := finder.Ask(ctx, sets.List(nodes), volumes, nil)
	for _, p := range pairs {
		p.orphan.rankAgainst(p.live, findings, p.nodeGone)
	}
}

// liveVolume returns the Bound volume of which an orphan is, or may be, a copy.
func (o Orphan) liveVolume(cache *kube.Cache) (volume.Volume, bool) {
	if o.Node == admin.SharedSite {
		return volume.Volume{}, false
	}
	own := o.Volume
	if o.Found.Metadata != nil {
		own = o.Found.Metadata.PV
	}
	for _, name := range []string{o.heldBy, own} {
		if pv, ok := cache.OurVolume(name); ok && pv.Status.Phase == corev1.VolumeBound && !volume.FromPV(pv).Shared {
			return volume.FromPV(pv), true
		}
	}
	return volume.Volume{}, false
}

func (o *Orphan) rankAgainst(live volume.Volume, findings copies.Findings, nodeGone bool) {
	m := o.Found.Metadata
	o.Rank = findings.Rank(live, m, o.Found.Identity)
	o.carried = m != nil && m.PV == live.PV && (nodeGone || findings.Proofs[live.PV] != nil)
	switch {
	case o.Rank == copies.Newer:
		o.Held = fmt.Errorf("it is a newer copy than the one that claim %s has, as after a restore of etcd; `%s` adopts it",
			live.Claim, copies.PromoteCommand(live.Claim, copies.Copy{Node: o.Node, Path: o.Path}))
	case o.Separate() && o.heldBy == live.PV:
		o.Held = nil
	}
}

// Separate reports whether the disks have shown the orphan to be another directory than its live volume's.
func (o Orphan) Separate() bool { return o.Rank == copies.Spare || o.Rank == copies.MayBeLast }

// LeftByMove is also true for an old directory that an earlier release has archived, which only its name tells.
func (o Orphan) LeftByMove() bool {
	return o.Role == wire.Retired || o.Role == wire.Incoming || o.Archive && volume.LeftByMove(o.Path, o.Volume)
}

// Outranks reports whether both are copies of one volume, and this one is whole and the newer.
func (o Orphan) Outranks(other Orphan) bool {
	if o.Volume == "" || o.Volume != other.Volume || o.UnfinishedCopy && !o.WholeStandby() {
		return false
	}
	switch {
	case o.Epoch != other.Epoch:
		return o.Epoch > other.Epoch
	case other.Role == wire.Standby:
		// A standby lags behind the copy that was the volume at its epoch.
		return o.Role != wire.Standby || o.AsOf.After(other.AsOf)
	case o.Role == wire.Standby:
		return false
	}
	return other.LeftByMove() && !o.LeftByMove()
}
