package provision

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/creating"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
	"local-path-provisioner/internal/ownership/placement"
	"local-path-provisioner/internal/workload"
)

// Reserver gives claims their directories.
type Reserver struct {
	loop.Env
	Reservations *reservation.Store
	Placer       *placement.Placer
	Imports      *Imports
	// Pods is nil unless pods are watched.
	Pods *kube.PendingPods
}

// Reserve returns the directory that an earlier try gave the claim, or else chooses and reserves one.
func (r Reserver) Reserve(ctx context.Context, req Request) (volume.Reservation, error) {
	if err := r.awaitRollback(req); err != nil {
		return volume.Reservation{}, err
	}
	if res, ok := r.Reservations.Get(req.PV); ok {
		return r.resume(req, res)
	}
	if err := r.awaitImport(req.Claim); err != nil {
		return volume.Reservation{}, err
	}
	res, err := r.reserveNew(ctx, req)
	if err != nil {
		return res, err
	}
	return r.confirm(ctx, res)
}

// awaitRollback does not wait for one on a node or in a base that the claim has left, which cannot reach the new directory.
func (r Reserver) awaitRollback(req Request) error {
	op, ok := r.Operations.Get(task.Rollback, req.PV)
	if ok && !op.State.Ended() && !op.Volume.MovedBy(req.Claim) && r.offered(req, op.Volume) {
		return task.BlockedOn(req.PV, "waiting for helper pod %s to roll an earlier try back", op.Name)
	}
	return nil
}

// reserveNew places the volume, and reserves its directory before any other volume is placed.
func (r Reserver) reserveNew(ctx context.Context, req Request) (volume.Reservation, error) {
	source, err := r.locatedSource(req.Claim)
	if err != nil {
		return volume.Reservation{}, err
	}
	sites, err := r.sites(req, source)
	if err != nil {
		return volume.Reservation{}, err
	}
	v, done, err := req.Place(ctx, r.Placer, r.narrow(req, sites), creating.Space{With: r.podsOtherVolumes(ctx, req)})
	if _, full := errors.AsType[*placement.NoSpaceError](err); full && !req.Shared() {
		return volume.Reservation{}, req.reschedule(err)
	}
	if err != nil {
		return volume.Reservation{}, err
	}
	defer done()
	v.Making = req.making(v, source)
	return r.Reservations.Reserve(ownership.Directory{Volume: v})
}

// podsOtherVolumes returns the volumes of the same class that the pods of a claim are still to get, if they all need space on its node.
// It goes by the pods that wait for the claim, and so needs no permission to list workloads.
func (r Reserver) podsOtherVolumes(ctx context.Context, req Request) (others []volume.Volume) {
	if r.Pods == nil || !req.Class.RequireRoom || !req.Class.WaitsForPod() || req.Selected == nil || req.Shared() {
		return nil
	}
	// If the pods cannot be had, each claim is placed by itself.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	cache.WaitForCacheSync(ctx.Done(), r.Pods.Informer.HasSynced)
	own := cache.MetaObjectToName(req.Claim).String()
	var waiting []corev1.Pod
	for _, pod := range r.Pods.Users(own) {
		waiting = append(waiting, *pod)
	}
	for _, key := range workload.Together([]string{own}, waiting, workload.EveryUse).Besides(own) {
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
		return v.Base == req.Storage.SharedFileSystemPath
	}
	node, ok := r.Cache.Nodes.Get(v.Node.Name)
	return ok && slices.Contains(req.Storage.PathsFor(node.Name, node.Labels), v.Base)
}

// locatedSource returns the volume that the claim is to be a copy of, with its node's present name, or nil.
func (r Reserver) locatedSource(claim *corev1.PersistentVolumeClaim) (*volume.Volume, error) {
	source, err := Resolve(r.Cache, claim)
	if err != nil || source == nil || source.Shared {
		return source, err
	}
	node, err := r.Cache.Nodes.Locate(source.Node)
	if err != nil {
		return nil, task.BlockedOn(source.PV, "the source volume is at %s: %v", source.Where(), err)
	}
	return new(source.On(node)), nil
}

// sites returns where the volume may go.
func (r Reserver) sites(req Request, source *volume.Volume) ([]placement.Site, error) {
	node := req.Selected
	if req.Shared() && !kube.Ready(node) {
		node = nil
	}
	// A copy on one node is the quicker, and may share blocks.
	if source != nil && !source.Shared && (node == nil || req.Shared()) {
		var exists bool
		if node, exists = r.Cache.Nodes.Get(source.Node.Name); !exists {
			return nil, task.BlockedOn(source.PV, "the source volume is at %s: %v", source.Where(), kube.ErrNodeGone)
		}
	}
	sites, err := req.Sites(r.Cache, node)
	if err != nil && node != nil {
		return nil, req.reschedule(err)
	}
	return sites, err
}

// narrow sends a claim to the directory that it is meant to take over or share, rather than to an empty one with more free space.
func (r Reserver) narrow(req Request, sites []placement.Site) []placement.Site {
	if req.Shared() || req.DirIsUnique() {
		return sites
	}
	for _, site := range sites {
		for _, base := range site.Bases {
			if r.hasLastingPV(site.Node, path.Join(base, req.Dir)) {
				return []placement.Site{{Node: site.Node, Bases: []string{base}}}
			}
		}
	}
	return sites
}

// hasLastingPV reports whether a PV that is not about to be deleted names this very directory.
func (r Reserver) hasLastingPV(node *corev1.Node, dir string) bool {
	return slices.ContainsFunc(r.Cache.Volumes.Overlapping(dir), func(pv *corev1.PersistentVolume) bool {
		other := volume.FromPV(pv)
		theirs, err := r.Cache.Nodes.Locate(other.Node)
		return err == nil && theirs.Name == node.Name && other.Path == dir && !volume.Reclaimable(pv)
	})
}

// reschedule leaves alone a node that the user chose for an Immediate class, since we would then choose another.
func (req Request) reschedule(cause error) error {
	if req.Class.WaitsForPod() {
		return task.Reschedule(cause)
	}
	return cause
}

// making says what a placed volume is to start with.
func (req Request) making(v volume.Volume, source *volume.Volume) volume.Making {
	making := volume.Making{Subpaths: req.subpaths}
	if source == nil {
		return making
	}
	making.Source = volume.Source{PV: source.PV, Base: source.Root(), Path: source.Path, Shared: source.Shared, Snapshot: source.IsSubvolume()}
	if !source.IsSnapshot() {
		making.Source.Proof = source.Proof()
	}
	if !source.Shared && source.Node.Name != v.Node.Name {
		making.Source.Node = source.Node
	}
	making.OwnCopy = req.DirIsUnique()
	return making
}
