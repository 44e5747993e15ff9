package schedule

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotfake "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/fake"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

// world is a running Scheduler, on a clock that begins at midnight. It plays the snapshotter, but writes only contents.
type world struct {
	*Scheduler
	t         *testing.T
	client    *fake.Clientset
	snapshots *snapshotfake.Clientset

	mu sync.Mutex
	// failing is the claim whose snapshots fail.
	failing string
	told    []string
}

func play(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, client: kubetest.Client(kubetest.Node("n1", "n1"), admintest.Class("class", nil)), snapshots: kubetest.SnapshotClient(kubetest.SnapshotClass())}
		cache, _ := kubetest.WatchWithSnapshots(t, w.client, w.snapshots)
		w.Scheduler = &Scheduler{Env: loop.Env{Client: w.client, Cache: cache, Events: events.To(w, kubetest.Log()), Log: kubetest.Log()}, PerClaim: 10}
		cache.Snapshots.OnChange(func(change kube.Change[*snapshotv1.VolumeSnapshot]) {
			if change.Gone {
				w.check(w.snapshots.Tracker().Delete(snapshotv1.SchemeGroupVersion.WithResource("volumesnapshotcontents"), "", snapshot.ContentName(change.Object)))
			} else if change.Old == nil {
				w.take(change.Object)
			}
		})
		go w.Run(t.Context())
		synctest.Wait()
		test(t, w)
	})
}

func (w *world) take(object *snapshotv1.VolumeSnapshot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	pv, _ := w.Cache.VolumeOfClaim(snapshot.SourceClaim(object))
	content := snapshot.NewContent(object, kubetest.SnapshotClass(), pv.Name)
	content.Annotations = map[string]string{snapshot.AnnStored: snapshot.Beside(volume.FromPV(pv), snapshot.IDOf(content)).Encode()}
	content.Status = &snapshotv1.VolumeSnapshotContentStatus{CreationTime: new(time.Now().UnixNano()), ReadyToUse: new(true)}
	if *object.Spec.Source.PersistentVolumeClaimName == w.failing {
		content.Status = &snapshotv1.VolumeSnapshotContentStatus{Error: &snapshotv1.VolumeSnapshotError{Message: new("the disk is full")}}
	}
	w.check(w.snapshots.Tracker().Add(content))
}

func (w *world) fail(claim string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failing = claim
}

func (w *world) Event(object runtime.Object, _, _, message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.told = append(w.told, object.(*corev1.ObjectReference).Name+": "+message)
}

func (w *world) events() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.told)
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Error(err)
	}
}

func (w *world) add(objects ...runtime.Object) {
	w.t.Helper()
	for _, object := range objects {
		w.check(w.client.Tracker().Add(object))
	}
	synctest.Wait()
}

func scheduledClaim(v volume.Volume, schedule string) *corev1.PersistentVolumeClaim {
	claim := kubetest.BoundClaim(v)
	claim.Annotations[volume.AnnSchedule] = schedule
	return claim
}

func (w *world) addClaim(name, schedule string) {
	w.t.Helper()
	v := kubetest.Volume(name, "n1", name)
	w.add(kubetest.PV(v, corev1.VolumeBound), scheduledClaim(v, schedule))
}

func (w *world) reschedule(name, schedule string) {
	w.t.Helper()
	_, err := w.client.CoreV1().PersistentVolumeClaims("ns").Update(w.t.Context(), scheduledClaim(kubetest.Volume(name, "n1", name), schedule), metav1.UpdateOptions{})
	w.check(err)
}

// until passes the time to one such as "26h5m" after the first midnight.
func (w *world) until(text string) {
	w.t.Helper()
	after, err := time.ParseDuration(text)
	w.check(err)
	time.Sleep(time.Until(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(after)))
	synctest.Wait()
}

// want takes the hour and minute of each snapshot of a claim that is ready, oldest first, or its name if no schedule has made it.
func (w *world) want(claim, want string) {
	w.t.Helper()
	objects := w.Cache.Snapshots.Of("ns/" + claim)
	slices.SortFunc(objects, func(a, b *snapshotv1.VolumeSnapshot) int { return strings.Compare(a.Name, b.Name) })
	var got []string
	for _, object := range objects {
		content, _ := w.Cache.ContentOf(object)
		if at, scheduled := snapshot.ScheduledAt(object); !scheduled {
			got = append(got, object.Name)
		} else if snapshot.Ready(content) {
			got = append(got, at.Format("15:04"))
		}
	}
	if strings.Join(got, " ") != want {
		w.t.Errorf("at %s, claim %s has %q, want %q", time.Now().UTC(), claim, got, want)
	}
}

