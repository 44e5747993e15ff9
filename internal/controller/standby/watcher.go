package standby

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/controller/nodeloss"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	watchEvery = time.Second
	// askAgainAfter follows a request that was refused, or has failed.
	askAgainAfter = 30 * time.Second
	// staleAfter is added to two intervals before a claim is told that its syncs fail, so that a restart of a helper goes unsaid.
	staleAfter = 30 * time.Second
)

// Watcher asks for a failover when a group's node has died, and for a switch-over when that is drained. It also tells claims how their standbys are.
type Watcher struct {
	*Syncs
	Absence *nodeloss.Absence
	// Refused, if set, is told the namespace of a standby whose directory has gone.
	Refused func(namespace string)

	// Only one goroutine at a time has a group's state or a node's.
	groups   map[string]*groupState
	outages  map[string]*outage
	holds    map[string]time.Time
	warnings reminders
}

// groupState is what the watcher remembers of a group.
type groupState struct {
	// request is the ID of the last move that was asked for, at askedAt.
	request string
	askedAt time.Time
	// failure is why the last switch-over did not happen, as seen at failedAt.
	failure  string
	failedAt time.Time
	// failingSince is zero while the syncs work. announced is the standby whose being up to date has been told.
	failingSince time.Time
	announced    string
}

// Run works until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	w.groups, w.outages, w.holds = map[string]*groupState{}, map[string]*outage{}, map[string]time.Time{}
	news := make(chan struct{}, 1)
	w.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		if mattersToStandbys(change) {
			kube.Offer(news, struct{}{})
		}
	})
	w.pods.OnChange(func(change kube.Change[*corev1.Pod]) {
		if len(change.Object.Spec.Volumes) > 0 && (change.Old == nil || change.Object.DeletionTimestamp != nil) {
			kube.Offer(news, struct{}{})
		}
	})
	<-w.podsListed
	// Any node may have been held by an earlier leader.
	for _, node := range w.Cache.Nodes.List() {
		w.holds[node.Name] = time.Time{}
	}
	for ctx.Err() == nil {
		w.round(ctx)
		select {
		case <-ctx.Done():
		case <-news:
		case <-time.After(watchEvery):
		}
	}
}

func (w *Watcher) round(ctx context.Context) {
	groups := groupsOf(w.Env, w.Cache.WithStandby())
	states := make(map[string]*groupState, len(groups))
	for _, g := range groups {
		states[g.key()] = cmp.Or(w.groups[g.key()], &groupState{})
	}
	w.groups = states
	w.followOutages(ctx, groups)
	holding := make([]bool, len(groups))
	var looking sync.WaitGroup
	for i, g := range groups {
		state := w.groups[g.key()]
		// A look may wait for a node that does not answer.
		looking.Go(func() { holding[i] = w.look(ctx, g, state) })
	}
	looking.Wait()
	w.holdDrains(ctx, groups, holding)
}

// key tells a group from what it was before a switch.
func (g group) key() string { return g.name + "/" + g.source + "/" + g.standby }

// look reports whether a drain of the group's node has to wait for it.
func (w *Watcher) look(ctx context.Context, g group, state *groupState) (holdsDrain bool) {
	now := w.statusOf(g)
	if w.isSynced(g) {
		w.tell(g, state, now)
	}
	var err error
	if w.hasDied(g) {
		err = w.failOver(ctx, g, state, now)
	} else {
		holdsDrain, err = w.followDrain(ctx, g, state, now)
	}
	if err != nil && ctx.Err() == nil {
		w.Log.WithError(err).WithField("pv", g.name).Warn("Could not ask for a move to the standby")
	}
	return holdsDrain
}

// tell raises an event when a standby has become up to date, and when it falls behind.
func (w *Watcher) tell(g group, state *groupState, now status) {
	if now.standbyRefusal != "" && w.Refused != nil && w.warnings.due(g.key(), "refused") {
		w.Refused(g.members[0].Claim.Namespace)
	}
	switch {
	case now.problem == nil:
		state.failingSince = time.Time{}
	case state.failingSince.IsZero():
		state.failingSince = time.Now()
	}
	id, age := g.members[0].standby.ID, time.Since(now.asOf)
	switch {
	case now.problem != nil && time.Since(state.failingSince) > staleAfter && age > 2*g.policy.Interval+staleAfter:
		// A cause may hold a figure or an address that changes with each try, so that is no reason to tell again.
		state.announced = ""
		w.warn(g, events.StandbyStale, "failing", fmt.Sprintf("the standby on %s %s: %v", g.standby, describeAge(now.asOf), now.problem))
	case now.problem == nil && now.source.CaughtUp && !now.asOf.IsZero() && age > g.policy.MaxAge:
		w.warn(g, events.StandbyStale, "slow", fmt.Sprintf("the standby on %s %s, since its syncs take that long; the last sent %d bytes, and paused the workload for %s",
			g.standby, describeAge(now.asOf), now.source.Sent, now.source.Paused.Round(time.Millisecond)))
	case now.problem == nil && now.source.CaughtUp && !now.asOf.IsZero() && state.announced != id:
		state.announced = id
		w.warnings.forget(g.key())
		for _, m := range g.members {
			w.Events.Tell(m.Claim.Ref(), events.StandbyReady, fmt.Sprintf("the standby at %s is whole, and is synced every %s", m.standby.Copy.Where(), g.policy.Interval))
		}
	}
}

func describeAge(asOf time.Time) string {
	if asOf.IsZero() {
		return "is not known to be whole"
	}
	return "is " + duration.HumanDuration(time.Since(asOf)) + " old"
}

// warn raises the event unless one of the same kind is still there.
func (w *Watcher) warn(g group, reason, kind, message string) {
	if w.warnings.due(g.key(), reason+"/"+kind) {
		for _, m := range g.members {
			w.Events.Warn(m.Claim.Ref(), reason, message)
		}
	}
}

// isAsked reports whether a request of anyone's waits for the mover.
func (g group) isAsked() bool {
	return g.any(func(m member) bool { return m.pv.Annotations[move.AnnRequest] != "" })
}

// ask puts a request on the group's first PV, as an admin would.
func (w *Watcher) ask(ctx context.Context, g group, state *groupState, request move.Request) error {
	request.ID = rand.String(5)
	pv := g.members[0].pv
	metadata := kube.Fields{"resourceVersion": pv.ResourceVersion, "annotations": kube.Fields{move.AnnRequest: move.Encode(request)}}
	if err := kube.Patch(ctx, w.Client.CoreV1().PersistentVolumes().Patch, pv.Name, kube.Fields{"metadata": metadata}); err != nil {
		return kube.IgnoreStale(err)
	}
	state.request, state.askedAt = request.ID, time.Now()
	return nil
}
