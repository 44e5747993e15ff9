package standby

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// This file switches a group over when its node is drained, and keeps the drain from ending before that.

// holdOn bridges the moment between the end of an evicted pod and the making of the next, and that between two forms of a PV.
const holdOn = 2 * time.Second

// followDrain reports whether a drain of the group's node would have to wait for it. That is known before any drain begins.
func (w *Watcher) followDrain(ctx context.Context, g group, state *groupState, now status) (holds bool, err error) {
	if running, isMoving := g.runningMove(w.Cache); isMoving || g.isAsked() {
		return (!isMoving || running.ToStandby && running.Phase != move.Undoing) && w.Cache.Nodes.IsReady(g.standby), nil
	}
	if last := move.ResultOf(g.members[0].pv); state.request != "" && last.ID == state.request && last.Outcome != move.Moved {
		state.request, state.failure, state.failedAt = "", last.Message, time.Now()
	}
	node, exists := w.Cache.Nodes.Get(g.source)
	pods := w.pods.Using(g.claimRefs()...)
	switch {
	case !exists || !w.isSynced(g):
		return false, nil
	case !node.Spec.Unschedulable:
		return true, nil
	case len(pods) == 0:
		// Nothing waits for the volumes, so they may as well stay.
		return false, nil
	case slices.ContainsFunc(pods, kube.ToleratesCordon):
		w.warn(g, events.FailoverHeld, "tolerated", fmt.Sprintf("node %s is cordoned, and the claim does not switch over to its standby on %s, since its pod tolerates that", g.source, g.standby))
		return false, nil
	}
	runs := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil })
	if obstacle := w.obstacle(g, state, now); obstacle != "" {
		if !runs {
			w.warn(g, events.FailoverHeld, "drain", fmt.Sprintf("node %s is being drained, and the claim cannot switch over to its standby on %s: %s", g.source, g.standby, obstacle))
		}
		return false, nil
	}
	if !runs && !now.source.CaughtUp && now.problem == nil && now.asOf.IsZero() {
		w.warn(g, events.FailoverHeld, "behind", fmt.Sprintf("node %s is being drained, and the claim switches over once its standby on %s has had its first sync; "+
			"uncordon the node to run the pods there meanwhile", g.source, g.standby))
	}
	if runs || !now.source.CaughtUp || time.Since(state.askedAt) < askAgainAfter {
		return true, nil
	}
	// The pods are ending already, and any that is left has been spared on purpose.
	return true, w.ask(ctx, g, state, move.Request{Node: g.standby, NoEvict: true})
}

// obstacle says why waiting would not bring a switch-over, or is "".
func (w *Watcher) obstacle(g group, state *groupState, now status) string {
	standbyNode, _ := w.Cache.Nodes.Get(g.standby)
	switch {
	case !w.Cache.Nodes.IsReady(g.standby):
		return "that node is not Ready"
	case standbyNode.Spec.Unschedulable:
		return "that node is cordoned too"
	case time.Since(state.failedAt) < askAgainAfter:
		return state.failure
	case !now.source.CaughtUp && now.problem != nil && time.Since(state.failingSince) > staleAfter:
		return now.problem.Error()
	}
	return ""
}

// holdDrains takes, for each group, whether it holds its node.
func (w *Watcher) holdDrains(ctx context.Context, groups []group, holding []bool) {
	for i, g := range groups {
		if holding[i] {
			w.holds[g.source] = time.Now()
		}
	}
	for node, at := range w.holds {
		hold := time.Since(at) < holdOn
		err := w.syncers.HoldDrain(ctx, node, hold)
		if err != nil && ctx.Err() == nil && w.warnings.due(node, "drain") {
			w.Log.WithError(err).WithField("node", node).Warn("Could not say whether a drain must wait for standbys")
		}
		if err == nil && !hold {
			delete(w.holds, node)
		}
	}
}
