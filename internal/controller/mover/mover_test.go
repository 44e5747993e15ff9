package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

var (
	pvResource   = corev1.SchemeGroupVersion.WithResource("persistentvolumes")
	podResource  = corev1.SchemeGroupVersion.WithResource("pods")
	nodeResource = corev1.SchemeGroupVersion.WithResource("nodes")
	claims       = []string{"data", "wal"}
)

// world is a fake cluster with one pod on the node a, and its two claims. It plays finalizers, the scheduler and the helpers.
type world struct {
	*testing.T
	client *fake.Clientset
	// snapshots are there from the start.
	snapshots []kubetest.Snapshot
	// standbys is nil where they are switched off, and onB are the copies that a search finds on b.
	standbys Standbys
	onB      []wire.FoundCopy
	// stop ends the controller.
	stop func()

	mu sync.Mutex
	// writes counts the controller's. The one numbered lastWrite arrives, and nothing after it does.
	writes, lastWrite int
	// lastPasses fail so many times.
	failLastPasses int
	// hang has last passes make no progress.
	hang bool
	// budgetRefuses has a disruption budget refuse every eviction.
	budgetRefuses bool
	// preCopyFor is how long a pre-copy takes.
	preCopyFor time.Duration
	// fail, if set, is asked under the lock whether a task fails.
	fail func(task.Task) error
	made int
	// copies holds, by PV, the version of the data that the target has. The source's is 1 more than the times that the pod has ended.
	copies  map[string]int
	version int
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, client: kubetest.Client(kubetest.Node("a", "a"), kubetest.Node("b", "b")), copies: map[string]int{}, version: 1}
		for _, name := range claims {
			v := kubetest.Volume(name, "a", name)
			pv, claim := kubetest.PV(v, corev1.VolumeBound), kubetest.Claim(v)
			pv.Finalizers, claim.Spec.VolumeName = []string{"kubernetes.io/pv-protection"}, pv.Name
			if name == claims[0] {
				pv.Annotations[move.AnnRequest] = "node: b"
			}
			w.must(errors.Join(w.client.Tracker().Add(pv), w.client.Tracker().Add(claim)))
		}
		w.schedule()
		w.client.PrependReactor("*", "*", w.react)
		defer func() {
			w.stop()
			time.Sleep(time.Hour)
		}()
		test(w)
	})
}

func (w *world) must(err error) {
	if w.Helper(); err != nil {
		w.Error(err)
	}
}

func (w *world) pv(name string) *corev1.PersistentVolume {
	object, _ := w.client.Tracker().Get(pvResource, "", name)
	pv, _ := object.(*corev1.PersistentVolume)
	return pv
}

func (w *world) pod() *corev1.Pod {
	object, _ := w.client.Tracker().Get(podResource, "ns", "db")
	pod, _ := object.(*corev1.Pod)
	return pod
}

// schedule starts the pod as soon as both PVs allow one node.
func (w *world) schedule() {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db", CreationTimestamp: metav1.Now()}}
	for _, name := range claims {
		pv := w.pv("pvc-" + name)
		if w.pod() != nil || pv == nil || volume.Fenced(pv) || pod.Spec.NodeName != "" && pod.Spec.NodeName != volume.FromPV(pv).Node.Name {
			return
		}
		if pod.Spec.NodeName = volume.FromPV(pv).Node.Name; pod.Spec.NodeName == "b" && w.copies[pv.Name] != w.version {
			w.Errorf("%s leads to version %d of the data, and the last is %d", pv.Name, w.copies[pv.Name], w.version)
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}})
	}
	if _, err := w.client.Tracker().Get(nodeResource, "", pod.Spec.NodeName); err == nil {
		w.must(w.client.Tracker().Add(pod))
	}
}

func (w *world) react(action clienttesting.Action) (bool, runtime.Object, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lastWrite > 0 && w.writes >= w.lastWrite {
		return true, nil, errors.New("the controller is dead")
	}
	if create, ok := action.(clienttesting.CreateActionImpl); ok {
		if review, ok := create.Object.(*authorizationv1.SelfSubjectAccessReview); ok {
			review.Status.Allowed = true
			return true, review, nil
		}
	}
	if slices.Contains([]string{"get", "list", "watch"}, action.GetVerb()) {
		return false, nil, nil
	}
	w.writes++
	defer w.schedule()
	object, err := w.write(action)
	return true, object, err
}