// gauge returns -1 if there is none.
func (w *world) gauge(name, claim string) float64 {
	w.t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(w.Scheduler)
	families, err := registry.Gather()
	w.check(err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == metrics.Prefix+name && m.GetLabel()[1].GetValue() == claim {
				return m.GetGauge().GetValue()
			}
		}
	}
	return -1
}

func TestTakesAndPrunesAPodsClaimsTogether(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.add(admintest.Pod("db", "data", "wal", "cache"))
		for name, schedule := range map[string]string{"data": "hourly=2,daily=2", "wal": "", "cache": "none", "unused": ""} {
			w.addClaim(name, schedule)
		}
		w.until("51h5m")
		w.want("data", "00:00 00:00 02:00 03:00")
		w.want("wal", "00:00 00:00 02:00 03:00")
		w.want("cache", "")
		w.want("unused", "")
		for _, object := range w.Cache.Snapshots.List() {
			if got := snapshot.Together(object); len(got) != 2 {
				t.Errorf("%s is together with %v", object.Name, got)
			}
		}
	})
}

func TestFollowsTheClassAndKeepsAllOnceThereIsNoSchedule(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.addClaim("data", "")
		w.until("10m")
		class := admintest.Class("class", nil)
		for _, step := range []struct{ schedule, until string }{{"hourly=3", "1h30m"}, {"", "9h"}} {
			class.Annotations = map[string]string{volume.AnnSchedule: step.schedule}
			_, err := w.client.StorageV1().StorageClasses().Update(t.Context(), class, metav1.UpdateOptions{})
			w.check(err)
			w.until(step.until)
			w.want("data", "00:10 01:00")
		}
	})
}

func TestNeverPrunesWhatItDidNotTake(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.addClaim("data", "hourly=1")
		copied := snapshot.NewScheduled("ns", "snapshots", []string{"data"}, time.Now())[0]
		copied.Name = "copied"
		w.check(w.Cache.Snapshots.CreateAll(t.Context(), append(snapshot.NewGroup("ns", "mine", "snapshots", []string{"data"}), copied)))
		w.until("5h5m")
		w.want("data", "05:00 copied mine-data")
	})
}

func TestANewClaimDoesNotPushOutThoseOfADeletedOne(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.addClaim("data", "hourly=1")
		w.until("30m")
		w.check(w.client.CoreV1().PersistentVolumeClaims("ns").Delete(t.Context(), "data", metav1.DeleteOptions{}))
		v := kubetest.Volume("data", "n1", "new")
		v.PV, v.Claim.UID = "pvc-new", "new"
		// The cache may show a PV after its claim.
		w.add(scheduledClaim(v, "hourly=1"))
		w.until("1h30m")
		w.add(kubetest.PV(v, corev1.VolumeBound))
		w.until("5h5m")
		w.want("data", "00:00 05:00")
	})
}

func TestKeepsTheLastGoodOnesWhileNewOnesFail(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.addClaim("data", "hourly=2")
		w.until("1h30m")
		w.fail("data")
		w.until("9h5m")
		w.want("data", "00:00 01:00")
		if count := len(w.Cache.Snapshots.List()); count != 3 {
			t.Errorf("there are %d VolumeSnapshots, want only one that has failed", count)
		}
		got := [3]float64{w.gauge("snapshots", "data"), w.gauge("snapshot_newest_timestamp_seconds", "data"), w.gauge("snapshot_overdue_seconds", "data")}
		if want := [3]float64{2, float64(time.Date(2000, 1, 1, 1, 0, 0, 0, time.UTC).Unix()), 7*3600 + 300}; got != want {
			t.Errorf("the metrics are %v, want %v", got, want)
		}
		w.fail("")
		w.until("9h50m")
		w.want("data", "01:00 09:15")
		if overdue := w.gauge("snapshot_overdue_seconds", "data"); overdue != 0 {
			t.Errorf("it is %v s overdue", overdue)
		}
	})
}

func TestKeepsWholeGroupsWhileOneOfTheirClaimsFails(t *testing.T) {
	play(t, func(_ *testing.T, w *world) {
		w.add(admintest.Pod("db", "data", "wal"))
		w.addClaim("data", "hourly=2")
		w.addClaim("wal", "")
		w.until("1h30m")
		w.fail("wal")
		w.until("5h10m")
		w.want("wal", "00:00 01:00")
		w.want("data", "00:00 01:00 03:00 04:00 04:45 05:00")
	})
}

