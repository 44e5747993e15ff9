package snapshotter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

// earlier is before the clock of a world begins.
var earlier = time.Date(1999, 12, 31, 0, 0, 0, 0, time.UTC)

func TestTakesASnapshotWithTheDefaultClassAndPausesItsWriters(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
		w.add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db", UID: "db"}, Spec: corev1.PodSpec{NodeName: "n1", Volumes: []corev1.Volume{{VolumeSource: source}}}})
		asked := newGroup("a", "data")[0]
		asked.Spec.VolumeSnapshotClassName = nil
		w.create(asked)

		w.wantReady("a-data")
		got := w.object("a-data")
		if *got.Spec.VolumeSnapshotClassName != "snapshots" || !protected(got) || got.Status.RestoreSize.Value() != data.Bytes ||
			got.Status.CreationTime == nil || *got.Status.BoundVolumeSnapshotContentName != "snapcontent-"+string(got.UID) {
			t.Errorf("got %+v", got)
		}
		from, err := w.Cache.ReadySnapshot("ns/a-data", metav1.Now())
		if want := "n1:" + wire.SnapshotFolder(kubetest.Base, "snapshot-"+string(got.UID)); err != nil || snapshot.HandleOf(from.Content) != want || from.PV != data.PV {
			t.Errorf("it is at %+v, %v; want %s", from.Stored, err, want)
		}
		w.deleteClaim("data")
		w.wantRest()
		w.wantReady("a-data")
		if ran := w.tasks(task.Snapshot); len(ran) != 1 || !slices.Equal(ran[0].Request.Pause.Pods, []string{"db"}) {
			t.Errorf("the tasks are %+v", ran)
		}
	})
}

func TestSaysWhyASnapshotIsRefused(t *testing.T) {
	foreign := kubetest.PV(kubetest.Volume("foreign", "n1", "foreign"), corev1.VolumeBound)
	foreign.Annotations[volume.AnnProvisionedBy] = "another"
	for why, c := range map[string]struct{ claim, class string }{
		`there is no VolumeSnapshotClass "nope"`:  {"data", "nope"},
		"the source claim ns/nope does not exist": {"nope", "snapshots"},
		"must be Bound":                         {"unbound", "snapshots"},
		"does not have a volume of provisioner": {"foreign", "snapshots"},
	} {
		t.Run(why, func(t *testing.T) {
			play(t, func(_ *testing.T, w *world) {
				w.add(kubetest.Claim(kubetest.Volume("unbound", "n1", "")), foreign, kubetest.BoundClaim(volume.FromPV(foreign)))
				w.create(snapshot.NewGroup("ns", "a", c.class, []string{c.claim})...)
				w.wantNotReady("a-"+c.claim, why)
				w.wantTold(why)
				w.wantRest()
				w.delete("a-" + c.claim)
				w.wantCounts(0, 0, 0)
			})
		})
	}
}

func TestWaitsForItsClaimAndForOneDefaultClass(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		second, late := kubetest.SnapshotClass(), kubetest.Volume("late", "n1", "late")
		second.Name = "second"
		w.check(w.snapshots.Tracker().Add(second))
		asked := newGroup("a", "late")[0]
		asked.Spec.VolumeSnapshotClassName = nil
		w.create(asked)
		w.wantNotReady("a-late", "")
		w.add(kubetest.PV(late, corev1.VolumeBound), kubetest.BoundClaim(late))
		w.wantNotReady("a-late", "2 VolumeSnapshotClasses")
		w.check(w.api().VolumeSnapshotClasses().Delete(t.Context(), "second", metav1.DeleteOptions{}))
		w.settle()
		w.wantReady("a-late")
	})
}

func TestLeavesOtherDriversAlone(t *testing.T) {
	// Its class is gone, and its claim has been replaced by one of ours.
	old := kubetest.TakenSnapshot("old", data, earlier)
	old.Object.Finalizers, old.Object.Spec.VolumeSnapshotClassName, old.Content.Spec.Driver = nil, new("gone"), "csi"
	play(t, func(t *testing.T, w *world) {
		w.check(w.snapshots.Tracker().Add(&snapshotv1.VolumeSnapshotClass{ObjectMeta: metav1.ObjectMeta{Name: "csi"}, Driver: "csi"}))
		w.settle()
		ofTheirClass, withoutClass := snapshot.NewGroup("ns", "a", "csi", []string{"data"})[0], newGroup("b", "unknown")[0]
		withoutClass.Spec.VolumeSnapshotClassName, ofTheirClass.Annotations[snapshot.AnnKeep] = nil, "1s"
		w.create(ofTheirClass, withoutClass)
		w.deleteContent(old.Content.Name)
		w.pass(time.Hour)
		w.wantCounts(3, 1, 1)
		if slices.ContainsFunc(w.snapshots.Actions(), func(a clienttesting.Action) bool { return a.GetVerb() == "patch" }) {
			t.Errorf("it has changed one: %v", w.snapshots.Actions())
		}
	}, old)
}