func (w *world) write(action clienttesting.Action) (runtime.Object, error) {
	tracker := w.client.Tracker()
	switch action := action.(type) {
	case clienttesting.CreateActionImpl:
		if eviction, ok := action.Object.(*policyv1.Eviction); ok {
			if w.budgetRefuses {
				return nil, apierrors.NewTooManyRequests("the budget", 0)
			}
			if len(eviction.DeleteOptions.DryRun) > 0 {
				return nil, nil
			}
			w.version++
			return nil, tracker.Delete(podResource, "ns", "db")
		}
		pv := action.Object.(*corev1.PersistentVolume).DeepCopy()
		if len(action.CreateOptions.DryRun) > 0 {
			return nil, apierrors.NewAlreadyExists(pvResource.GroupResource(), pv.Name)
		}
		w.made++
		pv.UID, pv.CreationTimestamp, pv.Status.Phase = types.UID(fmt.Sprint("made-", w.made)), metav1.Now(), corev1.VolumeBound
		return pv, tracker.Add(pv)
	case clienttesting.DeleteActionImpl:
		if action.Resource == podResource {
			return nil, tracker.Delete(podResource, action.Namespace, action.Name)
		}
		return nil, w.deletePV(action.Name)
	}
	_, object, err := clienttesting.ObjectReaction(tracker)(action)
	if pv, ok := object.(*corev1.PersistentVolume); ok && pv.DeletionTimestamp != nil && len(pv.Finalizers) == 0 {
		err = tracker.Delete(pvResource, "", pv.Name)
	}
	return object, err
}

func (w *world) deletePV(name string) error {
	if pv := w.pv(name); pv != nil && len(pv.Finalizers) > 0 {
		pv.DeletionTimestamp = new(metav1.Now())
		return w.client.Tracker().Update(pvResource, pv, "")
	}
	return w.client.Tracker().Delete(pvResource, "", name)
}

// report is what a task finds in a base.
func (w *world) report(t task.Task, base wire.Base) wire.BaseReport {
	// Only the directory of a rollback has its claim's namespace in its name.
	missing := t.Volume.Node.Name == "b" || strings.Contains(base.Path, "_ns_")
	report := wire.BaseReport{Path: base.Path, Missing: missing, FreeBytes: 1 << 30, Used: map[string]int64{}}
	for _, s := range w.snapshots {
		if s.Stored.ID == t.Request.SnapshotSearch.ID {
			report.Snapshots = append(report.Snapshots, s.OnDisk)
		}
	}
	if t.Volume.Node.Name == "b" && t.Request.Search != nil {
		report.Copies = w.onB
	}
	for _, v := range base.Volumes {
		report.Used[v.Dir] = 1
	}
	for _, dir := range base.Only {
		report.Found = append(report.Found, wire.Found{Dir: dir})
	}
	return report
}

