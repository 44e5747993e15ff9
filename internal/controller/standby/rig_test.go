package standby

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/move"
	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/nodeloss"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

const (
	grace = 2 * time.Minute
	// mostWrites ends a loop in which no time passes.
	mostWrites = 200
)

var (
	pvResource    = corev1.SchemeGroupVersion.WithResource("persistentvolumes")
	claimResource = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	podResource   = corev1.SchemeGroupVersion.WithResource("pods")
	nodeResource  = corev1.SchemeGroupVersion.WithResource("nodes")
	classResource = storagev1.SchemeGroupVersion.WithResource("storageclasses")

	claims = []string{"data", "wal"}
)

// rig is a fake cluster with the nodes a, b and c. On a, the pod db uses two claims, of which data asks for a standby.
// It plays the helpers, and has no mover.
type rig struct {
	*testing.T
	client      *fake.Clientset
	switchedOff bool
	sink        *record.FakeRecorder
	told        []string
	syncs       *Syncs
	stop        func()
	version     atomic.Int64

	mu sync.Mutex
	// writes counts the controller's. The one numbered lastWrite arrives, and none after it does.
	writes, lastWrite int
	// off nodes answer nobody. Those that are cutOff answer only other nodes.
	off, cutOff map[string]bool
	// instant is that of the standbys. While it is zero, they are 3 seconds old.
	instant time.Time
	source  wire.SourceStatus
	standby wire.StandbyStatus
	// setupFails names the node on which no standby can be made.
	setupFails string
	ran        []task.Task
	duties     map[string]wire.Duties
	held       map[string]bool
	tried      []string
}

func inRig(t *testing.T, name string, test func(*rig)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := &rig{
				T: t, client: kubetest.Client(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}, Provisioner: kubetest.Provisioner}),
				sink: record.NewFakeRecorder(1000), stop: func() {}, off: map[string]bool{}, cutOff: map[string]bool{}, duties: map[string]wire.Duties{}, held: map[string]bool{},
				source: wire.SourceStatus{CaughtUp: true}, standby: wire.StandbyStatus{Whole: true},
			}
			for _, name := range []string{"a", "b", "c"} {
				node := kubetest.Node(name, name)
				node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: name + ".test"}, {Type: corev1.NodeExternalIP, Address: "router.test"}}
				r.add(node)
			}
			for _, name := range claims {
				v := kubetest.Volume(name, "a", name)
				claim := kubetest.Claim(v)
				claim.Spec.VolumeName, claim.Status.Phase = v.PV, corev1.ClaimBound
				r.add(kubetest.PV(v, corev1.VolumeBound), claim)
			}
			r.add(podOn("a"))
			r.annotate(api.AnnInterval, "10s")
			r.client.PrependReactor("*", "*", r.react)
			defer func() {
				r.stop()
				time.Sleep(time.Hour)
			}()
			test(r)
		})
	})
}

func podOn(node string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db", UID: "pod", OwnerReferences: []metav1.OwnerReference{{UID: "operator", Controller: new(true)}}},
		Spec:       corev1.PodSpec{NodeName: node},
	}
	for _, name := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: source})
	}
	return pod
}

func (r *rig) react(action clienttesting.Action) (bool, runtime.Object, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case action.GetResource().Resource == "selfsubjectaccessreviews":
		return true, &authorizationv1.SelfSubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: true}}, nil
	case slices.Contains([]string{"get", "list", "watch"}, action.GetVerb()):
		return false, nil, nil
	case r.lastWrite > 0 && r.writes >= r.lastWrite:
		return true, nil, errors.New("the controller is dead")
	}
	if r.writes++; r.writes > mostWrites {
		r.Error("the controller writes without end")
		r.lastWrite = r.writes
	}
	if patch, ok := action.(clienttesting.PatchActionImpl); ok && patch.Resource == pvResource {
		pv, err := r.patchPV(patch)
		return true, pv, err
	}
	return false, nil, nil
}

// patchPV adds resource versions to the fake, without which a review of a cache that is behind would have its way.
func (r *rig) patchPV(action clienttesting.PatchActionImpl) (runtime.Object, error) {
	var patch map[string]map[string]any
	if err := json.Unmarshal(action.Patch, &patch); err != nil {
		return nil, err
	}
	pv := r.pv(action.Name)
	if expected, ok := patch["metadata"]["resourceVersion"]; pv == nil || ok && expected != pv.ResourceVersion {
		return nil, apierrors.NewConflict(pvResource.GroupResource(), action.Name, errors.New("it has changed"))
	}
	patch["metadata"]["resourceVersion"] = r.nextVersion()
	action.Patch = []byte(move.Encode(patch))
	_, patched, err := clienttesting.ObjectReaction(r.client.Tracker())(action)
	return patched, err
}

func (r *rig) nextVersion() string { return fmt.Sprint(r.version.Add(1)) }

