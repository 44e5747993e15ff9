//go:build linux

package simulation

import (
	"maps"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
)

// doomController kills it now or at one of its next writes, so that it can die between any two.
func (w *world) doomController() bool {
	if w.controller == nil {
		return false
	}
	writes := w.random.IntN(10)
	w.step("the controller will die after %d more writes", writes)
	w.controller.client.cutOffAfter(writes)
	return true
}

// restoreEtcd is as likely to go back to any one phase of a move as to a time without one.
func (w *world) restoreEtcd() bool {
	byPhase := map[move.Phase][]int{}
	for i := w.earliest; i < len(w.moments); i++ {
		byPhase[w.moments[i].phase] = append(byPhase[w.moments[i].phase], i)
	}
	if len(byPhase) == 0 {
		return false
	}
	last := pick(w, byPhase[pick(w, slices.Sorted(maps.Keys(byPhase)))])
	restarts := !w.chance(3)
	w.step("restore etcd to %.2fs %s; the controller restarts: %t", w.moments[last].at.Sub(w.begun).Seconds(), w.moments[last].phase, restarts)
	if restarts {
		w.killController()
		w.after(w.between(0, 3*time.Second), w.startController)
	} else {
		w.snapshots.cached = append(w.snapshots.cached, maps.Clone(w.pointed))
	}
	w.api.restore(last + 1)
	w.observeRestore(last + 1)
	w.ledger.etcdRestored()
	w.snapshots.etcdRestored()
	w.standbys.etcdRestored()
	return true
}

// victim prefers a machine that a move or a volume is on. It returns nil if none is up.
func (w *world) victim() *machine {
	var names []string
	for _, v := range w.someMove().Volumes {
		names = append(names, v.Source.Node.Name, v.Source.Node.Name, v.Target.Node.Name, v.Target.Node.Name)
	}
	for _, claim := range slices.Sorted(maps.Keys(w.pointed)) {
		names = append(names, w.pointed[claim].node)
	}
	for _, p := range w.pairs() {
		names = append(names, p.standby.name)
	}
	var candidates []*machine
	for _, m := range w.machines {
		for _, name := range append(names, m.name) {
			if name == m.name && m.state == up {
				candidates = append(candidates, m)
			}
		}
	}
	return pick(w, candidates)
}

// silence has Kubernetes notice the outage that has just begun, unless that ends first. end may be nil.
func (m *machine) silence(end func()) {
	m.duringOutage(m.between(0, 5*time.Second), func() { m.silenceNoticed = true })
	if end != nil {
		m.endOutageAfter(m.between(500*time.Millisecond, 15*time.Second), end)
	}
}

// duringOutage does something after a while, unless the machine's state has changed by then.
func (m *machine) duringOutage(wait time.Duration, do func()) {
	outage := m.outages
	m.after(wait, func() {
		if m.outages == outage {
			do()
		}
	})
}

func (m *machine) endOutageAfter(wait time.Duration, end func()) {
	m.duringOutage(wait, func() {
		m.step("  %s is back", m.name)
		end()
	})
}

func (w *world) partNode() bool {
	m := w.victim()
	if m == nil {
		return false
	}
	w.step("%s loses its network", m.name)
	m.part()
	m.silence(func() { m.setState(up) })
	return true
}

func (m *machine) powerCycle() {
	m.halt()
	m.loseUnsynced()
	m.silence(m.boot)
}

func (w *world) cutPower() bool {
	m := w.victim()
	if m == nil {
		return false
	}
	w.step("%s loses power", m.name)
	m.powerCycle()
	return true
}

func (w *world) rebootWithoutDisk() bool {
	m := w.victim()
	if m == nil {
		return false
	}
	point := pick(w, m.mountPoints)
	if !point.data.shown {
		return false
	}
	w.step("%s reboots without the disk of %s", m.name, point.data.base)
	m.powerCycle()
	point.mount(false)
	m.scan()
	return true
}

func (w *world) mountDiskAgain() bool {
	for _, m := range w.machines {
		for _, point := range m.mountPoints {
			if m.state == up && !point.data.shown && !point.data.destroyed {
				w.step("%s reboots with the disk of %s again", m.name, point.data.base)
				m.powerCycle()
				point.mount(true)
				m.scan()
				return true
			}
		}
	}
	return false
}

func (w *world) destroyDisk() bool {
	m := w.victim()
	if m == nil {
		return false
	}
	point := pick(w, m.mountPoints)
	if point.data.destroyed {
		return false
	}
	w.step("the disk of %s on %s is destroyed, and the node reboots", point.data.base, m.name)
	m.powerCycle()
	w.destroy(point.data)
	point.mount(false)
	w.check(os.RemoveAll(point.data.folder()))
	m.scan()
	return true
}

// destroyNode leaves two nodes, for moves to go on.
func (w *world) destroyNode() bool {
	m := w.victim()
	if m == nil || w.hasLostNode() {
		return false
	}
	m.lose()
	return true
}

func (w *world) hasLostNode() bool {
	return slices.ContainsFunc(w.machines, func(m *machine) bool { return m.state == gone })
}

// lose destroys the machine. An admin deletes the Node after a while, and again if etcd brings it back.
func (m *machine) lose() {
	w := m.world
	w.step("%s is gone for good", m.name)
	m.halt()
	m.syncDisks()
	m.setState(gone)
	m.silence(nil)
	w.destroy(slices.DeleteFunc(m.disks(), func(d *disk) bool { return d.destroyed })...)
	for _, wait := range []time.Duration{w.between(0, 8*time.Second), w.between(20*time.Second, 40*time.Second)} {
		w.after(wait, func() {
			if node := named[*corev1.Node](w.api, "", m.name); node != nil {
				w.step("  the admin deletes the Node %s", m.name)
				w.api.remove(byAdmin, node)
			}
		})
	}
}

func (w *world) destroy(disks ...*disk) {
	// A copy may be in the middle of a pass.
	for _, m := range w.machines {
		m.scan()
	}
	for _, d := range disks {
		d.destroyed = true
	}
	w.ledger.destroyed(disks)
}
