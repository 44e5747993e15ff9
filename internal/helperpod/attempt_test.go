package helperpod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	eventrecord "k8s.io/client-go/tools/record"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	testBase = "/opt/local-path-provisioner"
	rootCA   = "kube-root-ca.crt"
)

// rig is a client over a fake API server that has the Ready node n, which may run two helpers.
type rig struct {
	*testing.T
	client  *Client
	api     *fake.Clientset
	cache   *kube.Cache
	version *config.Version
	events  chan string
}

func withRig(t *testing.T, objects []runtime.Object, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "uid-n"},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}
		log, sink := logrus.New(), eventrecord.NewFakeRecorder(10)
		log.SetOutput(io.Discard)
		r := &rig{T: t, api: fake.NewSimpleClientset(append(objects, node)...), events: sink.Events}
		var err error
		r.version, err = config.FilesOf(nil).Build(false)
		r.must(err)
		store := NewStore(r.api, log, "system", "ours")
		r.cache = kube.NewCache(r.api, log, "ours")
		r.must(r.cache.Start(t.Context(), store.Informer()))
		install := podspec.Install{Provisioner: "ours", Namespace: "system", ConfigMap: "config", OwnImage: "ours", AllowQuotas: true}
		r.client = NewClient(store, r.cache.Nodes, install, func() *config.Version { return r.version }, events.To(sink, log), 2)
		test(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func testVolume(name string) volume.Volume {
	return volume.Volume{PV: name, Claim: volume.Claim{Namespace: "ns", Name: name}, Node: volume.Node{Name: "n"}, Base: testBase, Path: testBase + "/" + name}
}

// try returns the pod that the task gets within a minute.
func (r *rig) try(t task.Task) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	attempt := r.client.Begin(t, nil)
	defer attempt.End()
	started, err := attempt.AdoptOrStart(ctx)
	if err != nil {
		return nil, err
	}
	synctest.Wait()
	return started.(*pods.Helper).Pod, nil
}

func (r *rig) podFor(t task.Task) *corev1.Pod {
	r.Helper()
	pod, err := r.try(t)
	r.must(err)
	return pod
}

func TestUrgentTaskNeverQueuesBehindOtherHelpers(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		transfer := func(name string, kind wire.TransferKind) task.Task {
			return task.Filling{Subject: name, Source: testVolume(name + "-old"), Target: testVolume(name)}.Transfer(1, wire.Transfer{Kind: kind})
		}
		r.podFor(transfer("slow", wire.PreCopy))
		r.podFor(task.ForCreate(testVolume("new"), volume.Owner{}))
		if _, err := r.try(transfer("queued", wire.PreCopy)); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the node is not at its limit: %v", err)
		}
		for i := range 3 {
			last := transfer(fmt.Sprint("last-", i), wire.LastPass)
			r.podFor(last)
			r.podFor(*last.Sender)
		}
		r.podFor(task.Filling{Subject: "promoted", Target: testVolume("promoted")}.Promote(wire.Metadata{}, wire.Promotion{}))
	})
}

func configMaps(names ...string) (objects []runtime.Object) {
	for _, name := range names {
		objects = append(objects, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: name, UID: types.UID("uid-" + name)}})
	}
	return objects
}

// ownersOf puts a star after the controller.
func ownersOf(pod *corev1.Pod) string {
	var names []string
	for _, owner := range pod.OwnerReferences {
		if owner.Controller != nil && *owner.Controller {
			owner.UID += "*"
		}
		names = append(names, strings.TrimPrefix(string(owner.UID), "uid-"))
	}
	return strings.Join(names, " ")
}

func TestHelperHasAControllerAndARecordNoneThatGoesWithTheInstall(t *testing.T) {
	for _, c := range []struct {
		there          []string
		create, export string
	}{
		{[]string{"kube-root-ca.crt", "config"}, "kube-root-ca.crt* config", "kube-root-ca.crt* config"},
		{[]string{"kube-root-ca.crt"}, "kube-root-ca.crt*", "kube-root-ca.crt*"},
		{[]string{"config"}, "", "config*"},
		{nil, "", ""},
	} {
		withRig(t, configMaps(c.there...), func(r *rig) {
			create, export := r.podFor(task.ForCreate(testVolume("a"), volume.Owner{})), r.podFor(task.ForExport(testVolume("b"), nil, wire.Stream{}))
			if ownersOf(create) != c.create || ownersOf(export) != c.export {
				t.Errorf("with the ConfigMaps %q, a create has the owners %q and an export %q", c.there, ownersOf(create), ownersOf(export))
			}
		})
	}
}

func TestAdoptedHelperGetsOwnersAndItsEvictionIsExplained(t *testing.T) {
	withRig(t, configMaps(rootCA), func(r *rig) {
		work, api := task.ForDelete(testVolume("db")), r.api.CoreV1().Pods("system")
		pod, err := r.client.install.Build(r.version, work)
		r.must(err)
		_, err = api.Create(r.Context(), pod, metav1.CreateOptions{})
		r.must(err)
		synctest.Wait()
		attempt, ended := r.client.Begin(work, nil), make(chan error)
		defer attempt.End()
		earlier, err := attempt.AdoptOrStart(r.Context())
		r.must(err)
		go func() { ended <- attempt.Await(r.Context(), earlier) }()
		synctest.Wait()
		pod, err = api.Get(r.Context(), pod.Name, metav1.GetOptions{})
		if r.must(err); ownersOf(pod) != rootCA+"*" {
			t.Errorf("its owners are %q", ownersOf(pod))
		}

		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: "EvictionByEvictionAPI"}}
		_, err = api.UpdateStatus(r.Context(), pod, metav1.UpdateOptions{})
		r.must(err)
		synctest.Wait()
		r.must(api.Delete(r.Context(), pod.Name, metav1.DeleteOptions{}))
		if err := <-ended; !errors.Is(err, task.ErrDeleted) || !strings.Contains(err.Error(), "evicted from n") {
			t.Errorf("got %v", err)
		}
	})
}

func TestOwnerThatWasReplacedIsNotNamedAgain(t *testing.T) {
	withRig(t, configMaps(rootCA), func(r *rig) {
		first := r.podFor(task.ForExport(testVolume("a"), nil, wire.Stream{}))
		_, err := r.api.CoreV1().ConfigMaps("system").Update(r.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: rootCA, UID: "new"}}, metav1.UpdateOptions{})
		r.must(err)
		_ = r.client.Begin(task.Task{}, nil).deleted(pods.HelperOf(first))
		next := r.podFor(task.ForExport(testVolume("b"), nil, wire.Stream{}))
		if !slices.ContainsFunc(next.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == "new" }) {
			t.Errorf("its owners are %q", ownersOf(next))
		}
	})
}
