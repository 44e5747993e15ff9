//go:build linux

package simulation

import (
	"slices"
	"time"

	"local-path-provisioner/internal/api/move"
)

// action is one step of a history. do reports false if there is nothing to do it to.
type action struct {
	name   string
	weight int
	do     func(*world) bool
}

var (
	findSnapshots = action{"find snapshots", 12, (*world).findSnapshots}

	chores = []action{
		{"create", 2, (*world).createClaims},
		{"clone", 2, (*world).cloneClaim},
		{"write", 3, (*world).writeAll},
		{"restart a pod", 2, (*world).restartPod},
		{"scale", 1, (*world).scale},
		{"delete", 3, (*world).deleteClaim},
		{"a day passes", 1, (*world).passADay},
		{"snapshot", 2, (*world).takeSnapshot},
		{"restore a snapshot", 5, (*world).restoreSnapshot},
		{"delete a snapshot", 3, (*world).deleteSnapshot},
		findSnapshots,
	}
	changesOfPlace = []action{
		{"move", 8, (*world).requestMove},
		{"undelete", 16, (*world).undelete},
		{"restore", 12, (*world).restoreOrphans},
		{"promote", 5, (*world).promote},
		{"roll back", 8, (*world).rollBack},
		{"undo a rollback", 8, (*world).undoRollback},
	}
	faults = []action{
		{"cancel a move", 1, (*world).cancelMove},
		{"remove a record by force", 2, (*world).removeRecord},
		{"apply a saved record", 3, (*world).applySavedRecord},
		{"set every policy", 3, (*world).setPolicies},
		{"drop claim references", 2, (*world).dropClaimRefs},
		{"kill the controller", 3, (*world).doomController},
		{"restore etcd", 6, (*world).restoreEtcd},
		{"part a node", 2, (*world).partNode},
		{"cut power", 2, (*world).cutPower},
		{"reboot without a disk", 3, (*world).rebootWithoutDisk},
		{"mount a disk again", 3, (*world).mountDiskAgain},
		{"destroy a disk", 2, (*world).destroyDisk},
		{"lose a pause", 1, (*world).losePause},
		{"destroy a node", 1, (*world).destroyNode},
		{"snapshot meanwhile", 2, (*world).takeSnapshot},
		{"delete a snapshot meanwhile", 2, (*world).deleteSnapshot},
	}
)

const (
	rounds = 4
	// patience bounds the wait for something that a fault may be holding up.
	patience = 15 * time.Second
	// quiet is how long nothing is written before the cluster counts as at rest.
	quiet = 2500 * time.Millisecond
)

// live is one whole history.
func (w *world) live() {
	w.install()
	if w.chance(2) {
		w.inheritVolume()
	}
	w.startController()
	w.pass(time.Millisecond)
	w.earliest = len(w.moments)
	if len(w.workloads) == 0 || w.chance(3) {
		w.createClaims()
	}
	w.settle()
	if (w.chance(3) || w.hasStandbys && !w.chance(3)) && w.takeSnapshot() {
		w.passUntil(patience, func() bool { return len(w.readySnapshots()) > 0 || w.atRest() })
		w.writeAll()
	}
	if w.hasStandbys {
		w.liveWithStandbys()
	} else {
		for range rounds {
			w.liveRound()
		}
	}
	// Whatever waits to be removed gets its chance.
	w.passADay()
	w.snapshots.checkLeaks()
	w.standbys.checkLeaks()
}

// liveRound begins some work, and has faults come while it is under way or once it has ended.
func (w *world) liveRound() {
	if w.chance(2) {
		w.act(w.withStandbys(chores, standbyChores))
		w.pass(w.between(0, 4*time.Second))
	}
	if len(w.moves) == 0 {
		w.changePlace()
	}
	if w.chance(4) {
		w.settle()
	} else {
		w.awaitPhase(pick(w, move.Phases))
	}
	for range w.random.IntN(3) + 1 {
		m := w.someMove()
		if w.act(w.withStandbys(faults, standbyFaults)); m.Phase != "" {
			w.count(faultIn(m.Phase))
		}
		if m.RollsBack() {
			w.count("a fault in a rollback")
		}
		if m.Failover {
			w.count("a fault in a failover")
		} else if m.ToStandby {
			w.count("a fault in a switch-over")
		}
		w.pass(pick(w, []time.Duration{0, w.between(0, time.Second), w.between(0, 6*time.Second)}))
	}
	if !w.chance(4) {
		w.settle()
	}
}

func (w *world) changePlace() {
	if w.hasStandbys && !w.chance(4) && w.awaitStandby() {
		w.switchToStandby()
	} else {
		w.act(changesOfPlace)
	}
}

func (w *world) act(actions []action) {
	var urn []action
	for _, a := range actions {
		urn = append(urn, slices.Repeat([]action{a}, a.weight)...)
	}
	for len(urn) > 0 {
		a := pick(w, urn)
		if a.do(w) {
			w.count(a.name)
			break
		}
		urn = slices.DeleteFunc(urn, func(other action) bool { return other.name == a.name })
	}
	w.pass(0)
}

// awaitPhase returns early if no move gets there. A move is cancelled to bring it to Undoing.
func (w *world) awaitPhase(phase move.Phase) {
	if phase == move.Undoing {
		w.awaitPhase(pick(w, move.Phases[:slices.Index(move.Phases, move.Switching)]))
		w.cancelMove()
	}
	reached := func() bool { return w.someMove().Phase == phase }
	w.passUntil(patience, func() bool { return reached() || w.atRest() })
	if w.chance(3) {
		return
	}
	w.passUntil(w.between(0, 1500*time.Millisecond), func() bool { return !reached() })
}

// settle waits until no work is under way, or a fault seems to hold it up.
func (w *world) settle() {
	w.passUntil(patience, w.atRest)
}

func (w *world) atRest() bool {
	return len(w.moves) == 0 && w.controller != nil && time.Since(w.lastWrite) >= quiet && time.Since(w.controller.started) >= quiet
}

// passADay has all purges fall due. The controller and the helpers are off meanwhile, since a day of their polling would cost more than a whole history.
func (w *world) passADay() bool {
	w.step("a day passes while the controller is off")
	w.controllerIsOff = true
	w.killController()
	w.pass(time.Second)
	for _, m := range w.machines {
		for _, h := range m.helpers {
			h.kill(exitKilled)
		}
		m.resident.kill()
	}
	archives := w.countArchives()
	w.pass(25 * time.Hour)
	w.controllerIsOff = false
	w.startController()
	w.settle()
	if w.countArchives() < archives {
		w.count("an archive was purged")
	}
	return true
}

func (w *world) countArchives() (count int) {
	for claim := range w.ledger.volumes {
		for _, c := range w.copiesOf(claim) {
			if c.archived() {
				count++
			}
		}
	}
	return count
}
