package provision

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
	"local-path-provisioner/internal/ownership/placement"
)

// Reserver gives claims their directories.
type Reserver struct {
	loop.Env
	Reservations *reservation.Store
	Placer       *placement.Placer
	// Pods is nil unless pods are watched.
	Pods *kube.PendingPods
}

// Reserve returns the directory that an earlier try gave the claim, or else chooses and reserves one.
func (r Reserver) Reserve(ctx context.Context, req Request) (volume.Reservation, error) {
	pv := volume.PVName(req.Claim)
	if op, ok := r.Operations.Get(task.Rollback, pv); ok && !op.State.Ended() {
		// One on a node or in a base that the claim has left cannot reach the new directory.
		if !op.Volume.MovedBy(req.Claim) && r.offered(req, op.Volume) {
			return volume.Reservation{}, task.BlockedOn(pv, "waiting for helper pod %s to roll an earlier try back", op.Name)
		}
	}
	if res, ok := r.Reservations.Get(pv); ok {
		return r.resume(req, res)
	}
	if err := r.awaitImport(req.Claim); err != nil {
		return volume.Reservation{}, err
	}
	source, err := Resolve(r.Cache, req.Claim)
	if err != nil {
		return volume.Reservation{}, err
	}
	sites, err := r.sites(req, source)
	if err != nil {
		return volume.Reservation{}, err
	}

	request := placement.Request{Sites: r.narrow(req, sites), Shared: req.shared(), PV: pv, Bytes: req.PVOptions.Capacity.Value(), Choices: req.Class.Choices}
	request.With = r.podsOtherVolumes(ctx, req)
	choice, err := r.Placer.Place(ctx, request)
	if _, full := errors.AsType[*placement.NoSpaceError](err); full && !req.shared() {
		err = req.reschedule(err)
	}
	if err != nil {
		return volume.Reservation{}, err
	}
	var res volume.Reservation
	v, err := req.volume(choice.Node, choice.Base, source)
	if err == nil {
		res, err = r.Reservations.Reserve(ownership.Directory{Volume: v})
	}
	if choice.Done(); err != nil {
		return res, err
	}
	return r.confirm(ctx, res)
}

// podsOtherVolumes returns the volumes of the same class that the pods of a claim are still to get, if they all need room on its node.
func (r Reserver) podsOtherVolumes(ctx context.Context, req Request) (others []volume.Volume) {
	if r.Pods == nil || !req.Class.RequireRoom || !req.Class.WaitsForPod() || req.Selected == nil || req.shared() {
		return nil
	}
	// If the pods cannot be had, each claim is placed by itself.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	cache.WaitForCacheSync(ctx.Done(), r.Pods.Informer.HasSynced)
	own, keys := cache.MetaObjectToName(req.Claim).String(), sets.New[string]()
	for _, pod := range r.Pods.Users(own) {
		keys.Insert(kube.ClaimsOf(pod)...)
	}
	for key := range keys.Delete(own) {
		claim, ok := r.Cache.Claims.Get(key)
		if ok && claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil && util.GetPersistentVolumeClaimClass(claim) == req.Class.Name {
			bytes, _ := volume.Bytes(*claim.Spec.Resources.Requests.Storage())
			others = append(others, volume.Volume{PV: volume.PVName(claim), Bytes: bytes})
		}
	}
	return others
}

// confirm reserves the directory under the other names that its base path may have. That can take a pod, which placement cannot wait for.
func (r Reserver) confirm(ctx context.Context, res volume.Reservation) (volume.Reservation, error) {
	directory, err := r.Reservations.Directory(ctx, r.Runner, res.Volume)
	if err == nil {
		res, err = r.Reservations.Reserve(directory)
	}
	if err != nil {
		r.Reservations.Forget(res.PV)
	}
	return res, err
}

// resume keeps a reservation's place. One that no longer fits its claim or class is left for the janitor to roll back.
func (r Reserver) resume(req Request, res volume.Reservation) (volume.Reservation, error) {
	// A copy from a node's own disk cannot go on anywhere else, even if it is made on a shared filesystem.
	pinned := !res.Shared || res.IsClone() && !res.Making.Source.Shared
	_, exists := r.Cache.Nodes.Get(res.Node.Name)
	if _, ok := r.Cache.Nodes.Get(res.Making.Source.Node.Name); res.Making.Source.Remote() && !ok {
		exists = false
	}
	switch {
	case res.Phase == volume.Saving:
		return res, task.ErrSkip
	case res.Choices != req.Class.Choices || pinned && !exists:
		r.Reservations.Abandon(res)
		return res, task.ErrSkip
	case res.Phase.Unwanted() || res.MovedBy(req.Claim):
		return res, task.ErrSkip
	}
	res.Making.Subpaths = req.subpaths
	if !pinned && !r.Cache.Nodes.IsReady(res.Node.Name) {
		res.Node = volume.Node{}
	}
	r.Reservations.Resume(res)
	return res, nil
}

