//go:build linux

package simulation

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
)

// This file holds what happens only in the histories that have standbys.

const (
	// standbysEvery says which seeds have them: its multiples. Such a history costs about twice as much as another.
	standbysEvery = 7
	syncEvery     = 3 * time.Second
	// failOverAfter is the shortest silence that a claim may ask for.
	failOverAfter = 10 * time.Second
)

var (
	standbyChores = []action{
		{"ask for a standby", 12, (*world).askForStandby},
		{"give up a standby", 3, (*world).giveUpStandby},
		{"expand", 4, (*world).expand},
	}
	// preludes leave a standby behind its volume.
	preludes = []action{
		{"write", 2, (*world).writeAll},
		{"write during a sync", 3, (*world).writeDuringSync},
		{"cut a sync short", 2, (*world).cutSyncShort},
		{"expand", 3, (*world).expand},
	}
	// switches bring a group to its standby.
	switches = []action{
		{"move to the standby", 3, (*world).moveToStandby},
		{"drain a node", 3, (*world).drainNode},
		{"ask for a failover", 6, (*world).askForFailover},
		{"taint a dead node", 3, (*world).taintDeadNode},
		{"delete a dead node", 3, (*world).deleteDeadNode},
		{"a node stays silent", 4, (*world).staySilent},
		{"part a node from the API server only", 3, (*world).partFromAPIServer},
	}
	standbyFaults = []action{
		{"part a source from its standby", 6, (*world).partFromStandby},
		{"cut a sync short", 6, (*world).cutSyncShort},
		{"give up a standby", 3, (*world).giveUpStandby},
		{"expand", 2, (*world).expand},
		{"delete meanwhile", 2, (*world).deleteClaim},
	}
)

func hasStandbys(seed int) bool { return seed%standbysEvery == 0 }

// withStandbys adds more actions in a history that has standbys.
func (w *world) withStandbys(actions, more []action) []action {
	if w.hasStandbys {
		return slices.Concat(actions, more)
	}
	return actions
}

func (w *world) annotateForStandby(claim *corev1.PersistentVolumeClaim) {
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, standby.AnnInterval, syncEvery.String())
	failover := failOverAfter.String()
	if w.chance(4) {
		failover = pick(w, []string{"manual", "fenced"})
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, standby.AnnFailover, failover)
}

func asksForStandby(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[standby.AnnInterval] != ""
}

func (w *world) askForStandby() bool {
	claim := pick(w, slices.DeleteFunc(all[*corev1.PersistentVolumeClaim](w.api), asksForStandby))
	if claim == nil {
		return false
	}
	w.step("%s asks for a standby", claim.Name)
	edit(w.api, byAdmin, claim, w.annotateForStandby)
	return true
}

func (w *world) giveUpStandby() bool {
	claim := w.boundClaim()
	if claim == nil || !asksForStandby(claim) {
		return false
	}
	w.step("%s no longer asks for a standby", claim.Name)
	edit(w.api, byAdmin, claim, func(claim *corev1.PersistentVolumeClaim) { delete(claim.Annotations, standby.AnnInterval) })
	return true
}

func (w *world) expand() bool {
	claim := w.boundClaim()
	if claim == nil {
		return false
	}
	size := claim.Spec.Resources.Requests.Storage().DeepCopy()
	size.Add(*oneMebibyte.Storage())
	w.step("expand %s to %s", claim.Name, &size)
	edit(w.api, byAdmin, claim, func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = size
	})
	return true
}

// pair is a volume in use, and a standby that has some of its data.
type pair struct {
	claim           string
	pv              *corev1.PersistentVolume
	source, standby *machine
}

func (w *world) pairs() (pairs []pair) {
	for _, pv := range all[*corev1.PersistentVolume](w.api) {
		s, has := volume.StandbyOf(pv)
		if !has || !s.Prepared || !isVolume(pv) || pv.Status.Phase != corev1.VolumeBound {
			continue
		}
		v := volume.FromPV(pv)
		p := pair{claim: claimOf(v), pv: pv, source: w.machine(v.Node.LabelValue), standby: w.machine(s.Copy.Node.Name)}
		if p.source.state == up && p.standby.state != gone && w.copyAt(p.claim, placeOfStandby(s)).content != "" {
			pairs = append(pairs, p)
		}
	}
	return pairs
}

