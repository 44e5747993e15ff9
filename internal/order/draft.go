package order

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/datasource"
	"local-path-provisioner/internal/dispatch"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/placement"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// Drafter gives orders their directories.
type Drafter struct {
	Cache  *cluster.Cache
	Ledger *ledger.Ledger
	Placer *placement.Placer
	Runner task.Runner
}

// Draft returns the directory that an earlier try gave the claim, or else chooses and reserves one.
func (d Drafter) Draft(ctx context.Context, o Order) (ledger.Draft, error) {
	pv := record.PVName(o.Claim)
	if rollback, ok := d.Cache.Helpers.Find(task.Rollback, pv); ok && !rollback.Verdict().State.Ended() {
		// One on a node or in a base that the claim has left cannot reach the new directory.
		node, _ := d.Cache.Nodes.Get(rollback.Volume.Node.Name)
		if !rollback.Volume.MovedBy(o.Claim) && o.offers(rollback.Volume, node) {
			return ledger.Draft{}, task.BlockedOn(pv, "waiting for helper pod %s to roll an earlier try back", rollback.Pod.Name)
		}
	}
	if draft, ok := d.Ledger.Draft(pv); ok {
		return d.resume(o, draft)
	}
	source, err := datasource.Resolve(d.Cache, o.Claim)
	if err != nil {
		return ledger.Draft{}, err
	}
	sites, err := d.sites(o, source)
	if err != nil {
		return ledger.Draft{}, err
	}

	var draft ledger.Draft
	request := placement.Request{Sites: d.narrow(o, sites), Shared: o.shared(), Bytes: o.Form.Capacity.Value(), Choices: o.Class.Choices}
	err = d.Placer.Place(ctx, request, func(node *corev1.Node, base string) (err error) {
		if draft.Volume, err = o.volume(node, base, source); err != nil {
			return err
		}
		return d.Ledger.Reserve(draft)
	})
	if _, full := errors.AsType[*placement.NoRoomError](err); full && !o.shared() {
		err = o.handBack(err)
	}
	if err != nil {
		return draft, err
	}
	return d.confirm(ctx, draft)
}

// confirm reserves the directory under the other names that its base path may have. That can take a pod, which placement cannot wait for.
func (d Drafter) confirm(ctx context.Context, draft ledger.Draft) (ledger.Draft, error) {
	directory, err := d.Ledger.FindAliases(ctx, d.Runner, ledger.Directory{Volume: draft.Volume})
	if err == nil {
		draft, err = d.Ledger.ReserveUnder(draft, directory.Aliases)
	}
	if err != nil {
		d.Ledger.Forget(draft.PV)
	}
	return draft, err
}

// resume keeps a draft's place. One that no longer fits its claim or class is left for the janitor to roll back.
func (d Drafter) resume(o Order, draft ledger.Draft) (ledger.Draft, error) {
	if draft.Saving {
		return draft, dispatch.ErrSkip
	}
	// A copy from a node's own disk cannot go on anywhere else, even if it is made on a shared filesystem.
	pinned := !draft.Shared || draft.IsClone() && !draft.Making.Source.Shared
	_, exists := d.Cache.Nodes.Get(draft.Node.Name)
	if draft.Withdrawn || draft.Choices != o.Class.Choices || pinned && !exists {
		draft.Abandoned = true
		d.Ledger.Update(draft)
	}
	if draft.Abandoned || draft.MovedBy(o.Claim) {
		return draft, dispatch.ErrSkip
	}
	draft.Making.Subpaths = o.subpaths
	if !pinned && !d.Cache.Nodes.IsReady(draft.Node.Name) {
		draft.Node = record.Node{}
	}
	d.Ledger.Update(draft)
	return draft, nil
}

// Settle notes how a try ended. A draft that never reached the disk is dropped, so that the next try chooses afresh.
func (d Drafter) Settle(o Order, draft ledger.Draft, result task.Result, failure error) ledger.Draft {
	draft.Note(result)
	if failure == nil {
		draft.LimitID, draft.HasMetadata, draft.Saving = result.LimitID, result.Recorded, true
	}
	if !draft.Started {
		d.Ledger.Forget(draft.PV)
		return draft
	}
	node, _ := d.Cache.Nodes.Get(draft.Node.Name)
	draft.Abandoned = failure != nil && !o.offers(draft.Volume, node)
	d.Ledger.Update(draft)
	return draft
}

func (d Drafter) sites(o Order, source *record.Volume) ([]placement.Site, error) {
	node := o.Selected
	if o.shared() && !cluster.Ready(node) {
		node = nil
	}
	if source != nil && !source.Shared {
		holder, err := d.Cache.Nodes.Locate(source.Node)
		if err != nil {
			return nil, task.BlockedOn(source.PV, "the source volume is at %s: %v", source.Where(), err)
		}
		if node != nil && node.Name != holder.Name && !o.shared() {
			return nil, o.handBack(datasource.Elsewhere(*source, holder.Name, node.Name))
		}
		node = holder
	}
	switch {
	case o.shared():
		return []placement.Site{{Node: node, Bases: []string{o.storage.SharedFileSystemPath}}}, nil
	case node == nil:
		return placement.Eligible(d.Cache.Nodes.List(), o.Class, o.storage)
	}
	site, err := placement.SiteOn(node, o.Class, o.storage)
	if err != nil {
		return nil, o.handBack(err)
	}
	return []placement.Site{site}, nil
}

// narrow sends a claim to the directory that it is meant to take over or share, rather than to an empty one with more room.
func (d Drafter) narrow(o Order, sites []placement.Site) []placement.Site {
	if o.shared() || strings.Contains(o.dir, record.PVName(o.Claim)) {
		return sites
	}
	for _, site := range sites {
		for _, base := range site.Bases {
			if slices.ContainsFunc(d.Cache.Volumes.Overlapping(path.Join(base, o.dir)), func(pv *corev1.PersistentVolume) bool {
				other := record.FromPV(pv)
				node, err := d.Cache.Nodes.Locate(other.Node)
				return err == nil && node.Name == site.Node.Name && other.Path == path.Join(base, o.dir) && !record.Doomed(pv)
			}) {
				return []placement.Site{{Node: site.Node, Bases: []string{base}}}
			}
		}
	}
	return sites
}

// handBack leaves alone a node that the user chose for an Immediate class, since we would then choose another.
func (o Order) handBack(cause error) error {
	if o.Class.WaitsForPod() {
		return dispatch.HandBackFor(cause)
	}
	return cause
}

func (o Order) volume(node *corev1.Node, base string, source *record.Volume) (record.Volume, error) {
	full, err := layout.Join(base, o.dir, o.config.BasePaths())
	v := record.Volume{
		PV: record.PVName(o.Claim), Class: o.Class.Name,
		Claim:  record.Claim{Namespace: o.Claim.Namespace, Name: o.Claim.Name, UID: o.Claim.UID},
		Shared: o.shared(), Base: base, Path: full, Bytes: o.Form.Capacity.Value(),
		Choices: o.Class.Choices,
		Making:  record.Making{Subpaths: o.subpaths},
	}.On(node)
	if node != nil && !v.Shared {
		v.Node.LabelKey, v.Node.LabelValue = o.Class.NodeAffinityKey, node.Labels[o.Class.NodeAffinityKey]
	}
	if source != nil {
		v.Making.Source = record.Source{PV: source.PV, Base: source.Root(), Path: source.Path, Shared: source.Shared}
		// Nothing else can have had a directory with this PV's name.
		v.Making.OwnCopy = strings.Contains(o.dir, v.PV)
	}
	return v, err
}
