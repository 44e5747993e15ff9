//go:build linux

package simulation

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// besideStandby is in the names of the files that a standby has beside its metadata file.
const besideStandby = ".standby."

// What has brought a failover about.
const (
	byRequest  = "by request"
	byTaint    = "by the taint"
	byDeletion = "by a deleted Node"
	bySilence  = "by silence"
)

// standbyLedger knows what must hold of standbys and failovers. That the old copy keeps its data is the ledger's first invariant.
type standbyLedger struct {
	*world
	// written has each write to a volume, by its name.
	written map[string]write
	// rewound holds, by claim, when an admin last gave it other data. A standby from before then knows nothing of that.
	rewound map[string]time.Time
	// causes and switches are by the ID of a move to a standby.
	causes   map[string]string
	switches map[string]*moveToStandby
	// lost holds, by claim, what its last failover has left behind, until an event has told of that.
	lost map[string]loss
	// places has each directory that a PV has called its standby, and that has not been the volume since.
	places map[place]*standbyEntry
	// ids has the PV's name and the ID of each standby that there has been.
	ids map[string]bool

	// mu guards raised, which has the events that are still to be looked at.
	mu     sync.Mutex
	raised []raisedEvent
}

type write struct {
	at time.Time
	// step is the same for what a pod has written to its volumes at one instant.
	step string
	// cutOff says that the node was running without the API server, or had yet to renew its lease after that.
	cutOff bool
}

type moveToStandby struct {
	move.Move
	planned time.Time
	// checked is set at its first switch. After a restore of etcd it may be repeated, when a workload has run on its targets.
	checked bool
}

// loss is the writes that a failover has not carried over.
type loss struct {
	writes  []string
	planned time.Time
}

type standbyEntry struct {
	claim, pv string
	// mayStay says that the cluster may have lost track of it or must keep it, for a reason that the docs give.
	mayStay bool
}

type raisedEvent struct{ claim, reason, message string }

func newStandbyLedger(w *world) *standbyLedger {
	return &standbyLedger{
		world: w, written: map[string]write{}, rewound: map[string]time.Time{}, causes: map[string]string{},
		switches: map[string]*moveToStandby{}, lost: map[string]loss{}, places: map[place]*standbyEntry{}, ids: map[string]bool{},
	}
}

func placeOfStandby(s volume.Standby) place { return place{s.Copy.Node.Name, s.Copy.Path} }

// Event implements events.Sink.
func (l *standbyLedger) Event(about runtime.Object, kind, reason, message string) {
	l.trace.Event(about, kind, reason, message)
	if claim, ok := about.(*corev1.ObjectReference); ok {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.raised = append(l.raised, raisedEvent{claim.Name, reason, message})
	}
}

var announcement = regexp.MustCompile(`at most (\d+) seconds of writes are lost, those after (\S+);`)

func (l *standbyLedger) observeEvents() {
	l.mu.Lock()
	raised := l.raised
	l.raised = nil
	l.mu.Unlock()
	for _, e := range raised {
		switch e.reason {
		case events.StandbyReady, events.StandbyRemoved, events.FailoverHeld:
			l.count("the event " + e.reason)
		case events.FailedOver:
			l.count("the event " + e.reason)
			l.checkAnnouncement(e)
		}
	}
}

// checkAnnouncement passes over a failover that has found its claim deleted, and so has pointed nothing.
func (l *standbyLedger) checkAnnouncement(e raisedEvent) {
	defer delete(l.lost, e.claim)
	entry := l.ledger.entry(e.claim)
	if _, pointed := l.lost[e.claim]; !pointed || entry.deleted || entry.revived {
		return
	}
	parts := announcement.FindStringSubmatch(e.message)
	if parts == nil {
		l.ledger.violated(e.claim, "LOSS UNANNOUNCED: the event of %s says only %q", e.claim, e.message)
		return
	}
	most, err := time.ParseDuration(parts[1] + "s")
	l.check(err)
	after, err := time.Parse(time.RFC3339, parts[2])
	l.check(err)
	// The event has the instant in whole seconds.
	l.checkLoss(e.claim, after, most+time.Second)
}

