//go:build linux

package simulation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
)

// observer follows each write to etcd.
type observer struct {
	// moments has one entry for each write that has been seen, about the time after it.
	moments []moment
	// earliest is the first of them to which etcd may go back.
	earliest int
	// writes counts those to PVs and claims, and the restores.
	writes    int
	lastWrite time.Time
	// pointed holds, by claim, the last PV that it had.
	pointed map[string]pointer
	// moves holds those under way, by the name of the record that has the state.
	moves map[string]move.Move
	// committed has the IDs of the moves that were past their point of no return in a restored etcd.
	committed map[string]bool
	// promotions has the IDs of the moves to a copy that the admin chose.
	promotions map[string]bool
	// rollbacks holds those that were begun, by their ID.
	rollbacks map[string]move.Move
	// switched has the places at which a rollback has pointed a claim.
	switched map[place]bool
	// savedRecords holds every state of every record, as an admin may have saved it.
	savedRecords []*corev1.PersistentVolume
}

type pointer struct {
	pv string
	place
}

// moment is one to which etcd can go back. Its phase is that of a move under way, if there is one.
type moment struct {
	phase move.Phase
	at    time.Time
}

func newObserver() observer {
	return observer{
		pointed: map[string]pointer{}, moves: map[string]move.Move{}, committed: map[string]bool{}, promotions: map[string]bool{},
		rollbacks: map[string]move.Move{}, switched: map[place]bool{},
	}
}

// isVolume is false for a PV that stands for a move, a spare copy or an archive.
func isVolume(pv *corev1.PersistentVolume) bool {
	v := volume.FromPV(pv)
	return v.Of == "" && !v.IsArchive()
}

func claimOf(v volume.Volume) string { return claimInName.FindStringSubmatch(v.Path)[1] }

func pointerOf(v volume.Volume) pointer { return pointer{v.PV, place{v.Node.LabelValue, v.Path}} }

func (w *world) observe() {
	for _, c := range w.api.since(len(w.moments)) {
		if w.detailed {
			w.detail("%s", describe(c))
		}
		switch o := c.object().(type) {
		case *corev1.PersistentVolume:
			w.observeRecord(o, c)
			w.standbys.observePV(o, c)
			if c.before == nil && isVolume(o) {
				w.observeNewPV(o)
			}
		case *snapshotv1.VolumeSnapshot:
			w.snapshots.observeSnapshot(o, c)
		case *snapshotv1.VolumeSnapshotContent:
			w.snapshots.observeContent(o, c)
		}
		if c.resource == volumes || c.resource == claims {
			w.writes++
		}
		w.lastWrite = time.Now()
		w.moments = append(w.moments, moment{phase: w.someMove().Phase, at: time.Now()})
	}
	w.standbys.observeEvents()
}

// someMove returns the zero Move if none is under way.
func (w *world) someMove() move.Move {
	if len(w.moves) == 0 {
		return move.Move{}
	}
	return w.moves[slices.Min(slices.Collect(maps.Keys(w.moves)))]
}

func (w *world) observeRecord(record *corev1.PersistentVolume, c change) {
	text := record.Annotations[move.AnnState]
	switch {
	case text == "":
	case c.after == nil:
		delete(w.moves, record.Name)
	case c.before == nil || c.before.GetAnnotations()[move.AnnState] != text:
		state, err := move.Of(record)
		w.check(err)
		if state.Phase != w.moves[record.Name].Phase {
			w.step("  move %s of %s is %s %s", state.ID, claimOf(state.Volumes[0].Source), state.Phase, state.Message)
			w.savedRecords = append(w.savedRecords, record)
		}
		w.moves[record.Name] = state
		w.standbys.observeMove(state)
		if state.RollsBack() {
			w.rollbacks[state.ID] = state
		}
		w.promotions[state.ID] = w.promotions[state.ID] || state.Promote || c.before == nil && w.restsOnTheAdminsWord(state)
	}
}

// restsOnTheAdminsWord is true of --data-is-there for a claim that a restore of etcd has had provisioned twice, while the node in use
// is down. Neither directory is an older state of the other, and nothing but the admin says which is the volume.
func (w *world) restsOnTheAdminsWord(m move.Move) bool {
	return m.DataIsThere && slices.ContainsFunc(m.Volumes, func(v move.Volume) bool {
		source, target := w.copyAt(claimOf(v.Source), pointerOf(v.Source).place), w.copyAt(claimOf(v.Source), pointerOf(v.Target).place)
		return source.disk != nil && source.disk.machine.state != up && target.disk != nil && !source.content.sharesAStart(target.content)
	})
}

