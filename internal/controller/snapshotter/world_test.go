package snapshotter

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotfake "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/fake"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/controller/nodeloss"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

const (
	perClaim = 3
	pauseGap = 5 * time.Minute
	grace    = 20 * time.Minute
)

var data, wal, far = kubetest.Volume("data", "n1", "data"), kubetest.Volume("wal", "n1", "wal"), kubetest.Volume("far", "n2", "far")

// world is a running Snapshotter, on a clock of its own, with the volumes data, wal and far and the disks of their nodes.
type world struct {
	*Snapshotter
	t         *testing.T
	client    *fake.Clientset
	snapshots *snapshotfake.Clientset

	mu sync.Mutex
	// disk holds the snapshots by ID.
	disk map[string]wire.FoundSnapshot
	ran  []task.Task
	told []string
	// before runs as a task waits for its turn, and may fail it.
	before      func(task.Task) error
	consistency wire.Consistency
}

// play runs a test in a world that also has these snapshots.
func play(t *testing.T, test func(*testing.T, *world), existing ...kubetest.Snapshot) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, disk: map[string]wire.FoundSnapshot{}, before: func(task.Task) error { return nil }}
		w.client = kubetest.Client(kubetest.Node("n1", "n1"), kubetest.Node("n2", "n2"),
			kubetest.BoundClaim(data), kubetest.BoundClaim(wal), kubetest.BoundClaim(far),
			kubetest.PV(data, corev1.VolumeBound), kubetest.PV(wal, corev1.VolumeBound), kubetest.PV(far, corev1.VolumeBound))
		w.snapshots = kubetest.SnapshotClient(append(kubetest.ObjectsOf(existing...), kubetest.SnapshotClass())...)
		for _, s := range existing {
			if !s.OnDisk.TakenAt.IsZero() {
				w.disk[s.Stored.ID] = s.OnDisk
			}
		}
		cache, operations := kubetest.WatchWithSnapshots(t, w.client, w.snapshots)
		version := kubetest.Version(t, nil)
		w.Snapshotter = &Snapshotter{
			Env: loop.Env{
				Client: w.client, Cache: cache, Config: func() *config.Version { return version }, Runner: w, Operations: operations,
				Events: events.To(w, kubetest.Log()), Metrics: metrics.New("test"), Log: kubetest.Log(),
			},
			Limits: Limits{PerClaim: perClaim, PauseGap: pauseGap}, Absence: nodeloss.NewAbsence(w.client, cache.Nodes, grace), DiskChanged: func(string) {},
		}
		go w.Snapshotter.Run(t.Context())
		w.settle()
		test(t, w)
	})
}

func (w *world) Event(_ runtime.Object, kind, reason, message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.told = append(w.told, kind+" "+reason+" "+message)
}