// Run plays the helpers.
func (w *world) Run(ctx context.Context, t task.Task, guard *task.Guard) (result task.Result, err error) {
	if w.fail != nil {
		w.mu.Lock()
		err = w.fail(t)
		w.mu.Unlock()
	}
	if err != nil {
		return result, err
	}
	for _, base := range t.Request.Bases {
		result.Report.Bases = append(result.Report.Bases, w.report(t, base))
	}
	if t.Sender == nil {
		return result, nil
	}
	if err := kube.Poll(ctx, func() (bool, error) { return guard.MayBegin(), nil }); err != nil {
		return result, err
	}
	last := t.Request.Transfer.Kind == wire.LastPass
	for since := time.Now(); !last && time.Since(since) < w.preCopyFor && kube.Pause(ctx, 2*time.Second) == nil; {
		t.OnProgress(wire.Progress{Pass: 1, Done: int64(time.Since(since).Seconds())})
	}
	if last && w.hang {
		return result, kube.Poll(ctx, func() (bool, error) { t.OnProgress(wire.Progress{Pass: 1}); return false, nil })
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch pod := w.pod(); {
	case pod != nil && (last || pod.Spec.NodeName == "b"):
		w.Errorf("a %s runs while the pod does, on %s", t.Request.Transfer.Kind, pod.Spec.NodeName)
	case last && w.failLastPasses > 0 && t.Volume.PV == "pvc-wal":
		w.failLastPasses--
		return result, errors.New("the disk is full")
	}
	w.copies[t.Volume.PV] = w.version
	return result, nil
}

// run starts a controller with no memory, and gives it ample time.
func (w *world) run(lastWrite int) {
	w.mu.Lock()
	w.writes, w.lastWrite = 0, 0
	w.mu.Unlock()
	cache, store := kubetest.Unstarted(w.client)
	ctx, cancel := context.WithCancel(w.Context())
	w.must(cache.Start(ctx, store.Informer()))
	w.must(cache.ListSnapshots(ctx, kubetest.SnapshotClient(kubetest.ObjectsOf(w.snapshots...)...)))
	w.mu.Lock()
	w.lastWrite = lastWrite
	w.mu.Unlock()
	version := &config.Version{Config: config.Config{NodePathMap: []config.NodePaths{{Node: config.DefaultNode, Paths: []string{kubetest.Base}}}}}
	m := &Mover{Allowed: true, Standbys: w.standbys, Env: loop.Env{
		Client: w.client, Cache: cache, Operations: store, Runner: w, Config: func() *config.Version { return version },
		Events: events.To(&record.FakeRecorder{}, kubetest.Log()), Metrics: metrics.New("test"), Log: kubetest.Log(),
	}}
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	w.stop = func() {
		cancel()
		running.Wait()
	}
	time.Sleep(time.Minute)
	synctest.Wait()
}

// wantEnd checks that both claims ended alike, and returns how.
func (w *world) wantEnd() move.Outcome {
	w.Helper()
	result := move.ResultOf(w.pv("pvc-data"))
	node, leftover := "a", "-unmoved-"
	if result.Outcome == move.Moved {
		node, leftover = "b", "-moved-"
	}
	if pod := w.pod(); pod == nil || pod.Spec.NodeName != node {
		w.Errorf("after %+v, the pod is %+v", result, pod)
	}
	list, err := w.client.Tracker().List(pvResource, corev1.SchemeGroupVersion.WithKind("PersistentVolume"), "")
	w.must(err)
	handedOver := 0
	for _, pv := range list.(*corev1.PersistentVolumeList).Items {
		switch v := volume.FromPV(&pv); {
		case v.Of == "" && v.Node.Name == node && !volume.Fenced(&pv) && pv.DeletionTimestamp == nil && pv.Annotations[move.AnnRequest] == "":
		case strings.Contains(pv.Name, leftover) && v.Node.Name != node && v.Archive == (node == "b"):
			handedOver++
		default:
			w.Errorf("after %+v, there is %+v", result, pv)
		}
	}
	if handedOver < len(w.copies) {
		w.Errorf("%d directories were copied, and %d are to be removed", len(w.copies), handedOver)
	}
	return result.Outcome
}

func TestMoveEndsWellWhereverTheControllerDies(t *testing.T) {
	var writes int
	inWorld(t, func(w *world) {
		if w.run(0); w.wantEnd() != move.Moved {
			t.Fatal("it has not moved")
		}
		writes = w.writes
	})
	outcomes := map[move.Outcome]int{}
	for last := 1; last < writes; last++ {
		for _, cancel := range []bool{false, true} {
			t.Run(fmt.Sprint("after write ", last, " cancel ", cancel), func(t *testing.T) {
				inWorld(t, func(w *world) {
					w.run(last)
					w.stop()
					if cancel {
						_ = w.deletePV(volume.MovePVName("pvc-data"))
					}
					w.run(0)
					outcome := w.wantEnd()
					if outcomes[outcome]++; outcome != move.Moved && (!cancel || outcome != move.Cancelled) {
						w.Errorf("it ended with %+v", move.ResultOf(w.pv("pvc-data")))
					}
				})
			})
		}
	}
	if outcomes[move.Cancelled] < writes/3 {
		t.Errorf("of %d writes, too few came before the switch: %v", writes, outcomes)
	}
}

func TestFailedLastPassGivesTheWorkloadItsSourceAgain(t *testing.T) {
	for failures, want := range map[int]move.Outcome{maxStops - 1: move.Moved, maxStops: move.Failed} {
		inWorld(t, func(w *world) {
			w.failLastPasses = failures
			if w.run(0); w.wantEnd() != want {
				w.Errorf("after %d failures it ended with %+v", failures, move.ResultOf(w.pv("pvc-data")))
			}
		})
	}
}

func TestFenceWithoutARecordIsLifted(t *testing.T) {
	inWorld(t, func(w *world) {
		pv := volume.WithFence(w.pv("pvc-data"), true)
		delete(pv.Annotations, move.AnnRequest)
		w.must(w.client.Tracker().Update(pvResource, pv, ""))
		if w.run(0); w.wantEnd() != move.Cancelled {
			w.Errorf("it ended with %+v", move.ResultOf(w.pv("pvc-data")))
		}
		if epoch := volume.FromPV(w.pv("pvc-data")).Epoch; epoch != 1 {
			w.Errorf("the source is at epoch %d, so its move could go on after a restore of etcd", epoch)
		}
	})
}

func TestRecordRemovedByForceLeavesNoClaimFenced(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hang = true
		if w.run(0); !volume.Fenced(w.pv("pvc-wal")) {
			w.Fatal("the move has not come to its last pass")
		}
		w.must(w.client.Tracker().Delete(pvResource, "", volume.MovePVName("pvc-data")))
		time.Sleep(time.Minute)
		// Nothing is left that knows of the copies.
		w.mu.Lock()
		clear(w.copies)
		w.mu.Unlock()
		if w.wantEnd() != move.Cancelled {
			w.Errorf("it ended with %+v", move.ResultOf(w.pv("pvc-data")))
		}
	})
}

func TestLastPassThatHangsIsGivenUp(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hang = true
		w.run(0)
		time.Sleep(time.Hour)
		if result := move.ResultOf(w.pv("pvc-data")); w.wantEnd() != move.Failed || !strings.Contains(result.Message, "may hang") {
			w.Errorf("it ended with %+v", result)
		}
	})
}
