package standby

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/events"
)

const switchOver = `{"node":"b","noEvict":true}`

// drain cordons a, and replaces the pod by one that waits for a node.
func drain(r *rig) {
	r.cordon("a")
	r.deletePod()
	r.add(podOn(""))
}

func (r *rig) wantHeld(want bool) {
	r.Helper()
	var a, b bool
	if r.locked(func() { a, b = r.held["a"], r.held["b"] }); a != want || b {
		r.Errorf("a drain of a is held: %t, and one of b: %t", a, b)
	}
}

func TestDrainIsHeldOnlyWhileASwitchOverCanCome(t *testing.T) {
	moving := func(m move.Move) func(*rig) {
		return func(r *rig) {
			m.Node = "b"
			r.beginMove(m)
			r.pass(0)
			drain(r)
		}
	}
	for name, c := range map[string]struct {
		change        func(*rig)
		held          bool
		request, told string
	}{
		"no drain":             {change: func(*rig) {}, held: true},
		"only a cordon":        {change: func(r *rig) { r.cordon("a") }, held: true},
		"only an eviction":     {change: func(r *rig) { r.deletePod(); r.add(podOn("")) }, held: true},
		"a drain":              {change: drain, held: true, request: switchOver},
		"no pod comes back":    {change: func(r *rig) { r.deletePod(); r.pass(0); r.cordon("a") }},
		"the standby is off":   {change: func(r *rig) { r.annotate(api.AnnInterval, "off") }},
		"b is down":            {change: func(r *rig) { r.powerOff("b"); r.pass(0); drain(r) }, told: "that node is not Ready"},
		"b is cordoned":        {change: func(r *rig) { r.cordon("b"); drain(r) }, told: "cordoned too"},
		"it switches over":     {change: moving(move.Move{Phase: move.LastPass, ToStandby: true}), held: true},
		"that is being undone": {change: moving(move.Move{Phase: move.Undoing, ToStandby: true})},
		"b dies in the switch-over": {
			change: func(r *rig) {
				moving(move.Move{Phase: move.LastPass, ToStandby: true})(r)
				r.powerOff("b")
			},
		},
		"the pod tolerates a cordon": {
			change: func(r *rig) {
				pod := podOn("a")
				pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
				r.deletePod()
				r.add(pod)
				r.cordon("a")
			},
			told: "its pod tolerates that",
		},
		"the first sync goes on": {
			change: after(func(r *rig) { r.source.CaughtUp, r.standby.Whole = false, false }, drain), held: true, told: "its first sync",
		},
		"the syncs fail": {
			change: after(func(r *rig) { r.source = wire.SourceStatus{Problem: wire.SyncProblem{Message: "the disk is full"}} }, drain), told: "the disk is full",
		},
	} {
		inRig(t, name, func(r *rig) {
			r.start()
			c.change(r)
			r.pass(time.Minute)
			r.wantHeld(c.held)
			r.wantRequest(c.request)
			r.wantTold(events.FailoverHeld, c.told)
		})
	}
}

func TestDrainStaysHeldBetweenAPodAndTheNext(t *testing.T) {
	inRig(t, "", func(r *rig) {
		r.start()
		r.cordon("a")
		r.pass(0)
		r.deletePod()
		r.pass(watchEvery)
		r.wantHeld(true)
		r.add(podOn(""))
		r.pass(0)
		r.wantRequest(switchOver)
	})
}

func TestFailedSwitchOverLetsTheDrainGoOn(t *testing.T) {
	for _, failsAfter := range []time.Duration{watchEvery, 3 * askAgainAfter} {
		inRig(t, failsAfter.String(), func(r *rig) {
			r.start()
			drain(r)
			r.pass(failsAfter)
			r.refuse("the pod could not run on b")
			r.pass(2 * holdOn)
			r.wantHeld(false)
			r.wantTold(events.FailoverHeld, "the pod could not run on b")
		})
	}
}

func TestNewLeaderLetsGoOfANodeThatHasOnlyAStandbyNow(t *testing.T) {
	inRig(t, "", func(r *rig) {
		r.start()
		r.stop()
		r.held["b"] = true
		r.start()
		r.wantHeld(true)
	})
}
