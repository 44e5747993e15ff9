package mover

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

const rollbackRequest = "{id: back, snapshots: {pvc-data: before-data, pvc-wal: before-wal}}"

func (w *world) askForRollback() {
	for _, name := range claims {
		w.snapshots = append(w.snapshots, kubetest.TakenSnapshot("before", kubetest.Volume(name, "a", name), time.Now()))
	}
	w.ask(rollbackRequest)
}

// wantRolledBack checks that the pod runs on new directories, and that the old ones are kept for a day.
func (w *world) wantRolledBack() {
	w.Helper()
	if result := move.ResultOf(w.pv("pvc-data")); result.Outcome != move.Moved || !strings.Contains(result.Message, "rollback --undo data") || w.pod() == nil {
		w.Fatalf("it ended with %+v, and the pod is %+v", result, w.pod())
	}
	for _, name := range claims {
		was := kubetest.Volume(name, "a", name)
		pv := w.pv(was.PV)
		if now := volume.FromPV(pv); now.Path == was.Path || now.Epoch != 1 || now.Claim != was.Claim || pv.Annotations[move.AnnRolledBack] != "before-"+name {
			w.Errorf("the PV is %+v", pv)
		}
		retired := w.pv(volume.RetiredPVName(was.PV, "back"))
		if retired == nil {
			w.Fatalf("nothing retires %s", was.Path)
		}
		if old := volume.FromPV(retired); old.Path != was.Path || !old.Archive || old.ArchiveFor != move.KeepSourceFor {
			w.Errorf("the old directory is %+v", old)
		}
	}
}

func TestRollbackFillsItsTargetsWhileThePodRuns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.askForRollback()
		var filled []string
		w.fail = func(t task.Task) error {
			if t.Sender != nil || has(t, wire.Copy) && (w.pod() == nil || volume.Fenced(w.pv(t.Volume.PV))) {
				w.Errorf("%+v runs for a workload that is held up", t.Steps)
			}
			if has(t, wire.Copy) && strings.Contains(t.Request.Source, "snapshot-before-"+t.Volume.Claim.Name+"/") {
				filled = append(filled, t.Volume.PV)
			}
			return nil
		}
		w.run(0)
		if w.wantRolledBack(); len(filled) != len(claims) {
			w.Errorf("%v were filled from their snapshots", filled)
		}
	})
}

func TestRollbackEndsWellWhereverTheControllerDies(t *testing.T) {
	var writes int
	inWorld(t, func(w *world) {
		w.askForRollback()
		w.run(0)
		w.wantRolledBack()
		writes = w.writes
	})
	for last := 1; last < writes; last++ {
		t.Run(fmt.Sprint("after write ", last), func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.askForRollback()
				w.run(last)
				w.stop()
				w.run(0)
				w.wantRolledBack()
			})
		})
	}
}

func TestRollbackThatCannotReadItsSnapshotStopsNoPod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.askForRollback()
		w.fail = func(t task.Task) error {
			if has(t, wire.Copy) && t.Volume.PV == "pvc-wal" {
				return wire.Refuse(wire.Missing, "the snapshot is not there")
			}
			return nil
		}
		w.run(0)
		time.Sleep(time.Hour)
		result := move.ResultOf(w.pv("pvc-data"))
		if result.Outcome != move.Failed || !strings.Contains(result.Message, "the snapshot is not there") || w.version != 1 {
			w.Errorf("it ended with %+v, after %d evictions", result, w.version-1)
		}
		// The volumes themselves are not in doubt.
		for _, name := range claims {
			abandoned := w.pv(volume.AbandonedPVName("pvc-"+name, "back"))
			if abandoned == nil || abandoned.Annotations[volume.AnnMayBeLast] != "" || !strings.HasPrefix(result.Message, "the volume stays at") {
				w.Errorf("after %q, the target of %s has the PV %+v", result.Message, name, abandoned)
			}
		}
	})
}

func TestRollbackIsNotTakenForAMove(t *testing.T) {
	request, _ := move.ParseRequest(rollbackRequest)
	running := move.Move{Request: request, Volumes: []move.Volume{{Source: kubetest.Volume("data", "a", "data")}}}
	running.Node = "a"
	for text, want := range map[string]bool{
		rollbackRequest: true, "{noEvict: true, snapshots: {pvc-data: before-data, pvc-wal: before-wal}}": true,
		"{node: a, purgeSource: true}": false, "{snapshots: {pvc-data: later-data, pvc-wal: later-wal}}": false,
	} {
		if second, err := move.ParseRequest(text); err != nil || asksForTheSame(running, "pvc-data", second) != want {
			t.Errorf("%s: want %t: %v", text, want, err)
		}
	}
}