func (w *world) somePair() (_ pair, found bool) {
	p := pick(w, w.pairs())
	return p, p.pv != nil
}

// liveWithStandbys begins with a switch that meets no fault. The seeds take the kinds in turn, so that a run has each of them to its end.
// One history in four has no faults at all, which leaves its standbys no reason to stay when their claims are deleted.
func (w *world) liveWithStandbys() {
	turn := w.seed / standbysEvery
	if w.awaitStandby() {
		w.act(preludes)
		w.settle()
		w.writeAll()
		w.act([]action{switches[turn%len(switches)]})
		w.pass(time.Second)
		w.settle()
	}
	if turn%4 == 0 {
		w.passUntil(patience, func() bool {
			return !slices.ContainsFunc(w.machines, func(m *machine) bool { return m.state == off || m.state == parted })
		})
		w.deleteAll()
		return
	}
	for range rounds - 1 {
		w.liveRound()
	}
	w.act([]action{findSnapshots})
	if w.chance(2) {
		w.deleteAll()
	}
}

// awaitStandby reports false if none gets ready.
func (w *world) awaitStandby() bool {
	ready := func() bool { return len(w.pairs()) > 0 }
	if w.boundClaim() == nil {
		w.createClaims()
	} else if !ready() && w.askForStandby() {
		w.count("ask for a standby")
	}
	w.passUntil(patience, ready)
	return ready()
}

// switchToStandby may roll the volume back first, or instead.
func (w *world) switchToStandby() {
	w.act(preludes)
	w.writeAll()
	if w.chance(2) && w.rollBack() {
		w.count("roll back a volume that has a standby")
		if w.chance(2) {
			return
		}
		w.passUntil(patience, func() bool { return len(w.moves) > 0 || w.atRest() })
		w.passUntil(patience, func() bool { return len(w.moves) == 0 })
	}
	w.act(switches)
}

// awaitMessages returns once resident helpers have sent each other so many more, or have been silent for long.
func (w *world) awaitMessages(count int) {
	w.network.wakeAfter(count, w.api.written)
	w.passUntil(2*syncEvery, w.network.hasWoken)
}

// writeDuringSync has the pods write between the passes over a group's volumes, so that a sync must pause them.
func (w *world) writeDuringSync() bool {
	if len(w.pairs()) == 0 {
		return false
	}
	for range 4 {
		w.writeAll()
		w.awaitMessages(1 + w.random.IntN(5))
	}
	return w.writeAll()
}

func (w *world) moveToStandby() bool {
	p, found := w.somePair()
	if !found {
		return false
	}
	request := move.Request{ID: w.newName("m"), Node: p.standby.name, NoEvict: w.chance(5), PurgeSource: w.chance(5)}
	w.step("move %s to its standby: %s", p.claim, move.Encode(request))
	w.ask(p.pv, w.workloadOf(p.claim), request)
	return true
}

func (w *world) drainNode() bool {
	p, found := w.somePair()
	if !found || p.source.cordoned {
		return false
	}
	p.source.drain()
	w.passUntil(patience, func() bool { return len(w.moves) > 0 || !p.source.draining })
	return true
}

// askForFailover does so for a node that is off, that runs on without a network, or that is well.
func (w *world) askForFailover() bool {
	p, found := w.somePair()
	if !found {
		return false
	}
	if !w.chance(4) {
		p.source.endOutageAfter(w.between(3*time.Second, 12*time.Second), p.source.fail())
	}
	if w.chance(4) {
		w.command("failover", p.claim, "-n", tenant, "--yes")
		return true
	}
	request := move.Encode(move.Request{ID: w.newName("f"), Failover: true})
	w.step("fail %s over: %s", p.claim, request)
	edit(w.api, byAdmin, p.pv, func(pv *corev1.PersistentVolume) { pv.Annotations[move.AnnRequest] = request })
	return true
}

