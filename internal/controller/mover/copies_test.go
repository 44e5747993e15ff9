package mover

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func has(t task.Task, verb wire.Verb) bool { return slices.Contains(t.Steps, task.Step{Verb: verb}) }

func isLastPass(t task.Task) bool { return t.Sender != nil && t.Request.Transfer.Kind == wire.LastPass }

func (w *world) ask(request string) {
	pv := w.pv("pvc-data")
	pv.Annotations[move.AnnRequest] = request
	w.must(w.client.Tracker().Update(pvResource, pv, ""))
}

// wantNoTeardown checks how the move ended, and that no PV is left to have a copy removed.
func (w *world) wantNoTeardown(outcome move.Outcome, message string) {
	w.Helper()
	result := move.ResultOf(w.pv("pvc-data"))
	if result.Outcome != outcome || !strings.Contains(result.Message, message) {
		w.Errorf("it ended with %+v, want %s with %q", result, outcome, message)
	}
	for _, name := range []string{"pvc-data-unmoved-" + result.ID, "pvc-data-moved-" + result.ID, "move-pvc-data"} {
		if w.pv(name) != nil {
			w.Errorf("there is a PV %s", name)
		}
	}
}

func TestEveryTargetIsPromotedBeforeAnyPVNamesOne(t *testing.T) {
	inWorld(t, func(w *world) {
		promoted := 0
		w.fail = func(t task.Task) error {
			if has(t, wire.Promote) && t.Request.Metadata.Epoch == 1 && volume.Fenced(w.pv("pvc-data")) && volume.Fenced(w.pv("pvc-wal")) {
				promoted++
			}
			return nil
		}
		if w.run(0); w.wantEnd() != move.Moved || promoted != len(claims) || volume.FromPV(w.pv("pvc-wal")).Epoch != 1 {
			w.Errorf("%d were promoted behind the fences, and the PV has %v", promoted, w.pv("pvc-wal").Annotations)
		}
	})
}

func TestTargetThatCannotBePromotedIsOutrankedByItsSourceAndKept(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fail = func(t task.Task) error {
			if has(t, wire.Promote) && t.Volume.Node.Name == "b" && t.Volume.PV == "pvc-wal" {
				return errors.New("the node has died")
			}
			return nil
		}
		w.run(0)
		time.Sleep(2 * time.Minute)
		w.wantNoTeardown(move.Failed, "is kept")
		if pod := w.pod(); pod == nil || pod.Spec.NodeName != "a" || volume.FromPV(w.pv("pvc-data")).Epoch != 2 {
			w.Errorf("the pod is %+v, and the PV has %v", pod, w.pv("pvc-data").Annotations)
		}
	})
}

func TestFenceStaysWhenTheDisksAreAhead(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fail = func(t task.Task) error {
			if isLastPass(t) {
				return wire.Refuse(wire.Outdated, "the disks are ahead")
			}
			return nil
		}
		w.run(0)
		w.wantNoTeardown(move.Failed, "promote")
		if pv := w.pv("pvc-data"); !volume.Fenced(pv) || volume.DiskStateOf(pv) != volume.Outdated {
			w.Errorf("the PV is %+v", pv)
		}
	})
}

func TestCopyIsKeptWhenItsSourcesNodeGoes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hang = true
		w.run(0)
		w.must(w.client.Tracker().Delete(nodeResource, "", "a"))
		time.Sleep(time.Minute)
		w.wantNoTeardown(move.Failed, "the copy at /base/data on b is kept")
	})
}

func TestRecordThatIsAppliedAgainGoes(t *testing.T) {
	inWorld(t, func(w *world) {
		var saved []*corev1.PersistentVolume
		w.fail = func(task.Task) error {
			saved = append(saved, w.pv("move-pvc-data"))
			return nil
		}
		w.run(0)
		moved := w.pv("pvc-data")
		for _, record := range slices.DeleteFunc(slices.Clone(saved), func(pv *corev1.PersistentVolume) bool { return pv == nil }) {
			w.must(w.client.Tracker().Add(record))
			time.Sleep(time.Minute)
			if w.wantEnd() != move.Moved || w.pv("pvc-data").UID != moved.UID {
				w.Errorf("the record %s has changed the PV", record.Annotations[move.AnnState])
			}
		}
	})
}

