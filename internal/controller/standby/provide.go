package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// provide leaves every member with a standby on the same node, and of the same size.
func (r *groupReview) provide(ctx context.Context) error {
	source := r.members[0].Node.Name
	for _, m := range r.members {
		switch {
		case !r.Cache.Nodes.IsReady(m.Node.Name), volume.DiskStateOf(m.pv) != "":
			// The standby may be all that is left, so it stays as it is. It may still have to grow before it can be promoted.
			return r.growAll(ctx)
		case m.Node.Name != source:
			return fmt.Errorf("claims %s and %s are used together, and are on different nodes; move one of them", r.members[0].Claim, m.Claim)
		}
	}
	home, unfit, err := r.review(ctx)
	if err != nil {
		return err
	}
	if home == nil || unfit != nil {
		err = r.placeAnew(ctx, home, unfit)
	} else {
		err = r.placeAt(ctx, home, "the claims that are used with its own have theirs on "+home.Name)
	}
	if errors.Is(err, errChanged) {
		return err
	}
	return errors.Join(err, r.completeAll(ctx))
}

// review gives up the standbys that are of no use. It returns the node that has most of the others, and why that should be left if there is another.
func (r *groupReview) review(ctx context.Context) (home *corev1.Node, unfit, err error) {
	counts := map[string]int{}
	for _, m := range r.members {
		if !m.hasStandby() {
			continue
		}
		if err := r.giveUpIfLost(ctx, m); err != nil {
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
	return home, r.planner.CheckStandbyNode(r.volumes(), home), nil
}

func (r *groupReview) giveUpIfLost(ctx context.Context, m *member) error {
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
	g, _ := groupWith(groupsOf(r.Env), m.PV)
	now := r.Syncs.statusOf(g)
	if r.outlasts(m.PV+"/"+m.standby.ID, now.standbyAnswers && now.standbyRefusal == wire.Missing) {
		return r.retire(ctx, m, fmt.Sprintf("for %s, %v", r.Grace, now.problem))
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

// placeAnew gives up a standby on an unfit node only for one on another.
func (r *groupReview) placeAnew(ctx context.Context, home *corev1.Node, unfit error) error {
	nodes, err := r.planner.StandbyNodes(r.volumes())
	if home != nil {
		nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return node.Name == home.Name })
	}
	r.mu.Lock()
	slices.SortStableFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(r.failedLately(a), r.failedLately(b)) })
	r.mu.Unlock()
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

// failedLately is 1 for a node that is to be tried last. It needs the lock.
func (k *Keeper) failedLately(node *corev1.Node) int {
	if time.Since(k.failed[node.Name]) < reviewEvery {
		return 1
	}
	return 0
}

// placeAt records a standby on the node for each member that has none there. why is the reason to give up one elsewhere.
func (r *groupReview) placeAt(ctx context.Context, node *corev1.Node, why string) error {
	lacking := slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return m.standby.Copy.Node.Name == node.Name })
	if len(lacking) == 0 {
		return nil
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