func (l *standbyLedger) observePV(pv *corev1.PersistentVolume, c change) {
	if !l.hasStandbys || c.after == nil || !isVolume(pv) {
		return
	}
	v := volume.FromPV(pv)
	delete(l.places, pointerOf(v).place)
	s, has := volume.StandbyOf(pv)
	if at := placeOfStandby(s); has && l.places[at] == nil {
		// Only a restore of etcd brings an ID back.
		l.places[at] = &standbyEntry{claim: claimOf(v), pv: pv.Name, mayStay: l.ids[pv.Name+s.ID]}
		l.ids[pv.Name+s.ID] = true
	}
	text := pv.Annotations[move.AnnRequest]
	if text == "" || c.before == nil || c.before.GetAnnotations()[move.AnnRequest] == text {
		return
	}
	if request, err := move.ParseRequest(text); err == nil && request.Failover {
		l.causes[request.ID] = byRequest
		if c.by != byAdmin && !l.inCommand {
			l.causes[request.ID] = l.checkUnasked(v, s)
		}
	}
}

// checkUnasked returns the cause of a failover that the controller has asked for. A node that its standby reaches is no cause.
func (l *standbyLedger) checkUnasked(v volume.Volume, s volume.Standby) string {
	m, claim := l.machine(v.Node.LabelValue), claimOf(v)
	manual := func(name string) bool { return valueOf(l.api.claim(name)).Annotations[standby.AnnFailover] == "manual" }
	if load := l.workloadOf(claim); !slices.ContainsFunc(load.claims, func(name string) bool { return !manual(name) }) {
		l.ledger.violated(claim, "WRONG FAILOVER: %s is to fail over only by hand", claim)
	}
	switch node := named[*corev1.Node](l.api, "", m.name); {
	case node == nil:
		return byDeletion
	case kube.OutOfService(node):
		return byTaint
	case !m.wasTainted && m.state == parted && l.network.reaches(s.Copy.Node.Name, m.name):
		l.ledger.violated(claim, "WRONG FAILOVER: %s runs on %s, which its standby's node can reach", claim, m.name)
	}
	return bySilence
}

func (l *standbyLedger) observeMove(m move.Move) {
	if m.ToStandby && l.switches[m.ID] == nil {
		l.switches[m.ID] = &moveToStandby{Move: m, planned: time.Now()}
	}
}

func (l *standbyLedger) isFailover(id string) bool {
	return l.switches[id] != nil && l.switches[id].Failover
}

// switchedOver follows a move that the ledger has found to lose nothing.
func (l *standbyLedger) switchedOver(id string, from place) {
	if l.switches[id] == nil {
		return
	}
	l.count("switched over")
	if l.machine(from.node).draining {
		l.count("a drain waited for a switch-over")
	}
	if l.causes[id] != "" {
		l.count("a failover became a switch-over")
	}
}

// failedOver is the invariant of a failover: the whole group is as it was at one instant, and only what came later is left behind.
func (l *standbyLedger) failedOver(id string) {
	m := l.switches[id]
	if m.checked {
		return
	}
	m.checked = true
	// carried says of each step whether the standbys have it.
	carried := map[string]bool{}
	for _, v := range m.Volumes {
		claim := claimOf(v.Source)
		old, promoted := l.copyAt(claim, pointerOf(v.Source).place), l.copyAt(claim, pointerOf(v.Target).place)
		if promoted.disk != nil && !promoted.disk.destroyed {
			l.ledger.entry(claim).protect(promoted.content)
		}
		if l.ledger.entry(claim).deleted || l.rewound[claim].After(m.OldestData()) {
			continue
		}
		left := loss{planned: m.planned}
		for _, name := range old.content.writes() {
			has, step := slices.Contains(promoted.content.writes(), name), l.written[name].step
			if other, seen := carried[step]; seen && other != has {
				l.ledger.violated(claim, "TORN GROUP: of what was written together with %s, only a part is on the standbys", name)
			}
			if carried[step] = has; !has {
				left.writes = append(left.writes, name)
			}
		}
		l.lost[claim] = left
		l.checkLoss(claim, m.OldestData(), m.Lost)
		if len(left.writes) > 0 {
			l.count("a failover left writes behind")
		}
	}
	l.count("failed over " + l.causes[id])
	if len(m.Volumes) > 1 {
		l.count("a group failed over")
	}
}

