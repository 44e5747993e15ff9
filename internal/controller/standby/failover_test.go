package standby

import (
	"slices"
	"testing"
	"time"

	"local-path-provisioner/internal/api/move"
	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/events"
)

const failover = `{"failover":true}`

func dies(r *rig) { r.powerOff("a") }

func isFenced(r *rig) {
	r.powerOff("a")
	r.taintOutOfService("a")
}

func isDeleted(r *rig) {
	r.powerOff("a")
	r.pass(time.Second)
	r.deleteNode("a")
}

// after returns what happens to a, once the helpers have reported a change.
func after(change, fate func(*rig)) func(*rig) {
	return func(r *rig) {
		r.locked(func() { change(r) })
		r.pass(assignEvery)
		fate(r)
	}
}

func TestWhenTheControllerFailsOverByItself(t *testing.T) {
	const never = -1
	old := func(r *rig) { r.instant = time.Now().Add(-6 * time.Minute) }
	for name, c := range map[string]struct {
		mode, maxAge string
		fate         func(*rig)
		// due is the time until the request, and held the reason that the claims are given for there being none.
		due  time.Duration
		held string
	}{
		"not set":              {fate: isFenced, due: never, held: "is manual, or is not set"},
		"manual":               {mode: "manual", fate: isDeleted, due: never, held: "`kubectl local-path failover data -n ns`"},
		"a mistake":            {mode: "fenced", maxAge: "5", fate: isFenced, due: never, held: "does not fail over by itself"},
		"fenced, by the taint": {mode: "fenced", fate: isFenced},
		"fenced, by deletion":  {mode: "fenced", fate: isDeleted},
		"fenced, still Ready":  {mode: "fenced", fate: func(r *rig) { r.taintOutOfService("a") }},
		"fenced, only silent":  {mode: "fenced", fate: dies, due: never, held: "lacks the taint"},
		"a time":               {mode: "90s", fate: dies, due: 90 * time.Second},
		"a time, and a taint":  {mode: "90s", fate: isFenced},
		"a time, on two nodes": {mode: "90s", fate: func(r *rig) { r.deleteNode("c"); dies(r) }, due: 90 * time.Second},
		"a reboot":             {mode: "90s", fate: func(r *rig) { dies(r); r.pass(80 * time.Second); r.powerOn("a") }, due: never},
		"two short outages": {mode: "90s", due: 90 * time.Second, fate: func(r *rig) {
			dies(r)
			r.pass(80 * time.Second)
			r.powerOn("a")
			r.pass(5 * time.Second)
			dies(r)
		}},
		"a new leader": {mode: "90s", fate: func(r *rig) { dies(r); r.pass(80 * time.Second); r.start() }, due: 85 * time.Second},
		"only cut off from the API server": {mode: "90s", due: never, held: "still answers the standby's helper", fate: func(r *rig) {
			dies(r)
			r.locked(func() { r.off["a"], r.cutOff["a"] = false, true })
		}},
		"half of the others are down": {mode: "90s", fate: func(r *rig) { dies(r); r.powerOff("c") }, due: never, held: "1 of 2 are"},
		"b cannot be asked":           {mode: "90s", fate: after(func(r *rig) { r.cutOff["b"] = true }, dies), due: never, held: "cannot tell whether"},
		"b does not answer":           {mode: "fenced", fate: after(func(r *rig) { r.cutOff["b"] = true }, isFenced), due: never, held: "does not answer"},
		"no whole standby":            {mode: "fenced", fate: after(func(r *rig) { r.standby.Whole = false }, isFenced), due: never, held: "is not whole"},
		"an old standby":              {mode: "fenced", fate: after(old, isFenced), due: never, held: "too old: it would lose 6m"},
		"one that is allowed to be":   {mode: "fenced", maxAge: "7m", fate: after(old, isFenced)},
		"the outage adds no age":      {mode: "fenced", maxAge: "30s", fate: func(r *rig) { dies(r); r.pass(45 * time.Second); r.taintOutOfService("a") }},
	} {
		inRig(t, name, func(r *rig) {
			r.annotate(api.AnnFailover, c.mode)
			r.start()
			r.annotate(api.AnnMaxAge, c.maxAge)
			r.pass(0)
			c.fate(r)
			if c.due == never {
				r.pass(4 * time.Minute)
				r.wantRequest("")
				r.wantTold(events.FailoverHeld, c.held)
				return
			}
			if c.due > 0 {
				r.pass(c.due - watchEvery)
				r.wantRequest("")
			}
			r.pass(2 * watchEvery)
			r.wantRequest(failover)
		})
	}
}

func TestStandbyTriesOnlyTheNodesOwnAddresses(t *testing.T) {
	inRig(t, "", func(r *rig) {
		r.start()
		answers, err := r.syncs.SourceAnswers(r.Context(), "pvc-wal")
		if want := []string{"helper-a.test:7443", "a.test:10250"}; !answers || err != nil || !slices.Equal(r.tried, want) {
			r.Errorf("it has tried %q, and got %t: %v", r.tried, answers, err)
		}
	})
}

func TestRefusedFailoverIsAskedForAgainAfterAWhile(t *testing.T) {
	inRig(t, "", func(r *rig) {
		r.annotate(api.AnnFailover, "fenced")
		r.start()
		isFenced(r)
		r.pass(watchEvery)
		r.refuse("node b is under pressure")
		r.pass(askAgainAfter / 2)
		r.wantRequest("")
		r.pass(askAgainAfter)
		r.wantRequest(failover)
	})
}

func TestFailoverCancelsOnlyAMoveThatWaitsForTheDeadNode(t *testing.T) {
	for name, c := range map[string]struct {
		m         move.Move
		cancelled bool
	}{
		"it copies":         {move.Move{Phase: move.Copying}, true},
		"its last pass":     {move.Move{Phase: move.LastPass}, true},
		"it promotes":       {move.Move{Phase: move.Promoting}, false},
		"it switches":       {move.Move{Phase: move.Switching}, false},
		"an admin promotes": {move.Move{Request: move.Request{DataIsThere: true}, Phase: move.Copying}, false},
	} {
		inRig(t, name, func(r *rig) {
			r.annotate(api.AnnFailover, "fenced")
			r.start()
			c.m.Node = "c"
			r.beginMove(c.m)
			r.pass(0)
			isFenced(r)
			// With no mover, the record of the second volume stays without that of the first, as after a removal by force.
			r.pass(time.Minute)
			if r.wantRequest(""); (r.pv(volume.MovePVName("pvc-data")) == nil) != c.cancelled {
				r.Fatalf("the move has been cancelled: %t", !c.cancelled)
			}
			if c.cancelled {
				r.must(r.client.Tracker().Delete(pvResource, "", volume.MovePVName("pvc-wal")))
				r.pass(2 * watchEvery)
				r.wantRequest(failover)
			}
		})
	}
}