// Failed records a try that failed.
func (r Reserver) Failed(req Request, res volume.Reservation, result task.Result) {
	r.Reservations.Failed(res, result, r.offered(req, res.Volume))
}

// offered reports whether the config still has the base that a volume was given on its node.
func (r Reserver) offered(req Request, v volume.Volume) bool {
	if v.Shared {
		return v.Base == req.storage.SharedFileSystemPath
	}
	node, ok := r.Cache.Nodes.Get(v.Node.Name)
	return ok && slices.Contains(req.storage.PathsFor(node.Name, node.Labels), v.Base)
}

// sites also gives the source its node's present name.
func (r Reserver) sites(req Request, source *volume.Volume) ([]placement.Site, error) {
	node := req.Selected
	if req.shared() && !kube.Ready(node) {
		node = nil
	}
	if source != nil && !source.Shared {
		holder, err := r.Cache.Nodes.Locate(source.Node)
		if err != nil {
			return nil, task.BlockedOn(source.PV, "the source volume is at %s: %v", source.Where(), err)
		}
		// A copy on one node is the quicker, and may share blocks.
		if *source = source.On(holder); node == nil || req.shared() {
			node = holder
		}
	}
	switch {
	case req.shared():
		return []placement.Site{{Node: node, Bases: []string{req.storage.SharedFileSystemPath}}}, nil
	case node == nil:
		return placement.Eligible(r.Cache.Nodes.List(), req.Class, req.storage)
	}
	site, err := placement.SiteOn(node, req.Class, req.storage)
	if err != nil {
		return nil, req.reschedule(err)
	}
	return []placement.Site{site}, nil
}

// narrow sends a claim to the directory that it is meant to take over or share, rather than to an empty one with more free space.
func (r Reserver) narrow(req Request, sites []placement.Site) []placement.Site {
	if req.shared() || strings.Contains(req.dir, volume.PVName(req.Claim)) {
		return sites
	}
	for _, site := range sites {
		for _, base := range site.Bases {
			if slices.ContainsFunc(r.Cache.Volumes.Overlapping(path.Join(base, req.dir)), func(pv *corev1.PersistentVolume) bool {
				other := volume.FromPV(pv)
				node, err := r.Cache.Nodes.Locate(other.Node)
				return err == nil && node.Name == site.Node.Name && other.Path == path.Join(base, req.dir) && !volume.Reclaimable(pv)
			}) {
				return []placement.Site{{Node: site.Node, Bases: []string{base}}}
			}
		}
	}
	return sites
}

// reschedule leaves alone a node that the user chose for an Immediate class, since we would then choose another.
func (req Request) reschedule(cause error) error {
	if req.Class.WaitsForPod() {
		return task.Reschedule(cause)
	}
	return cause
}

func (req Request) volume(node *corev1.Node, base string, source *volume.Volume) (volume.Volume, error) {
	full, err := volume.Join(base, req.dir, req.config.BasePaths())
	v := volume.Volume{
		PV: volume.PVName(req.Claim), Class: req.Class.Name,
		Claim:  volume.Claim{Namespace: req.Claim.Namespace, Name: req.Claim.Name, UID: req.Claim.UID},
		Shared: req.shared(), Base: base, Path: full, Bytes: req.PVOptions.Capacity.Value(),
		Choices: req.Class.Choices,
		Making:  volume.Making{Subpaths: req.subpaths},
	}.On(node)
	if node != nil && !v.Shared {
		v.Node.LabelKey, v.Node.LabelValue = req.Class.NodeAffinityKey, node.Labels[req.Class.NodeAffinityKey]
	}
	if source != nil {
		v.Making.Source = volume.Source{PV: source.PV, Base: source.Root(), Path: source.Path, Shared: source.Shared, Snapshot: source.IsSubvolume(), Proof: source.Proof()}
		if !source.Shared && source.Node.Name != v.Node.Name {
			v.Making.Source.Node = source.Node
		}
		// Nothing else can have had a directory with this PV's name.
		v.Making.OwnCopy = strings.Contains(req.dir, v.PV)
	}
	return v, err
}