func (w *world) observeNewPV(pv *corev1.PersistentVolume) {
	v, id := volume.FromPV(pv), pv.Annotations[move.AnnSwitched]
	claim, now := claimOf(v), pointerOf(v)
	was := w.pointed[claim]
	w.pointed[claim], w.unchecked = now, true
	if was.pv == "" {
		w.ledger.provisioned(claim)
		w.checkPausedClone(pv, claim)
	}
	if was.pv != now.pv || was == now {
		return
	}
	w.step("  %s is pointed at %s", claim, now.place)
	w.standbys.checkSize(id, pv, claim)
	switch {
	case w.standbys.isFailover(id):
		w.standbys.failedOver(id)
	case w.promotions[id]:
		w.standbys.rewound[claim] = time.Now()
		w.ledger.promoted(claim, was.place, now.place)
		w.count("promoted")
	case w.rollbacks[id].RollsBack():
		w.standbys.rewound[claim] = time.Now()
		// After a restore of etcd, it may be the repeat of one on whose directory a workload has run.
		if !w.switched[now.place] {
			w.ledger.rolledBack(claim, was.place, now.place, w.snapshots.entries[w.rollbacks[id].Snapshots[v.PV]])
			w.count("rolled back")
		}
		w.switched[now.place] = true
	case !w.committed[id]:
		w.ledger.repointed(claim, was.place, now.place)
		w.standbys.switchedOver(id, was.place)
		w.count("moved")
	}
}

// observeRestore takes the restored state as given, since what it points at is the restore's doing.
func (w *world) observeRestore(length int) {
	w.moments, w.lastWrite = w.moments[:length], time.Now()
	w.writes++
	w.unchecked = true
	clear(w.moves)
	clear(w.pointed)
	stored := all[*corev1.PersistentVolume](w.api)
	for _, pv := range stored {
		if state, err := move.Of(pv); err == nil {
			w.moves[pv.Name] = state
			w.committed[state.ID] = w.hasCommitted(state)
			for _, v := range state.Volumes {
				// A saved record may have been applied to a cluster in which its claim has yet to get a volume.
				if claim := w.api.claim(claimOf(v.Source)); claim == nil || claim.Spec.VolumeName != "" {
					w.pointed[claimOf(v.Source)] = pointerOf(v.Source)
				}
			}
		}
	}
	for _, pv := range stored {
		if v := volume.FromPV(pv); isVolume(pv) && (pv.Status.Phase != corev1.VolumeReleased || w.pointed[claimOf(v)].pv == "") {
			w.pointed[claimOf(v)] = pointerOf(v)
		}
	}
}

// hasCommitted reports whether the stored state says that a move's targets have been promoted.
func (w *world) hasCommitted(m move.Move) bool {
	promoted := 0
	for _, pod := range all[*corev1.Pod](w.api) {
		work, err := podspec.MetadataOf(pod)
		ours := slices.ContainsFunc(m.Volumes, func(v move.Volume) bool { return m.Subject(v) == work.Subject })
		if err == nil && ours && work.Steps[0].Name == string(wire.Promote) && pod.Status.Phase == corev1.PodSucceeded {
			promoted++
		}
	}
	return m.Phase == move.Switching || m.Phase == move.Promoting && promoted == len(m.Volumes)
}

// teardownOrdered reports whether a helper pod is on its way to remove a directory.
func (w *world) teardownOrdered(at place) bool {
	return slices.ContainsFunc(all[*corev1.Pod](w.api), func(pod *corev1.Pod) bool {
		work, err := podspec.MetadataOf(pod)
		return err == nil && work.Action == task.Delete && !ended(pod.Status.Phase) && at == place{pod.Spec.NodeName, work.Volume.Path}
	})
}

// isSpareOfAnother reports whether a stand-in holds a directory for another PV than this one.
func (w *world) isSpareOfAnother(at place, pv string) bool {
	return slices.ContainsFunc(all[*corev1.PersistentVolume](w.api), func(standIn *corev1.PersistentVolume) bool {
		spare := volume.FromPV(standIn)
		return spare.Of != "" && spare.Of != pv && pointerOf(spare).place == at
	})
}

func describe(c change) string {
	verb, state := "changes", ""
	if c.before == nil {
		verb = "creates"
	} else if c.after == nil {
		verb = "removes"
	}
	switch o := c.object().(type) {
	case *corev1.PersistentVolume:
		v := volume.FromPV(o)
		state = fmt.Sprintf("%s, %s, on %s, epoch %d, fenced %t %s", o.Status.Phase, o.Spec.PersistentVolumeReclaimPolicy, v.Node.Name, v.Epoch, volume.Fenced(o), volume.DiskStateOf(o))
	case *corev1.PersistentVolumeClaim:
		state = string(o.Status.Phase)
	case *snapshotv1.VolumeSnapshotContent:
		state = fmt.Sprintf("of %s, ready %t %s", o.Spec.VolumeSnapshotRef.Name, snapshot.Ready(o), snapshot.Failure(o))
	case *corev1.Pod:
		state = fmt.Sprintf("%s on %s", o.Status.Phase, o.Spec.NodeName)
	}
	if c.object().GetDeletionTimestamp() != nil {
		state += ", deleted"
	}
	return fmt.Sprintf("%s %s %s/%s: %s", c.by, verb, c.resource, c.object().GetName(), state)
}
