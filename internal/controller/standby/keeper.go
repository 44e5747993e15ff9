package standby

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/move"
	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/moving"
	"local-path-provisioner/internal/ownership"
	"local-path-provisioner/internal/ownership/placement"
	"local-path-provisioner/internal/workload"
)

const (
	keeperWorkers = 4
	// groupsAtOnce bounds the work of one review. The limit on helper pods bounds that on each node.
	groupsAtOnce = 8
	// reviewEvery catches what no watch shows, such as a change to a workload that has no pod.
	reviewEvery = 5 * time.Minute
)

// Keeper also runs where standbys are switched off: it then removes those that there are, and tells the claims that ask for one.
type Keeper struct {
	loop.Env
	// Syncs is nil where standbys are switched off.
	Syncs       *Syncs
	Placer      *placement.Placer
	AllowQuotas bool
	// Grace is how long a standby's node or directory may be away before the standby is made again.
	Grace time.Duration

	// queue has namespaces, since no group reaches beyond one.
	queue    loop.Queue
	warnings reminders

	mu sync.Mutex
	// away holds, by its ID, since when a standby has been out of reach.
	away map[string]time.Time
	// failed holds, by group and node, when a standby's directory last could not be made.
	failed map[string]time.Time
}

// NewKeeper returns a keeper for standbys that are switched off. Its exported fields may be set before Run.
func NewKeeper(env loop.Env) *Keeper {
	return &Keeper{Env: env, queue: loop.NewQueue(env.Log), away: map[string]time.Time{}, failed: map[string]time.Time{}}
}

// Review has the standbys of a namespace looked at soon.
func (k *Keeper) Review(namespace string) { k.queue.Add(namespace) }

// Run works until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	k.Cache.Claims.OnChange(func(change kube.Change[*corev1.PersistentVolumeClaim]) { k.wake(change.Object) })
	k.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		// The end of a move, or of a stand-in, may be what a standby waits for.
		if claim, ok := k.Cache.Claims.Get(volume.FromPV(change.Object).Claim.String()); ok {
			k.wake(claim)
		}
	})
	k.Cache.Classes.OnChange(func(kube.Change[*storagev1.StorageClass]) { k.wakeAll() })
	if k.Syncs != nil {
		k.watchNodesAndPods()
	}
	k.queue.Run(ctx, keeperWorkers, k.review)
}

func (k *Keeper) watchNodesAndPods() {
	k.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		if mattersToStandbys(change) {
			k.wakeAll()
		}
	})
	k.Syncs.pods.OnChange(func(change kube.Change[*corev1.Pod]) {
		if change.Old != nil {
			return
		}
		for _, key := range kube.ClaimsOf(change.Object) {
			if claim, ok := k.Cache.Claims.Get(key); ok {
				k.wake(claim)
			}
		}
	})
}

// mattersToStandbys passes over what a kubelet reports all the time.
func mattersToStandbys(change kube.Change[*corev1.Node]) bool {
	old, node := change.Old, change.Object
	return old == nil || kube.Ready(old) != kube.Ready(node) || !maps.Equal(old.Labels, node.Labels) || !equality.Semantic.DeepEqual(old.Spec, node.Spec)
}

func (k *Keeper) wakeAll() {
	for _, claim := range k.Cache.Claims.List() {
		k.wake(claim)
	}
}

func (k *Keeper) wake(claim *corev1.PersistentVolumeClaim) {
	if k.concerns(claim) {
		k.queue.Add(claim.Namespace)
	}
}

// concerns reports whether a claim asks for a standby, or has one.
func (k *Keeper) concerns(claim *corev1.PersistentVolumeClaim) bool {
	pv, ok := k.Cache.OurVolume(claim.Spec.VolumeName)
	if !ok {
		return false
	}
	_, has := volume.StandbyOf(pv)
	return has || k.Cache.StandbyClaim(claim).Asks()
}

// eligibleVolume returns the PV of a claim that could have a standby. A class's annotation passes over the others without a word:
// a shared filesystem outlives a node, and an ephemeral volume does not outlive its pod.
func eligibleVolume(cache *kube.Cache, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, bool) {
	pv, ok := cache.OurVolume(claim.Spec.VolumeName)
	if !ok {
		return nil, false
	}
	_, bound := boundClaim(cache, pv)
	return pv, bound && !kube.IsEphemeral(claim) && !volume.FromPV(pv).Shared
}

