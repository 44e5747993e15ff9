package standby

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/moving"
)

// This file decides on which node a group has its standby.

// recheckEvery is how often a standby that may have to be made again is looked at.
const recheckEvery = 10 * time.Second

// setupAgainAfter paces the tries on one node, each of which changes a PV and so brings another review.
const setupAgainAfter = time.Minute

// groupReview is one look at the claims that pods use together.
type groupReview struct {
	*Keeper
	planner *moving.Planner
	name    string
	// members are kept up to date as their PVs are changed.
	members []*member
}

func (m *member) hasStandby() bool { return m.standby.ID != "" }

func (r *groupReview) volumes() (volumes []volume.Volume) {
	for _, m := range r.members {
		volumes = append(volumes, m.Volume)
	}
	return volumes
}

// remaining is the work on the nodes that a group is left with once its PVs say where its standbys are.
type remaining int

const (
	nothing remaining = iota
	onlyGrowing
	everything
)

func (r *groupReview) do(ctx context.Context, work remaining) error {
	switch work {
	case onlyGrowing:
		return r.growAll(ctx)
	case everything:
		return r.completeAll(ctx)
	default:
		return nil
	}
}

// provide records a standby for every member, all on the same node.
func (r *groupReview) provide(ctx context.Context) (remaining, error) {
	source := r.members[0].Node.Name
	for _, m := range r.members {
		switch {
		case !r.Cache.Nodes.IsReady(m.Node.Name), volume.DiskStateOf(m.pv) != "":
			// The standby may be all that is left, so it stays as it is. It may still have to grow before it can be promoted.
			return onlyGrowing, nil
		case m.Node.Name != source:
			return nothing, fmt.Errorf("claims %s and %s are used together, and are on different nodes; move one of them", r.members[0].Claim, m.Claim)
		}
	}
	home, unfit, err := r.review(ctx)
	if err != nil {
		return nothing, err
	}
	if home == nil || unfit != nil {
		err = r.placeAnew(ctx, home, unfit)
	} else {
		err = r.placeAtHome(ctx, home)
	}
	if errors.Is(err, errChanged) {
		return nothing, err
	}
	return everything, err
}

// review gives up the standbys that are of no use. It returns the node that has most of the others, and why that should be left if there is another.
func (r *groupReview) review(ctx context.Context) (home *corev1.Node, unfit, err error) {
	// This is asked for all at once, since a helper says no more of a group once a member has been given up.
	missing := r.longMissing()
	counts := map[string]int{}
	for _, m := range r.members {
		if !m.hasStandby() {
			continue
		}
		if err := r.giveUpIfLost(ctx, m, missing[m.PV]); err != nil {
			return nil, nil, err
		}
		node, exists := r.Cache.Nodes.Get(m.standby.Copy.Node.Name)
		if !exists {
			continue
		}
		if counts[node.Name]++; home == nil || counts[node.Name] > counts[home.Name] {
			home = node
		}
	}
	switch {
	case home == nil:
		return nil, nil, nil
	case kube.OutOfService(home) && !kube.Ready(home):
		return home, fmt.Errorf("node %s is out of service", home.Name), nil
	case r.outlasts("node/"+home.Name, !kube.Ready(home)):
		return home, fmt.Errorf("node %s has not been Ready for %s", home.Name, r.Grace), nil
	}
	if err := r.failedWithin(home.Name, setupAgainAfter); err != nil {
		return home, err, nil
	}
	return home, r.planner.CheckStandbyNode(r.volumes(), home), nil
}

// longMissing returns, by PV, what the helpers say of the standbys whose directories have been missing for the whole grace period.
func (r *groupReview) longMissing() map[string]error {
	var pvs []*corev1.PersistentVolume
	for _, m := range r.members {
		if m.hasStandby() {
			pvs = append(pvs, m.pv)
		}
	}
	missing := map[string]error{}
	for _, g := range groupsOf(r.Env, pvs) {
		now := r.Syncs.statusOf(g)
		for _, m := range g.members {
			if r.outlasts(m.PV+"/"+m.standby.ID, now.standbyAnswers && now.standbyRefusal == wire.Missing) {
				missing[m.PV] = fmt.Errorf("for %s, %w", r.Grace, now.problem)
			}
		}
	}
	return missing
}