// checkLoss holds a failover to its word. The bound is not for what a node writes while it is cut off, or after the failover was planned.
func (l *standbyLedger) checkLoss(claim string, after time.Time, most time.Duration) {
	left := l.lost[claim]
	for _, name := range left.writes {
		w := l.written[name]
		if w.at.Before(after) || w.at.After(after.Add(most)) && w.at.Before(left.planned) && !w.cutOff {
			l.ledger.violated(claim, "LOSS UNANNOUNCED: %s has lost %s, from %.2fs, and was to lose at most %s after %.2fs",
				claim, name, w.at.Sub(l.begun).Seconds(), most, after.Sub(l.begun).Seconds())
		}
	}
}

// checkSize follows a move to a standby, which must not take back an expansion.
func (l *standbyLedger) checkSize(id string, pv *corev1.PersistentVolume, name string) {
	claim := l.api.claim(name)
	if l.switches[id] == nil || claim == nil || claim.Spec.VolumeName != pv.Name {
		return
	}
	has, told := pv.Spec.Capacity.Storage(), claim.Status.Capacity.Storage()
	if has.Cmp(*told) < 0 {
		l.ledger.violated(name, "SHRUNK: %s had %s, and has %s on its standby's node", name, told, has)
	}
	if has.Cmp(*oneMebibyte.Storage()) > 0 {
		l.count("an expanded volume came to its standby")
	}
}

// verify notes the standbys that may have to stay, since a disk with a copy of their volume was away.
func (l *standbyLedger) verify() {
	for _, e := range l.places {
		copies := l.copiesOf(e.claim)
		e.mayStay = e.mayStay || slices.ContainsFunc(copies, func(c *volumeCopy) bool { return !c.disk.shown || c.disk.destroyed })
	}
}

// etcdRestored follows a restore, after which no PV may know of a standby.
func (l *standbyLedger) etcdRestored() {
	clear(l.lost)
	for _, e := range l.places {
		e.mayStay = true
	}
}

// checkLeaks is the last invariant: a standby does not outlast the PVs that name it, and no journal or stage outlasts its volume.
func (l *standbyLedger) checkLeaks() {
	known, owners := map[place]bool{}, map[string]bool{}
	for _, pv := range all[*corev1.PersistentVolume](l.api) {
		v := volume.FromPV(pv)
		s, _ := volume.StandbyOf(pv)
		known[pointerOf(v).place], known[placeOfStandby(s)], owners[v.Owner()] = true, true, true
	}
	for at, e := range l.places {
		m := l.machine(at.node)
		if known[at] || e.mayStay || m.state == gone {
			continue
		}
		if _, err := os.Stat(m.root + at.path); err == nil {
			l.ledger.violated(e.claim, "STANDBY LEAKED: no PV names %s", at)
		}
		left := l.glob(m.root+path.Dir(at.path), wire.MetadataDir, path.Base(at.path), e.pv+"*")
		if !owners[e.pv] {
			left = append(left, l.glob(l.folder, "*", "?", wire.SnapshotDir, e.pv+".*")...)
			l.count("a deleted volume left no standby")
		}
		if len(left) > 0 {
			l.ledger.violated(e.claim, "STANDBY LEAKED: %s has left %s", at, strings.Join(left, ", "))
		}
	}
}

func (l *standbyLedger) glob(parts ...string) []string {
	found, err := filepath.Glob(path.Join(parts...))
	l.check(err)
	return found
}