// fail takes a machine's power or its network, until end is called.
func (m *machine) fail() (end func()) {
	defer m.silence(nil)
	if m.chance(3) {
		m.step("%s loses its network", m.name)
		m.part()
		return func() { m.setState(up) }
	}
	m.step("%s loses power", m.name)
	m.halt()
	m.loseUnsynced()
	return m.boot
}

// awaitFailover has the machine come back during a failover or after it, and also if none begins within the limit.
func (m *machine) awaitFailover(limit time.Duration, end func()) {
	m.passUntil(limit, func() bool { return len(m.moves) > 0 })
	m.endOutageAfter(m.between(0, 6*time.Second), end)
}

func (w *world) taintDeadNode() bool {
	p, found := w.somePair()
	if !found {
		return false
	}
	m := p.source
	w.step("%s loses power, and gets the taint out-of-service", m.name)
	m.halt()
	m.loseUnsynced()
	m.silence(nil)
	m.tainted, m.wasTainted = true, true
	m.awaitFailover(failOverAfter, func() {
		m.boot()
		w.after(w.between(0, 3*time.Second), func() { m.tainted = false })
	})
	return true
}

func (w *world) deleteDeadNode() bool {
	p, found := w.somePair()
	if !found || w.hasLostNode() {
		return false
	}
	p.source.lose()
	w.api.remove(byAdmin, named[*corev1.Node](w.api, "", p.source.name))
	w.passUntil(2*failOverAfter, func() bool { return len(w.moves) > 0 })
	return true
}

func (w *world) staySilent() bool {
	p, found := w.somePair()
	if !found {
		return false
	}
	end := p.source.fail()
	w.after(w.between(0, 2*failOverAfter), func() { w.writeAll() })
	p.source.awaitFailover(2*failOverAfter, end)
	return true
}

// partFromAPIServer lasts long enough for a failover, which must not come while the standby's helper reaches the node.
func (w *world) partFromAPIServer() bool {
	p, found := w.somePair()
	if !found {
		return false
	}
	m := p.source
	w.step("%s loses the API server, and still reaches other nodes", m.name)
	m.setState(parted)
	w.network.setParted(m.name, false)
	m.silenceNoticed = true
	w.writeAll()
	m.awaitFailover(failOverAfter+3*time.Second, func() { m.setState(up) })
	return true
}

func (w *world) partFromStandby() bool {
	p, found := w.somePair()
	if !found {
		return false
	}
	w.step("%s and %s no longer reach each other", p.source.name, p.standby.name)
	w.network.setCut(p.source.name, p.standby.name, true)
	p.source.resetConnections(func(other string) bool { return other == p.standby.name })
	w.after(w.between(500*time.Millisecond, 12*time.Second), func() {
		w.step("  %s and %s reach each other again", p.source.name, p.standby.name)
		w.network.setCut(p.source.name, p.standby.name, false)
	})
	return w.writeAll()
}

// cutSyncShort takes the power or the helper from either side, once the standby has some of a sync in its journal.
func (w *world) cutSyncShort() bool {
	p, found := w.somePair()
	if !found || p.standby.state != up {
		return false
	}
	w.writeAll()
	for since := time.Now(); len(p.standby.journalFiles()) == 0 && time.Since(since) < 2*syncEvery; {
		w.awaitMessages(1)
	}
	switch m := pick(w, []*machine{p.source, p.standby, p.standby}); {
	case m.state != up:
		return false
	case w.chance(2):
		w.step("%s loses power", m.name)
		m.powerCycle()
		return true
	default:
		w.step("the resident helper on %s is killed", m.name)
		return m.resident.kill()
	}
}

// deleteAll ends some histories, so that every standby has to go.
func (w *world) deleteAll() {
	for _, claim := range all[*corev1.PersistentVolumeClaim](w.api) {
		w.delete(claim)
	}
	w.pass(time.Second)
	w.settle()
}