func TestPodThatNeitherRunsNorEndsGetsItsVolumeBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ask("{node: b, noEvict: true}")
		w.run(0)
		time.Sleep(time.Hour)
		if m, err := move.Of(w.pv("move-pvc-data")); err != nil || m.Stops != 1 || volume.Fenced(w.pv("pvc-data")) {
			w.Errorf("the move is %+v: %v", m, err)
		}
	})
}

func TestMoveTakesNewOptionsAndKeepsItsTarget(t *testing.T) {
	inWorld(t, func(w *world) {
		pod, prepared := w.pod(), 0
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
		w.must(w.client.Tracker().Update(podResource, pod, "ns"))
		w.fail = func(t task.Task) error {
			if has(t, wire.Prepare) {
				prepared++
			}
			return nil
		}
		w.ask("{node: b, noEvict: true}")
		w.run(0)
		if time.Sleep(time.Hour); !volume.Fenced(w.pv("pvc-data")) {
			w.Fatal("the move does not wait for a pod that runs")
		}
		w.ask("node: b")
		if time.Sleep(time.Minute); w.wantEnd() != move.Moved || prepared != len(claims) {
			w.Errorf("it ended with %+v, after %d setups", move.ResultOf(w.pv("pvc-data")), prepared)
		}
	})
}

func TestProgressOfALongCopyIsWrittenAboutOnceAMinute(t *testing.T) {
	inWorld(t, func(w *world) {
		w.preCopyFor = 2 * time.Hour
		w.run(0)
		time.Sleep(time.Hour)
		m, err := move.Of(w.pv("move-pvc-data"))
		w.mu.Lock()
		defer w.mu.Unlock()
		if done := m.Volumes[0].Progress.Done; err != nil || done < 3600 || w.writes > len(claims)*80 {
			w.Errorf("after an hour and %d writes, the record has %d s of progress: %v", w.writes, done, err)
		}
	})
}

func TestMoveWaitsWithoutAFenceForItsBudget(t *testing.T) {
	inWorld(t, func(w *world) {
		w.budgetRefuses = true
		w.run(0)
		time.Sleep(time.Hour)
		if m, err := move.Of(w.pv("move-pvc-data")); err != nil || !strings.Contains(m.Message, "cannot be evicted yet") || volume.Fenced(w.pv("pvc-data")) {
			w.Errorf("the move is %+v: %v", m, err)
		}
		w.mu.Lock()
		w.budgetRefuses = false
		w.mu.Unlock()
		if time.Sleep(time.Minute); w.wantEnd() != move.Moved {
			w.Errorf("it ended with %+v", move.ResultOf(w.pv("pvc-data")))
		}
	})
}

func TestCarriedDiskIsPromotedAndNothingIsCopiedOrRetired(t *testing.T) {
	inWorld(t, func(w *world) {
		w.must(w.client.Tracker().Delete(nodeResource, "", "a"))
		w.must(w.client.Tracker().Delete(podResource, "ns", "db"))
		w.copies = map[string]int{"pvc-data": w.version, "pvc-wal": w.version}
		var changes []wire.Verb
		w.fail = func(t task.Task) error {
			if !t.Observes() {
				changes = append(changes, t.Steps[0].Verb)
			}
			return nil
		}
		w.ask("{node: b, dataIsThere: true, with: {pvc-wal: ''}}")
		w.run(0)
		w.wantNoTeardown(move.Moved, "/base/data on b")
		if pod := w.pod(); pod == nil || pod.Spec.NodeName != "b" || !slices.Equal(changes, []wire.Verb{wire.Promote, wire.Promote}) {
			w.Errorf("after %v, the pod is %+v", changes, pod)
		}
	})
}

// resume puts the world where a move of both claims to b stands behind its fences.
func (w *world) resume(m move.Move, edit func(*move.Volume, *corev1.PersistentVolume)) {
	w.must(w.client.Tracker().Delete(podResource, "ns", "db"))
	m.ID, m.Node = "m1", "b"
	for _, name := range claims {
		pv := volume.WithFence(w.pv("pvc-"+name), true)
		delete(pv.Annotations, move.AnnRequest)
		v := move.Volume{Source: kubetest.Volume(name, "a", name), Target: kubetest.Volume(name, "b", name), Prepared: true}
		v.Target.Epoch = 1
		edit(&v, pv)
		w.must(w.client.Tracker().Update(pvResource, pv, ""))
		m.Volumes = append(m.Volumes, v)
	}
	for _, v := range m.Volumes {
		w.must(w.client.Tracker().Add(m.Record(v, kubetest.Provisioner)))
	}
}

