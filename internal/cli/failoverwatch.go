package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/standbys"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// failingOver is a group on its way to its standbys.
type failingOver struct {
	standbys.Group
	// earlier are the moves that must end first, and own is this command's request.
	earlier []*tracked
	own     *tracked
	// cancelled are those of the earlier moves whose records have been deleted.
	cancelled []*tracked
	ended     bool
}

// movesOf returns those that any of a group's volumes is part of, or is asked for.
func movesOf(cache *kube.Cache, g standbys.Group) (moves []*tracked) {
	for _, m := range g {
		if t := trackedIn(cache, m.PV); t != nil && !slices.ContainsFunc(moves, func(other *tracked) bool { return other.pv == t.pv }) {
			moves = append(moves, t)
		}
	}
	return moves
}

// failOver takes all groups to their end at the same time. One's failure does not hold up the others.
func (s *session) failOver(ctx context.Context, inv *admin.Inventory, groups []standbys.Group) error {
	var all []*failingOver
	for _, g := range groups {
		all = append(all, &failingOver{Group: g, earlier: movesOf(inv.Cache, g)})
	}
	var failures []error
	err := s.follow(ctx, nil, func([]*tracked) (running []*tracked, _ error) {
		for _, f := range all {
			awaited, err := f.advance(ctx, s, inv.Cache)
			if err != nil {
				f.ended, failures = true, append(failures, err)
			}
			running = append(running, awaited...)
		}
		return running, nil
	})
	return errors.Join(append(failures, err)...)
}

// advance returns the moves that the group waits for, which are none once it has ended.
func (f *failingOver) advance(ctx context.Context, s *session, cache *kube.Cache) ([]*tracked, error) {
	if f.ended {
		return nil, nil
	}
	f.earlier = slices.DeleteFunc(f.earlier, func(t *tracked) bool { return t.result != nil })
	if len(f.earlier) > 0 {
		return f.clearWay(ctx, s)
	}
	if f.own != nil && f.own.result == nil {
		return []*tracked{f.own}, nil
	}
	// Another's move, or the controller's own failover, may have done the work.
	messages, stayed, err := f.whereabouts(ctx, s, cache)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", admin.ClaimWords(f.Claims()), err)
	case len(stayed) > 0 && f.own == nil:
		return f.ask(ctx, s)
	}
	f.ended = true
	for _, message := range messages {
		s.say("%s", message)
	}
	switch {
	case len(stayed) == 0:
		return nil, nil
	case f.own.result.Outcome != move.Moved:
		return nil, f.own.failure()
	}
	return nil, fmt.Errorf("%s did not fail over with the rest of the group; run this command again", admin.ClaimWords(stayed))
}

// clearWay is called at each look, since the controller may make a record just as its request is withdrawn.
func (f *failingOver) clearWay(ctx context.Context, s *session) ([]*tracked, error) {
	for _, t := range f.earlier {
		// A later record of that name may be the controller's own failover.
		if !standbys.IsInTheWay(t.Move) || slices.Contains(f.cancelled, t) {
			continue
		}
		if err := s.callOff(ctx, t); err != nil {
			return nil, fmt.Errorf("%s: cancelling the move: %w", t.label(), err)
		}
		if t.begun {
			f.cancelled = append(f.cancelled, t)
		}
	}
	return f.earlier, nil
}

func (f *failingOver) ask(ctx context.Context, s *session) ([]*tracked, error) {
	f.own = &tracked{Move: move.Move{Request: f.Request()}, pv: f.Group[0].PV}
	f.own.ID = rand.String(5)
	for _, claim := range f.Claims() {
		f.own.claims = append(f.own.claims, claim.String())
	}
	if err := s.annotateRequest(ctx, f.own.pv, move.Encode(f.own.Request)); err != nil {
		return nil, fmt.Errorf("%s: %w", f.own.label(), err)
	}
	return []*tracked{f.own}, nil
}

// whereabouts reads the PVs anew. It returns a line for each claim that has left the node, and the claims that have not.
func (f *failingOver) whereabouts(ctx context.Context, s *session, cache *kube.Cache) (messages []string, stayed []volume.Claim, err error) {
	for _, m := range f.Group {
		pv, err := s.Client.CoreV1().PersistentVolumes().Get(ctx, m.PV, metav1.GetOptions{})
		if err != nil {
			return nil, nil, err
		}
		now := volume.FromPV(pv)
		if node, err := cache.Nodes.Locate(now.Node); err != nil || node.Name == f.From() {
			stayed = append(stayed, m.Claim)
			continue
		}
		message := "the volume is now at " + now.Where()
		if result := move.ResultOf(pv); result.Outcome == move.Moved {
			message = result.Message
		}
		messages = append(messages, fmt.Sprintf("%s: %s", m.Claim, printable(message)))
	}
	return messages, stayed, nil
}