func TestDoesNotFightKubernetesOwnControllerOverAnError(t *testing.T) {
	play(t, func(_ *testing.T, w *world) {
		theirs := kube.Fields{"status": kube.Fields{"readyToUse": false, "error": kube.Fields{"message": "cannot find CSI PersistentVolumeSource"}}}
		w.take("a", "nope")
		w.patch("a-nope", theirs)
		w.wantNotReady("a-nope", "cannot find CSI")
		w.take("a", "data")
		w.patch("a-data", theirs)
		w.wantReady("a-data")
		w.wantRest()
	})
}

func TestTakesAGroupWithOneHelperOnceAllAreThere(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		asked := newGroup("a", "data", "wal")
		w.create(asked[0])
		w.wantNotReady("a-data", "")
		w.pass(gatherWithin)
		w.wantNotReady("a-data", "together with VolumeSnapshot a-wal, which does not exist")
		w.create(asked[1])
		w.wantReady("a-data", "a-wal")
		w.wantRest()
		if ran := w.tasks(task.Snapshot); len(ran) != 1 || len(ran[0].Request.Snapshots) != 2 || len(w.tasks(task.FindSnapshot)) > 0 {
			t.Errorf("the tasks are %+v, and %d that look for one", ran, len(w.tasks(task.FindSnapshot)))
		}
	})
}

func TestRefusesAGroupThatCannotBeOfOneInstant(t *testing.T) {
	together := func(list string) func([]*snapshotv1.VolumeSnapshot) {
		return func(g []*snapshotv1.VolumeSnapshot) { g[0].Annotations[snapshot.AnnTogether] = list }
	}
	var many []string
	for i := range mostTogether {
		many = append(many, fmt.Sprint("s", i))
	}
	for why, edit := range map[string]func([]*snapshotv1.VolumeSnapshot){
		"cannot be taken at one instant":       func(g []*snapshotv1.VolumeSnapshot) { g[1].Spec.Source.PersistentVolumeClaimName = new("far") },
		"two snapshots of claim ns/data":       func(g []*snapshotv1.VolumeSnapshot) { g[1].Spec.Source.PersistentVolumeClaimName = new("data") },
		"together=a-data,a-wal too":            func(g []*snapshotv1.VolumeSnapshot) { g[1].Annotations = nil },
		`"\x1b[2J", which cannot be the name`:  together("\x1b[2J"),
		`"other/a", which cannot be the name`:  together("other/a"),
		"33 snapshots, and at most 32 are tak": together(strings.Join(many, ",")),
	} {
		t.Run(why, func(t *testing.T) {
			play(t, func(_ *testing.T, w *world) {
				asked := newGroup("a", "data", "wal")
				edit(asked)
				w.create(asked...)
				w.pass(time.Minute)
				w.wantNotReady("a-data", why)
				w.wantRest()
			})
		})
	}
}

func TestAGroupThatWasRecordedInPartIsNotTakenAgain(t *testing.T) {
	for _, failing := range []int32{1, 2} {
		t.Run(fmt.Sprint("write ", failing), func(t *testing.T) {
			play(t, func(t *testing.T, w *world) {
				var writes atomic.Int32
				w.snapshots.PrependReactor("patch", "volumesnapshotcontents", func(a clienttesting.Action) (bool, runtime.Object, error) {
					return a.GetSubresource() == "status" && writes.Add(1) == failing, nil, errors.New("etcd is away")
				})
				w.take("a", "data", "wal")
				w.pass(time.Minute)
				w.wantReady("a-data", "a-wal")
				if a, b := w.object("a-data").Status.CreationTime, w.object("a-wal").Status.CreationTime; !a.Equal(b) {
					t.Errorf("they are of %s and %s", a, b)
				}
			})
		})
	}
}