func (w *world) Run(ctx context.Context, t task.Task, guard *task.Guard) (result task.Result, err error) {
	w.mu.Lock()
	w.ran = append(w.ran, t)
	before := w.before
	w.mu.Unlock()
	if err := before(t); err != nil {
		return result, err
	}
	if guard != nil {
		if err := guard.Confirm(ctx); err != nil {
			return result, err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	found, there := w.disk[t.Subject]
	switch {
	case t.Action == task.Snapshot && there:
		result.TakenAt = found.TakenAt
	case t.Action == task.Snapshot:
		result.TakenAt, result.Consistency = time.Now(), w.consistency
		for _, source := range t.Request.Snapshots {
			source.Metadata.TakenAt = result.TakenAt
			w.disk[source.Metadata.ID] = wire.FoundSnapshot{SnapshotMetadata: source.Metadata}
		}
	case t.Action == task.FindSnapshot && there:
		result.Report.Bases = []wire.BaseReport{{Snapshots: []wire.FoundSnapshot{found}}}
	case t.Action == task.RemoveSnapshot:
		result.NothingFound = !there
		delete(w.disk, t.Subject)
	}
	return result, nil
}

// with changes the disks, or how they answer.
func (w *world) with(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) failTasks(action task.Action, err error) {
	w.with(func() {
		w.before = func(t task.Task) error {
			if t.Action == action {
				return err
			}
			return nil
		}
	})
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// settle passes less time than any retry waits.
func (w *world) settle() { w.pass(900 * time.Millisecond) }

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) add(objects ...runtime.Object) {
	w.t.Helper()
	for _, object := range objects {
		w.check(w.client.Tracker().Add(object))
	}
	w.settle()
}

func (w *world) create(objects ...*snapshotv1.VolumeSnapshot) {
	w.t.Helper()
	w.check(w.Cache.Snapshots.CreateAll(w.t.Context(), objects))
	w.settle()
}

func (w *world) createContent(content *snapshotv1.VolumeSnapshotContent) {
	w.t.Helper()
	_, err := w.api().VolumeSnapshotContents().Create(w.t.Context(), content, metav1.CreateOptions{})
	w.check(err)
	w.settle()
}

// take asks for the VolumeSnapshots NAME-CLAIM.
func (w *world) take(name string, claims ...string) {
	w.t.Helper()
	w.create(newGroup(name, claims...)...)
}

func newGroup(name string, claims ...string) []*snapshotv1.VolumeSnapshot {
	return snapshot.NewGroup("ns", name, kubetest.SnapshotClass().Name, claims)
}

func (w *world) patch(name string, patch kube.Fields) {
	w.t.Helper()
	w.check(kube.Patch(w.t.Context(), w.api().VolumeSnapshots("ns").Patch, name, patch))
	w.settle()
}

func (w *world) delete(name string) {
	w.t.Helper()
	w.check(w.api().VolumeSnapshots("ns").Delete(w.t.Context(), name, metav1.DeleteOptions{}))
	w.settle()
}

func (w *world) deleteContent(name string) {
	w.t.Helper()
	w.check(w.api().VolumeSnapshotContents().Delete(w.t.Context(), name, metav1.DeleteOptions{}))
	w.settle()
}

func (w *world) deleteClaim(name string) {
	w.t.Helper()
	w.check(w.client.CoreV1().PersistentVolumeClaims("ns").Delete(w.t.Context(), name, metav1.DeleteOptions{}))
	w.settle()
}

func (w *world) update(pv *corev1.PersistentVolume) {
	if _, err := w.client.CoreV1().PersistentVolumes().Update(w.t.Context(), pv, metav1.UpdateOptions{}); err != nil {
		w.t.Error(err)
	}
}

func (w *world) object(name string) *snapshotv1.VolumeSnapshot {
	w.t.Helper()
	object, err := w.api().VolumeSnapshots("ns").Get(w.t.Context(), name, metav1.GetOptions{})
	w.check(err)
	return object
}

func (w *world) wantReady(names ...string) {
	w.t.Helper()
	for _, name := range names {
		if status := statusOf(w.object(name)); status.ReadyToUse == nil || !*status.ReadyToUse || status.Error != nil {
			w.t.Errorf("%s is not ready: %q", name, snapshot.MessageOf(status.Error))
		}
	}
}

// wantNotReady takes "" for one that has no error.
func (w *world) wantNotReady(name, why string) {
	w.t.Helper()
	status := statusOf(w.object(name))
	failure := snapshot.MessageOf(status.Error)
	if status.ReadyToUse != nil && *status.ReadyToUse || !strings.Contains(failure, why) || why == "" && failure != "" {
		w.t.Errorf("%s is ready, or has the error %q and not %q", name, failure, why)
	}
}

func (w *world) wantCounts(objects, contents, onDisk int) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	got, want := [3]int{len(w.Cache.Snapshots.List()), len(w.Cache.Snapshots.Contents.List()), len(w.disk)}, [3]int{objects, contents, onDisk}
	if got != want {
		w.t.Errorf("there are %d VolumeSnapshots, contents and folders, want %d; events: %q", got, want, w.told)
	}
}

func (w *world) tasks(action task.Action) []task.Task {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.ran), func(t task.Task) bool { return t.Action != action })
}

func (w *world) wantTold(text string) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !strings.Contains(strings.Join(w.told, "\n"), text) {
		w.t.Errorf("no event has %q: %q", text, w.told)
	}
}

// wantRest checks that an hour passes without a write to the snapshot API.
func (w *world) wantRest() {
	w.t.Helper()
	w.snapshots.ClearActions()
	w.pass(time.Hour)
	for _, action := range w.snapshots.Actions() {
		if action.GetVerb() != "get" && action.GetVerb() != "watch" {
			w.t.Fatalf("it does not rest: %v", action)
		}
	}
}