func TestAScheduleThatCannotBeReadPrunesNothingAndIsOverdue(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.add(admintest.Pod("db", "data", "wal"))
		w.addClaim("data", "hourly=1")
		w.addClaim("wal", "hourly=9")
		w.until("1h30m")
		w.reschedule("wal", "hourly=10")
		w.until("3h5m")
		w.want("wal", "00:00 01:00 02:00 03:00")
		if told := w.events(); len(told) < 2 || len(told) > 4 || !strings.Contains(told[0], "wal: no scheduled snapshot is taken: annotation") {
			t.Errorf("the events are %q", told)
		}
		w.gauge("snapshot_overdue_seconds", "wal")
		w.until("4h5m")
		if overdue := w.gauge("snapshot_overdue_seconds", "wal"); overdue < 3600 {
			t.Errorf("it is %v s overdue", overdue)
		}
	})
}

func TestAQuotaThatStopsHalfAGroupIsNotHammered(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		var refused atomic.Int32
		w.snapshots.PrependReactor("create", "volumesnapshots", func(a clienttesting.Action) (bool, runtime.Object, error) {
			if !strings.HasSuffix(a.(clienttesting.CreateAction).GetObject().(metav1.Object).GetName(), "-wal") {
				return false, nil, nil
			}
			refused.Add(1)
			return true, nil, errors.New("exceeded quota")
		})
		w.add(admintest.Pod("db", "data", "wal"))
		w.addClaim("data", "")
		w.addClaim("wal", "hourly=2")
		w.until("10m")
		w.want("data", "")
		if told := w.events(); refused.Load() > 20 || len(told) == 0 || !strings.HasPrefix(told[0], "wal: ") || !strings.Contains(told[0], "exceeded quota") {
			t.Errorf("it has tried %d times, and the events are %q", refused.Load(), told)
		}
	})
}

func TestASnapshotFromTheFutureDoesNotStopTheSchedule(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.addClaim("data", "hourly=1")
		w.check(w.Cache.Snapshots.CreateAll(t.Context(), snapshot.NewScheduled("ns", "snapshots", []string{"data"}, time.Now().AddDate(1, 0, 0))))
		w.until("2h5m")
		w.want("data", "02:00 00:00")
	})
}

func TestNoticesAContentThatChangesAfterItsVolumeSnapshot(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.fail("data")
		w.addClaim("data", "hourly=2")
		w.until("1m")
		w.fail("")
		for _, step := range []struct {
			status kube.Fields
			until  string
		}{{kube.Fields{"error": nil}, "30m"}, {kube.Fields{"creationTime": 1, "readyToUse": true}, "1h5m"}} {
			content := w.Cache.Snapshots.Contents.List()[0]
			w.check(kube.Patch(t.Context(), w.snapshots.SnapshotV1().VolumeSnapshotContents().Patch, content.Name, kube.Fields{"status": step.status}))
			w.until(step.until)
		}
		w.want("data", "00:00 01:00")
	})
}

func TestAClassLeavesYoungAndEphemeralClaimsAlone(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		class := admintest.Class("class", nil)
		class.Annotations = map[string]string{volume.AnnSchedule: "daily=2"}
		_, err := w.client.StorageV1().StorageClasses().Update(t.Context(), class, metav1.UpdateOptions{})
		w.check(err)
		for name, owner := range map[string]string{"db": "StatefulSet", "scratch": "Pod"} {
			v := kubetest.Volume(name, "n1", name)
			claim := scheduledClaim(v, "")
			claim.CreationTimestamp, claim.OwnerReferences = metav1.Now(), []metav1.OwnerReference{{Kind: owner, Controller: new(true)}}
			w.add(kubetest.PV(v, corev1.VolumeBound), claim)
		}
		w.until("59m")
		w.want("db", "")
		w.until("2h")
		w.want("db", "01:00")
		w.want("scratch", "")
	})
}

func TestRulesThatFitOnlyApartAreRefusedTogether(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.add(admintest.Pod("db", "data", "wal"))
		w.addClaim("data", "hourly=6")
		w.addClaim("wal", "daily=6")
		w.until("10m")
		w.want("data", "")
		if told := w.events(); len(told) != 1 || !strings.Contains(told[0], "it keeps 12 snapshots") {
			t.Errorf("the events are %q", told)
		}
	})
}