func (r *groupReview) giveUpIfLost(ctx context.Context, m *member, missing error) error {
	at := m.standby.Copy
	if _, handedOver := r.Cache.Volumes.Get(m.standby.RemovalPVName()); handedOver {
		return r.remove(ctx, m, "its removal had begun")
	}
	if _, exists := r.Cache.Nodes.Get(at.Node.Name); !exists {
		return r.remove(ctx, m, fmt.Sprintf("node %s no longer exists", at.Node.Name))
	}
	if at.Node.Name == m.Node.Name {
		return r.remove(ctx, m, "the volume has moved to the same node")
	}
	if missing != nil {
		return r.retire(ctx, m, missing.Error())
	}
	return nil
}

// outlasts reports whether something has been away for the whole grace period. A new leader starts the clock again.
func (r *groupReview) outlasts(what string, away bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !away {
		delete(r.away, what)
		return false
	}
	if r.away[what].IsZero() {
		r.away[what] = time.Now()
	}
	left := r.Grace - time.Since(r.away[what])
	if left > 0 {
		r.queue.AddAfter(r.members[0].Claim.Namespace, min(left, recheckEvery))
	}
	return left <= 0
}

// placeAtHome completes the group on the node that has its other standbys. Part of a group cannot fail over, so it leaves a node that
// stays unable to take the rest, as when an old copy is in the way there.
func (r *groupReview) placeAtHome(ctx context.Context, home *corev1.Node) error {
	err := r.placeAt(ctx, home, "the claims that are used with its own have theirs on "+home.Name)
	if r.outlasts("incomplete/"+r.name, err != nil && !errors.Is(err, errChanged)) {
		return r.placeAnew(ctx, home, err)
	}
	return err
}

// placeAnew gives up a standby on an unfit node only for one on another.
func (r *groupReview) placeAnew(ctx context.Context, home *corev1.Node, unfit error) error {
	nodes, err := r.planner.StandbyNodes(r.volumes())
	if home != nil {
		nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return node.Name == home.Name })
	}
	slices.SortStableFunc(nodes, func(a, b *corev1.Node) int { return r.failedAt(a.Name).Compare(r.failedAt(b.Name)) })
	for _, node := range nodes {
		failure := r.placeAt(ctx, node, fmt.Sprint(unfit))
		if failure == nil || errors.Is(failure, errChanged) || ctx.Err() != nil {
			return failure
		}
		err = errors.Join(err, failure)
	}
	if unfit != nil {
		return errors.Join(fmt.Errorf("%w, and no other node can take the standby", unfit), err)
	}
	return err
}

func (r *groupReview) noteFailure(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.failed, func(_ string, at time.Time) bool { return time.Since(at) > remindEvery })
	r.failed[r.name+"/"+node] = time.Now()
}

// failedAt returns when a node last failed to make a directory for the group, or zero.
func (r *groupReview) failedAt(node string) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failed[r.name+"/"+node]
}

// failedWithin says that a node has failed in the last stretch of that length.
func (r *groupReview) failedWithin(node string, period time.Duration) error {
	if time.Since(r.failedAt(node)) < period {
		return fmt.Errorf("node %s has failed to make a standby's directory", node)
	}
	return nil
}

// placeAt records a standby on the node for each member that has none there. why is the reason to give up one elsewhere.
func (r *groupReview) placeAt(ctx context.Context, node *corev1.Node, why string) error {
	lacking := slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return m.standby.Copy.Node.Name == node.Name })
	if len(lacking) == 0 {
		return nil
	}
	if err := r.failedWithin(node.Name, setupAgainAfter); err != nil {
		return err
	}
	var sources []volume.Volume
	for _, m := range lacking {
		source, err := r.planner.Source(m.PV, false)
		if err != nil {
			return err
		}
		sources = append(sources, source)
	}
	standbys, err := r.planner.PlaceStandbys(ctx, sources, node)
	if err != nil {
		return err
	}
	if err := r.checkAllocation(ctx, node, standbys); err != nil {
		return err
	}
	for i, m := range lacking {
		if err := r.remove(ctx, m, why); err != nil {
			return err
		}
		standbys[i].ID, standbys[i].Group = rand.String(5), r.name
		if err := r.record(ctx, m, standbys[i]); err != nil {
			return err
		}
	}
	return nil
}

func (r *groupReview) checkAllocation(ctx context.Context, node *corev1.Node, standbys []volume.Standby) error {
	var fresh []volume.Volume
	for _, standby := range standbys {
		if !standby.Prepared {
			fresh = append(fresh, standby.Copy)
		}
	}
	return r.Placer.CheckRoomFor(ctx, node, fresh)
}