// review brings the standbys of one namespace in line with its claims.
func (k *Keeper) review(ctx context.Context, namespace string) (err error) {
	var names []string
	for _, claim := range k.Cache.Claims.List() {
		if claim.Namespace != namespace || !k.concerns(claim) {
			continue
		}
		if pv, eligible := eligibleVolume(k.Cache, claim); eligible {
			names = append(names, pv.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	k.queue.AddAfter(namespace, reviewEvery)
	planner := &moving.Planner{
		State: ownership.State{Cache: k.Cache, Operations: k.Operations}, Config: k.Config().Config, Runner: k.Runner, AllowQuotas: k.AllowQuotas,
	}
	if k.Syncs != nil {
		if planner.Pods, err = workload.Pods(ctx, k.Client, k.Cache, namespace); err != nil {
			return err
		}
	}
	return k.reviewGroups(ctx, planner, names)
}

// reviewGroups places one group after another, so that each plan counts those before it. Their directories are made side by side.
func (k *Keeper) reviewGroups(ctx context.Context, planner *moving.Planner, pvs []string) error {
	var working errgroup.Group
	working.SetLimit(groupsAtOnce)
	done := sets.New[string]()
	for _, name := range pvs {
		if done.Has(name) {
			continue
		}
		together := planner.SyncedTogether([]string{name})
		done.Insert(together...)
		r, settled := k.begin(planner, together)
		if !settled {
			continue
		}
		left, notPlaced := r.keep(ctx)
		working.Go(func() error { return r.conclude(ctx, errors.Join(notPlaced, r.do(ctx, left))) })
	}
	return working.Wait()
}

// begin reports false for a group that something else is changing. The end of that brings another review.
func (k *Keeper) begin(planner *moving.Planner, pvs []string) (_ *groupReview, settled bool) {
	r := &groupReview{Keeper: k, planner: planner, name: pvs[0]}
	for _, name := range pvs {
		pv, ok := k.Cache.OurVolume(name)
		if !ok {
			return nil, false
		}
		claim, bound := boundClaim(k.Cache, pv)
		_, moving := k.Cache.MoveOf(name)
		_, asked := pv.Annotations[move.AnnRequest]
		if !bound || claim.DeletionTimestamp != nil || pv.DeletionTimestamp != nil || pv.Status.Phase != corev1.VolumeBound || moving || asked || volume.Fenced(pv) {
			return nil, false
		}
		r.members = append(r.members, new(memberOf(k.Env, pv, claim)))
	}
	return r, true
}

// keep decides which standbys the group is to have, and records that.
func (r *groupReview) keep(ctx context.Context) (remaining, error) {
	var claims []api.Claim
	for _, m := range r.members {
		claims = append(claims, m.claim)
	}
	policy, mistake := api.PolicyOf(claims...)
	switch {
	case !policy.Wanted() && r.Syncs != nil && slices.ContainsFunc(r.members, (*member).lacksClass):
		// A class's parameters are changed by deleting it and applying it again.
		r.warn(errors.New("its class does not exist, so its standby is kept and not synced; create the class, or annotate the claim"))
		return nothing, nil
	case !policy.Wanted():
		return nothing, r.removeAll(ctx, "its claim no longer asks for one")
	case r.Syncs == nil:
		r.warn(api.ErrNotAllowed)
		return nothing, r.removeAll(ctx, "standbys have been switched off")
	case mistake != nil:
		r.warn(mistake)
		if !slices.ContainsFunc(r.members, (*member).hasStandby) {
			return nothing, nil
		}
	}
	return r.provide(ctx)
}

// conclude tells the claims of a failure, and returns it if the review is to be tried again.
func (r *groupReview) conclude(ctx context.Context, err error) error {
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case errors.Is(err, errChanged), errors.Is(err, moving.ErrOldCopyLeaving), r.isBehind(ctx):
		// The change to a PV brings another review.
		return nil
	}
	// A node that has just booted, or just died, fails once.
	if r.queue.NumRequeues(r.members[0].Claim.Namespace) > 0 {
		r.warn(err)
	}
	return err
}

// lacksClass reports whether the member may have its standby by the annotation of a class that is gone.
func (m *member) lacksClass() bool {
	return m.hasStandby() && m.Class != "" && m.claim.Class == nil && m.claim.Annotations[api.AnnInterval] == ""
}

// isBehind reports whether a PV has changed since the review has read it, as when the cache lacked the last review's own writes.
func (r *groupReview) isBehind(ctx context.Context) bool {
	return slices.ContainsFunc(r.members, func(m *member) bool { return errors.Is(r.checkUnchanged(ctx, m), errChanged) })
}

func (r *groupReview) warn(cause error) {
	for _, m := range r.members {
		if r.warnings.due(m.PV, cause.Error()) {
			r.Events.Warn(m.Claim.Ref(), events.StandbyFailed, "the standby cannot be kept as the claim asks: "+cause.Error())
		}
	}
}
