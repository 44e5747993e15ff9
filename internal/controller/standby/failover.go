package standby

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"local-path-provisioner/internal/api/move"
	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/moving"
)

// This file decides when the controller fails over by itself.

// adviseAfter keeps a reboot from raising a warning.
const adviseAfter = time.Minute

// outage is a node's not being Ready, or being gone. A new leader starts its clock again, which only makes the wait longer.
type outage struct {
	since time.Time
	// lastAlive is noted at once, since a deleted Node takes its lease along.
	lastAlive time.Time
}

func (w *Watcher) followOutages(ctx context.Context, groups []group) {
	maps.DeleteFunc(w.outages, func(node string, _ *outage) bool {
		return w.Cache.Nodes.IsReady(node) || !slices.ContainsFunc(groups, func(g group) bool { return g.source == node })
	})
	for _, g := range groups {
		if w.outages[g.source] == nil && !w.Cache.Nodes.IsReady(g.source) {
			w.outages[g.source] = &outage{since: time.Now(), lastAlive: kube.LastAlive(ctx, w.Client, g.source)}
		}
	}
}

// hasDied also holds for a node that counts as Ready, and that someone has said is off. The mover finds out which is true.
func (w *Watcher) hasDied(g group) bool {
	node, exists := w.Cache.Nodes.Get(g.source)
	return w.outages[g.source] != nil || exists && kube.OutOfService(node) && g.policy.Failover >= api.Fenced
}

// errNotYet holds a failover back without a word.
var errNotYet = errors.New("it is not time for a failover")

func (w *Watcher) failOver(ctx context.Context, g group, state *groupState, now status) error {
	running, isMoving := g.runningMove(w.Cache)
	promotes := running.DataIsThere || slices.Contains([]move.Phase{move.Promoting, move.Switching, move.Undoing}, running.Phase)
	if isMoving && promotes || g.isAsked() || time.Since(state.askedAt) < askAgainAfter {
		return nil
	}
	held := w.checkDue(ctx, g)
	if held == nil {
		held = w.checkFresh(g, now)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(held, errNotYet):
		return nil
	case held != nil:
		claim := g.members[0].Claim
		w.warn(g, events.FailoverHeld, fmt.Sprintf("%.30s", held), fmt.Sprintf("node %s is down, and the claim does not fail over by itself, since %v. Its standby on %s %s. "+
			"Once the node is off, `kubectl local-path failover %s -n %s` uses that", g.source, held, g.standby, describeAge(now.asOf), claim.Name, claim.Namespace))
		return nil
	case isMoving && (w.outages[g.source] == nil || len(running.Volumes) == 0):
		return nil
	case isMoving:
		// A move waits for its source for ever. Deleting its record cancels it.
		return kube.IgnoreNotFound(w.Client.CoreV1().PersistentVolumes().Delete(ctx, running.Name(), metav1.DeleteOptions{}))
	}
	return w.ask(ctx, g, state, move.Request{Failover: true})
}

// checkDue returns nil if the group's policy asks for a failover now.
func (w *Watcher) checkDue(ctx context.Context, g group) error {
	node, exists := w.Cache.Nodes.Get(g.source)
	var downFor time.Duration
	if down := w.outages[g.source]; down != nil {
		downFor = time.Since(down.since)
	}
	switch {
	case g.policy.Failover == api.Manual && downFor < adviseAfter:
		return errNotYet
	case g.policy.Failover == api.Manual:
		return fmt.Errorf("its annotation %s is manual, or is not set", api.AnnFailover)
	case !exists && w.Absence.Confirm(ctx, g.members[0].Node) != nil:
		return errNotYet
	case !exists, kube.OutOfService(node):
		return nil
	case g.policy.Failover == api.Fenced && downFor >= adviseAfter:
		return errors.New("the node lacks the taint node.kubernetes.io/out-of-service")
	case g.policy.Failover == api.Fenced, downFor < g.policy.Silence:
		return errNotYet
	}
	return w.checkSilent(ctx, g)
}

// checkSilent returns nil if the node is more likely to be dead than cut off from the API server, or the API server from all.
func (w *Watcher) checkSilent(ctx context.Context, g group) error {
	var others, ready int
	for _, node := range w.Cache.Nodes.List() {
		if node.Name != g.source {
			others++
		}
		if kube.Ready(node) {
			ready++
		}
	}
	if 2*ready <= others {
		return fmt.Errorf("most other nodes are not Ready either: %d of %d are", ready, others)
	}
	switch answers, err := w.SourceAnswers(ctx, g.members[0].PV); {
	case err != nil:
		return fmt.Errorf("the standby's helper cannot tell whether the node is up: %w", err)
	case answers:
		return errors.New("the node still answers the standby's helper, so its workload may be running")
	}
	return nil
}

// checkFresh returns nil if the standby would lose no more than the group allows.
func (w *Watcher) checkFresh(g group, now status) error {
	lastAlive, waited := time.Now(), time.Duration(0)
	if down := w.outages[g.source]; down != nil {
		lastAlive, waited = down.lastAlive, time.Since(down.since)
	}
	switch {
	case (!now.standbyAnswers || now.asOf.IsZero()) && waited < staleAfter:
		// A new leader has still to hear from the helper.
		return errNotYet
	case !now.standbyAnswers:
		return errors.New("the standby's helper does not answer")
	case now.asOf.IsZero():
		return errors.New("the standby is not whole")
	}
	if loss := moving.LossSince(now.asOf, lastAlive); loss > g.policy.MaxAge {
		return fmt.Errorf("the standby is too old: it would lose %s, and %s allows %s", duration.HumanDuration(loss), api.AnnMaxAge, g.policy.MaxAge)
	}
	return nil
}