// start replaces the controller by one with no memory, and lets it settle.
func (r *rig) start() {
	r.stop()
	cache, store := kubetest.Unstarted(r.client)
	ctx, cancel := context.WithCancel(r.Context())
	r.must(cache.Start(ctx, store.Informer()))
	version := &config.Version{Config: config.Config{NodePathMap: []config.NodePaths{{Node: config.DefaultNode, Paths: []string{kubetest.Base}}}}}
	env := loop.Env{
		Client: r.client, Cache: cache, Operations: store, Runner: r, Config: func() *config.Version { return version },
		Events: events.To(r.sink, kubetest.Log()), Log: kubetest.Log(),
	}
	var running sync.WaitGroup
	keeper := NewKeeper(env)
	if keeper.Grace = grace; !r.switchedOff {
		r.syncs = NewSyncs(env, r, kubetest.System)
		keeper.Syncs = r.syncs
		watcher := &Watcher{Syncs: r.syncs, Absence: nodeloss.NewAbsence(r.client, cache.Nodes, grace), Refused: keeper.Review}
		running.Go(func() { watcher.Syncs.Run(ctx) })
		running.Go(func() { watcher.Run(ctx) })
	}
	running.Go(func() { keeper.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	r.pass(5 * time.Second)
}

// pass lets the bubble's time go by.
func (r *rig) pass(period time.Duration) {
	time.Sleep(period)
	synctest.Wait()
}

func (r *rig) must(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) add(objects ...runtime.Object) {
	for _, object := range objects {
		r.must(r.client.Tracker().Add(object))
	}
}

func (r *rig) pv(name string) *corev1.PersistentVolume {
	object, _ := r.client.Tracker().Get(pvResource, "", name)
	pv, _ := object.(*corev1.PersistentVolume)
	return pv
}

func (r *rig) editPV(name string, edit func(*corev1.PersistentVolume)) {
	pv := r.pv(name)
	edit(pv)
	pv.ResourceVersion = r.nextVersion()
	r.must(r.client.Tracker().Update(pvResource, pv, ""))
}

func (r *rig) editNode(name string, edit func(*corev1.Node)) {
	object, err := r.client.Tracker().Get(nodeResource, "", name)
	r.must(err)
	edit(object.(*corev1.Node))
	r.must(r.client.Tracker().Update(nodeResource, object, ""))
}

func (r *rig) editClaim(name string, edit func(*corev1.PersistentVolumeClaim)) {
	object, err := r.client.Tracker().Get(claimResource, "ns", name)
	r.must(err)
	edit(object.(*corev1.PersistentVolumeClaim))
	r.must(r.client.Tracker().Update(claimResource, object, "ns"))
}

// annotate changes the claim data.
func (r *rig) annotate(key, value string) {
	r.editClaim("data", func(claim *corev1.PersistentVolumeClaim) { claim.Annotations[key] = value })
}

func (r *rig) deletePod() { r.must(r.client.Tracker().Delete(podResource, "ns", "db")) }

func (r *rig) deleteNode(name string) { r.must(r.client.Tracker().Delete(nodeResource, "", name)) }

func (r *rig) cordon(name string) {
	r.editNode(name, func(node *corev1.Node) { node.Spec.Unschedulable = true })
}

func (r *rig) taintOutOfService(name string) {
	r.editNode(name, func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
	})
}

// powerOff also ends the syncs, and has Kubernetes notice at once.
func (r *rig) powerOff(name string) {
	r.locked(func() {
		if r.off[name] = true; r.instant.IsZero() {
			r.instant = time.Now().Add(-3 * time.Second)
		}
	})
	// It is refused if the node has been off before.
	_ = r.client.Tracker().Add(&coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: name},
		Spec:       coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(40))},
	})
	r.editNode(name, func(node *corev1.Node) { node.Status.Conditions = nil })
}

func (r *rig) powerOn(name string) {
	r.locked(func() { r.off[name], r.instant = false, time.Time{} })
	r.editNode(name, func(node *corev1.Node) { node.Status.Conditions = kubetest.Node(name, name).Status.Conditions })
}

// beginMove makes the records of a move of both volumes.
func (r *rig) beginMove(m move.Move) {
	for _, name := range claims {
		m.Volumes = append(m.Volumes, move.Volume{Source: kubetest.Volume(name, "a", name), Target: kubetest.Volume(name, m.Node, name)})
	}
	for _, v := range m.Volumes {
		r.add(m.Record(v, kubetest.Provisioner))
	}
}

// places says where each claim has its standby, followed by what is to become of those that have been given up.
func (r *rig) places() string {
	list, err := r.client.Tracker().List(pvResource, corev1.SchemeGroupVersion.WithKind("PersistentVolume"), "")
	r.must(err)
	var kept, givenUp []string
	for _, pv := range list.(*corev1.PersistentVolumeList).Items {
		switch standby, has := volume.StandbyOf(&pv); {
		case has && standby.Prepared:
			kept = append(kept, standby.Copy.Node.Name)
		case has:
			kept = append(kept, "unprepared")
		case volume.IsRecord(&pv), !volume.IsStandIn(&pv):
		case volume.FromPV(&pv).Archive:
			givenUp = append(givenUp, "archive "+volume.FromPV(&pv).Node.Name)
		default:
			givenUp = append(givenUp, "wipe "+volume.FromPV(&pv).Node.Name)
		}
	}
	slices.Sort(givenUp)
	return strings.Join(append(kept, givenUp...), ", ")
}