func TestFailedPromotionRanksTheSourceFirstAgainOnlyIfItWasTheNewest(t *testing.T) {
	for name, c := range map[string]struct {
		edit      func(*move.Volume, *corev1.PersistentVolume)
		wantEpoch int64
		message   string
	}{
		"an older copy was chosen":     {func(*move.Volume, *corev1.PersistentVolume) {}, 2, "stays at"},
		"a newer copy was found":       {func(v *move.Volume, _ *corev1.PersistentVolume) { v.Target.Epoch = 2 }, 0, "stays at"},
		"the source itself was chosen": {func(v *move.Volume, _ *corev1.PersistentVolume) { v.Outranked = nil }, 0, "stays at"},
		"the source is outdated": {func(_ *move.Volume, pv *corev1.PersistentVolume) {
			pv.Annotations[volume.AnnDiskState] = string(volume.Outdated)
		}, 0, "no new pod can use the claim"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				m := move.Move{Request: move.Request{DataIsThere: true, Promote: true}, Phase: move.Undoing, Outcome: move.Failed, Doubt: move.MaybePromoted}
				w.resume(m, func(v *move.Volume, pv *corev1.PersistentVolume) {
					v.Outranked = new(v.Source)
					c.edit(v, pv)
				})
				w.run(0)
				w.wantNoTeardown(move.Failed, c.message)
				if got := volume.FromPV(w.pv("pvc-data")).Epoch; got != c.wantEpoch {
					w.Errorf("the source is at epoch %d, want %d", got, c.wantEpoch)
				}
			})
		})
	}
}

func TestNoCrashLiftsTheFenceOfASourceThatTurnsOutToBeOutdated(t *testing.T) {
	for lastWrite := 1; lastWrite < 8; lastWrite++ {
		inWorld(t, func(w *world) {
			w.resume(move.Move{Phase: move.Undoing, Outcome: move.Failed, Doubt: move.MaybePromoted}, func(*move.Volume, *corev1.PersistentVolume) {})
			w.fail = func(t task.Task) error {
				if has(t, wire.Promote) && t.Volume.PV == "pvc-wal" {
					return wire.Refuse(wire.Outdated, "the disks are ahead")
				}
				return nil
			}
			w.run(lastWrite)
			w.stop()
			w.run(0)
			if pv := w.pv("pvc-wal"); !volume.StaysFenced(pv) {
				w.Errorf("after a crash at write %d, the PV has %v", lastWrite, pv.Annotations)
			}
		})
	}
}

func TestResumedPromotionWaitsForItsSourceAndThenLeavesTheChoiceToTheAdmin(t *testing.T) {
	inWorld(t, func(w *world) {
		fences := string(w.pv("pvc-data").UID) + " " + string(w.pv("pvc-wal").UID) + " "
		w.resume(move.Move{Phase: move.Promoting, Fences: fences}, func(*move.Volume, *corev1.PersistentVolume) {})
		w.fail = func(t task.Task) error {
			if has(t, wire.Promote) {
				w.Errorf("%s is promoted", t.Volume.Where())
			}
			return errors.New("the node is not Ready")
		}
		w.run(0)
		time.Sleep(2 * time.Minute)
		w.wantNoTeardown(move.Failed, "has not shown that it is unchanged")
		if pv := w.pv("pvc-wal"); !volume.StaysFenced(pv) {
			w.Errorf("the PV has %v", pv.Annotations)
		}
	})
}

func TestCopyOfAVolumeThatHasLostItsPVIsKept(t *testing.T) {
	inWorld(t, func(w *world) {
		w.resume(move.Move{Phase: move.Stopping}, func(*move.Volume, *corev1.PersistentVolume) {})
		w.must(w.client.Tracker().Delete(pvResource, "", "pvc-wal"))
		w.run(0)
		if data, wal := w.pv("pvc-data-unmoved-m1"), w.pv("pvc-wal-unmoved-m1"); data == nil || wal != nil {
			w.Errorf("want only the copy of data to be removed; the stand-ins are %+v and %+v", data, wal)
		}
	})
}