func TestTheRestOfAGroupIsLookedForUntilItsNodeAnswers(t *testing.T) {
	first, second := kubetest.BegunSnapshot("a", data), kubetest.TakenSnapshot("a", wal, earlier)
	first.Object.Annotations[snapshot.AnnTogether], second.Object.Annotations[snapshot.AnnTogether] = "a-wal", "a-data"
	play(t, func(_ *testing.T, w *world) {
		w.pass(time.Minute)
		w.wantNotReady("a-data", "taken without it")
		w.with(func() { w.disk[first.Stored.ID] = second.OnDisk })
		w.pass(longestRetry)
		w.wantReady("a-data", "a-wal")
	}, first, second)
}

func TestAnEarlierTryCountsAfterAMove(t *testing.T) {
	begun := kubetest.BegunSnapshot("a", kubetest.Volume("data", "n2", "data"))
	begun.OnDisk.TakenAt = earlier
	play(t, func(t *testing.T, w *world) {
		if from, err := w.Cache.ReadySnapshot("ns/a-data", metav1.Now()); err != nil || from.Node.Name != "n2" || !snapshot.TakenAt(from.Content).Equal(earlier) {
			t.Errorf("got %+v, %v", from, err)
		}
	}, begun)
}

func TestAFailureIsToldAndTriedAgainEverLater(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.failTasks(task.Snapshot, errors.New("it would fill the disk"))
		w.take("a", "data", "wal")
		w.wantNotReady("a-data", "it would fill the disk")
		w.wantNotReady("a-wal", "it would fill the disk")
		w.wantTold("Warning SnapshotFailed it would fill the disk")
		w.wantRest()
		if tries := len(w.tasks(task.Snapshot)); tries < 5 || tries > 15 {
			t.Errorf("it has tried %d times in an hour", tries)
		}
		w.failTasks(task.Snapshot, nil)
		w.pass(longestRetry)
		w.wantReady("a-data", "a-wal")
	})
}

func TestAClaimHasOnlySoManySnapshots(t *testing.T) {
	play(t, func(_ *testing.T, w *world) {
		var asked []*snapshotv1.VolumeSnapshot
		for i := range perClaim + 2 {
			asked = append(asked, newGroup(fmt.Sprint("s", i), "data")...)
		}
		w.create(asked...)
		w.pass(time.Minute)
		w.wantCounts(perClaim+2, perClaim+2, perClaim)
		w.wantTold("has 3 snapshots, which is the most")
		w.wantRest()
		w.take("a", "wal")
		w.wantReady("a-wal")
		w.delete(asked[slices.IndexFunc(asked, func(s *snapshotv1.VolumeSnapshot) bool { return *w.object(s.Name).Status.ReadyToUse })].Name)
		w.pass(time.Minute)
		w.wantCounts(perClaim+2, perClaim+2, perClaim+1)
	})
}

func TestOnlyAPauseMakesTheNextSnapshotWait(t *testing.T) {
	play(t, func(_ *testing.T, w *world) {
		w.take("a", "data")
		w.with(func() { w.consistency = wire.Paused })
		w.take("b", "data")
		w.take("c", "data")
		w.take("c", "wal")
		w.wantReady("a-data", "b-data", "c-wal")
		w.pass(pauseGap - 10*time.Second)
		w.wantNotReady("c-data", "")
		w.wantTold("waits for the gap between pauses")
		w.pass(10 * time.Second)
		w.wantReady("c-data")
	})
}

func TestAClaimThatIsDeletedWhileTheHelperWaits(t *testing.T) {
	for name, c := range map[string]struct {
		asked  []*snapshotv1.VolumeSnapshot
		onDisk int
	}{
		"still gets a snapshot that holds its volume": {newGroup("a", "data"), 1},
		"gets no scheduled one, since it is wiped":    {snapshot.NewScheduled("ns", "snapshots", []string{"data"}, earlier), 0},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(_ *testing.T, w *world) {
				w.with(func() {
					w.before = func(task.Task) error {
						w.update(kubetest.PV(data, corev1.VolumeReleased))
						time.Sleep(time.Second)
						return nil
					}
				})
				w.create(c.asked...)
				w.pass(time.Hour)
				w.wantCounts(1, 1, c.onDisk)
			})
		})
	}
}

func TestNoSnapshotIsTakenOfANewClaimWithTheName(t *testing.T) {
	gone := data
	gone.PV = "pvc-gone"
	play(t, func(_ *testing.T, w *world) {
		w.wantNotReady("a-data", "no longer has its volume pvc-gone")
		w.wantRest()
		w.delete("a-data")
		w.wantCounts(0, 0, 0)
	}, kubetest.BegunSnapshot("a", gone))
}