func (r *rig) wantPlaces(want string) {
	if r.Helper(); r.places() != want {
		r.Errorf("the standbys are %q, want %q; events: %q", r.places(), want, r.events(""))
	}
}

// events returns those so far whose text has this part.
func (r *rig) events(part string) (found []string) {
	for len(r.sink.Events) > 0 {
		r.told = append(r.told, <-r.sink.Events)
	}
	return slices.DeleteFunc(slices.Clone(r.told), func(event string) bool { return !strings.Contains(event, part) })
}

// wantTold checks that each claim has had one event with the reason and that part or, without a part, none with the reason.
func (r *rig) wantTold(reason, part string) {
	r.Helper()
	got := slices.DeleteFunc(r.events(" "+reason+" "), func(event string) bool { return !strings.Contains(event, part) })
	if part == "" && len(got) > 0 || part != "" && len(got) != len(claims) {
		r.Errorf("want %s with %q, got %q", reason, part, r.events(""))
	}
}

// request returns what has been asked of the mover, without its ID.
func (r *rig) request() string {
	text := r.pv("pvc-data").Annotations[move.AnnRequest]
	if text == "" {
		return ""
	}
	request, err := move.ParseRequest(text)
	r.must(err)
	request.ID = ""
	return move.Encode(request)
}

func (r *rig) wantRequest(want string) {
	if r.Helper(); r.request() != want {
		r.Errorf("the request is %q, want %q; events: %q", r.request(), want, r.events(""))
	}
}

// refuse answers the request as the mover would.
func (r *rig) refuse(why string) {
	r.editPV("pvc-data", func(pv *corev1.PersistentVolume) {
		request, _ := move.ParseRequest(pv.Annotations[move.AnnRequest])
		pv.Annotations[move.AnnResult] = move.Encode(move.Result{ID: request.ID, Outcome: move.Refused, Message: why})
		delete(pv.Annotations, move.AnnRequest)
	})
}

func (r *rig) dutiesOn(node string) (duties wire.Duties) {
	r.locked(func() { duties = r.duties[node] })
	return duties
}

// Run implements task.Runner.
func (r *rig) Run(ctx context.Context, t task.Task, guard *task.Guard) (result task.Result, err error) {
	if guard != nil && guard.Confirm != nil {
		if err := guard.Confirm(ctx); err != nil {
			return result, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ran = append(r.ran, t)
	if t.Action == task.Standby && t.Request.Metadata != nil && t.Volume.Node.Name == r.setupFails {
		return result, errors.New("the disk is read-only")
	}
	for _, base := range t.Request.Bases {
		report := wire.BaseReport{Path: base.Path, Missing: base.Path != kubetest.Base, FreeBytes: 1 << 30, Used: map[string]int64{}}
		for _, v := range base.Volumes {
			report.Used[v.Dir] = 1
		}
		result.Report.Bases = append(result.Report.Bases, report)
	}
	return result, nil
}

var errUnreachable = errors.New("the helper cannot be reached")

// Assign implements task.Syncers.
func (r *rig) Assign(_ context.Context, node string, duties wire.Duties) (wire.DutyReport, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.off[node] || r.cutOff[node] {
		return wire.DutyReport{}, errUnreachable
	}
	r.duties[node] = duties
	report := wire.DutyReport{Sources: map[string]wire.SourceStatus{}, Standbys: map[string]wire.StandbyStatus{}}
	for _, duty := range duties.Sources {
		source := r.source
		source.LastSync = duty.LastSync
		report.Sources[duty.Group] = source
	}
	for _, duty := range duties.Standbys {
		standby := r.standby
		if standby.Age = 3 * time.Second; !r.instant.IsZero() {
			standby.Age = time.Since(r.instant)
		}
		report.Standbys[duty.Group] = standby
	}
	return report, nil
}

// Peer implements task.Syncers.
func (r *rig) Peer(node string) wire.Peer {
	return wire.Peer{Address: fmt.Sprintf("helper-%s.test:7443", node), Key: "key-" + node}
}

// Reaches implements task.Syncers, for the addresses of a.
func (r *rig) Reaches(_ context.Context, node string, addresses []string) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tried = addresses; r.off[node] || r.cutOff[node] {
		return false, errUnreachable
	}
	return !r.off["a"], nil
}

// HoldDrain implements task.Syncers.
func (r *rig) HoldDrain(_ context.Context, node string, hold bool) error {
	r.locked(func() { r.held[node] = hold })
	return nil
}
