package schedule

import (
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"

	"local-path-provisioner/internal/api/snapshot"
)

// group is some claims that are taken at one instant, with their scheduled snapshots.
type group struct {
	claims []claim
	// schedule keeps what any of the claims' own would.
	schedule snapshot.Schedule
	// taken holds, by PV name, the scheduled snapshots that have been taken of that very volume.
	taken map[string][]scheduled
	// pending says that a scheduled snapshot of one of the claims is still to be taken.
	pending bool
}

type scheduled struct {
	object *snapshotv1.VolumeSnapshot
	at     time.Time
	ready  bool
}

func (s *Scheduler) groupOf(claims []claim) group {
	g := group{claims: claims, taken: map[string][]scheduled{}}
	for _, c := range claims {
		g.schedule = g.schedule.With(c.schedule)
		// In this order, one that is taken between the two looks is seen by both, and not by neither.
		g.pending = g.pending || slices.ContainsFunc(s.Cache.Snapshots.Of(c.Claim.String()), s.isPending)
		g.taken[c.PV] = s.takenOf(c.PV)
	}
	return g
}

// leader is the claim that is told of the group's failures. The group must have a schedule.
func (g group) leader() claim {
	return g.claims[slices.IndexFunc(g.claims, func(c claim) bool { return len(c.schedule) > 0 })]
}

func (s *Scheduler) isPending(object *snapshotv1.VolumeSnapshot) bool {
	_, isScheduled := snapshot.ScheduledAt(object)
	content, ours := s.Cache.ContentOf(object)
	return isScheduled && object.DeletionTimestamp == nil && (ours && !snapshot.Taken(content) || !ours && s.isOfOurClass(object))
}

// takenOf goes by the PV and not by the claim's name. The snapshots of a claim that was deleted by mistake are then never pushed out
// by those of the empty one that has taken its place.
func (s *Scheduler) takenOf(pv string) (taken []scheduled) {
	for _, content := range s.Cache.Snapshots.OfVolume(pv) {
		object, ok := s.Cache.Snapshots.BoundTo(content)
		if !ok || !snapshot.Taken(content) || object.DeletionTimestamp != nil {
			continue
		}
		// One from a clock that was far ahead would put the next off until then.
		if at, isScheduled := snapshot.ScheduledAt(object); isScheduled && time.Until(at) < mostSkew {
			taken = append(taken, scheduled{object: object, at: at, ready: snapshot.Ready(content)})
		}
	}
	return taken
}

// goodTimes returns the times of those that can be read.
func goodTimes(taken []scheduled) (times []time.Time) {
	for _, one := range taken {
		if one.ready {
			times = append(times, one.at)
		}
	}
	return times
}

// due returns when the next snapshot is.
func (g group) due() time.Time {
	var due []time.Time
	for _, c := range g.claims {
		due = append(due, c.due(g.schedule, goodTimes(g.taken[c.PV])))
	}
	return slices.MinFunc(due, time.Time.Compare)
}

// surplus returns the snapshots that may go. An instant that any claim keeps stays for all of them.
func (g group) surplus() (objects []*snapshotv1.VolumeSnapshot) {
	var kept []time.Time
	for _, c := range g.claims {
		if c.unreadable != nil {
			// Its schedule may be meant to keep more.
			return nil
		}
		kept = append(kept, g.schedule.Keeps(goodTimes(g.taken[c.PV]))...)
	}
	if g.pending {
		// Until the whole group has the new instant, that makes no older one needless.
		return nil
	}
	for _, c := range g.claims {
		for _, one := range g.taken[c.PV] {
			// One whose node is gone may come back, so it stays until a good one that is as old would go.
			if !slices.ContainsFunc(kept, one.at.Equal) && (one.ready || g.hasOutlived(c, one.at)) {
				objects = append(objects, one.object)
			}
		}
	}
	return objects
}

// hasOutlived reports whether the claim's good snapshots would push out one of that time, if it were good too.
func (g group) hasOutlived(c claim, at time.Time) bool {
	return !slices.ContainsFunc(g.schedule.Keeps(append(goodTimes(g.taken[c.PV]), at)), at.Equal)
}
