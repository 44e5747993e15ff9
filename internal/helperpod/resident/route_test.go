package resident_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	eventrecord "k8s.io/client-go/tools/record"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/resident"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

const testBase = "/opt/local-path-provisioner"

// residentRig is a client in resident mode, over a fake API server that has the Ready node n.
// Nothing starts a resident helper, or connects to one, but the test.
type residentRig struct {
	*testing.T
	resident.Probe
	client  *helperpod.Client
	api     *fake.Clientset
	install podspec.Install
	version *config.Version
	events  chan string
}

func withResidents(t *testing.T, test func(residentRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		sink, log := eventrecord.NewFakeRecorder(10), kubetest.Log()
		r := residentRig{T: t, api: fake.NewSimpleClientset(kubetest.Node("n", "n")), install: kubetest.Install(), events: sink.Events}
		// The fake would store the pod of a dry run.
		r.api.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			create := action.(clienttesting.CreateActionImpl)
			return len(create.CreateOptions.DryRun) > 0, create.Object, nil
		})
		var err error
		r.version, err = config.FilesOf(nil).Build(false)
		r.must(err)
		caches, store := kubetest.Watch(t, r.api)
		r.client = helperpod.NewClient(store, caches.Nodes, r.install, func() *config.Version { return r.version }, events.To(sink, log), 2)
		r.Client = r.client.KeepResidents(resident.Options{Wanted: true, Cache: caches, Log: log})
		r.Watch(t)
		synctest.Wait()
		test(r)
	})
}

func (r residentRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r residentRig) serve(mark func() error) *resident.Link { return r.Serve(r.T, testBase, mark) }

// podFor returns the pod that the task gets at once.
func (r residentRig) podFor(t task.Task) *corev1.Pod {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	attempt := r.client.Begin(t, nil)
	defer attempt.End()
	started, err := attempt.AdoptOrStart(ctx)
	r.must(err)
	synctest.Wait()
	return started.(*pods.Helper).Pod
}

func testVolume(name string) volume.Volume {
	return volume.Volume{PV: name, Claim: volume.Claim{Namespace: "ns", Name: name}, Node: volume.Node{Name: "n"}, Base: testBase, Path: testBase + "/" + name}
}

func cloneTask(name string) task.Task {
	v := testVolume(name)
	v.Making.Source = volume.Source{PV: "source", Base: testBase, Path: testBase + "/source"}
	t := task.ForCreate(v, volume.Owner{})
	t.About = v.Claim.Ref()
	return t
}

func TestOnlyAHelperThatKnowsTheRequestGetsAJob(t *testing.T) {
	v := testVolume("db")
	v.Epoch, v.Of = 2, "live"
	for _, work := range []task.Task{task.ForVerify("n", []volume.Volume{v}, nil, nil)[0], task.ForDelete(v), task.ForArchive(v), task.ForMetadata(v, &wire.Metadata{})} {
		for name, c := range map[string]struct {
			edit func(*resident.Link)
			job  bool
		}{
			"is up to date":                  {func(*resident.Link) {}, true},
			"an earlier release has started": {func(l *resident.Link) { l.Outdate("earlier") }, false},
			"runs an old image of that name": {func(l *resident.Link) { l.Outdate("") }, false},
		} {
			withResidents(t, func(r residentRig) {
				c.edit(r.serve(nil))
				pod, err := r.install.Build(r.version, work)
				r.must(err)
				way, err := r.Route(r.Context(), r.version, work, pod)
				if r.must(err); (way.Job != nil) != c.job {
					t.Errorf("%s with a helper that %s: %+v", work.Action, name, way)
				}
			})
		}
	}
}

func TestWorkThatAlwaysGetsAPodRaisesNoWarning(t *testing.T) {
	limited := testVolume("limited")
	limited.EnforceSize = true
	withLimit := task.ForCreate(limited, volume.Owner{})
	withLimit.About = limited.Claim.Ref()
	for _, work := range []task.Task{cloneTask("clone"), withLimit} {
		withResidents(t, func(r residentRig) {
			r.serve(func() error { return nil })
			if r.podFor(work); len(r.events) > 0 {
				t.Error(<-r.events)
			}
		})
	}
}

func writesItsMark(pod *corev1.Pod) bool {
	return len(pod.Spec.InitContainers) > 0 && pod.Spec.InitContainers[0].Name == podspec.ContainerOf(wire.Mark) && podspec.MarkingOf(pod) != nil
}

func TestPodOfACreateWritesTheMarkThatNoHelperHas(t *testing.T) {
	for name, c := range map[string]struct {
		prepare       func(residentRig)
		inPod, marked bool
	}{
		"helper writes it":   {func(r residentRig) { r.serve(func() error { return nil }) }, false, true},
		"helper refuses it":  {func(r residentRig) { r.serve(func() error { return errors.New("its mount has changed") }) }, true, true},
		"node has no helper": {func(r residentRig) { r.FailWith(errors.New("it keeps ending")) }, true, true},
		"node lacks image":   {func(r residentRig) { r.FailWith(fmt.Errorf("it cannot start: %w", task.ErrCannotPull)) }, false, false},
		"helper goes meanwhile": {func(r residentRig) {
			var l *resident.Link
			l = r.serve(func() error { l.Close(); return nil })
		}, true, true},
	} {
		withResidents(t, func(r residentRig) {
			c.prepare(r)
			work := cloneTask("db")
			pod := r.podFor(work)
			if marks := r.MarksOf(work.Volume); writesItsMark(pod) != c.inPod || (len(marks) == 1) != c.marked {
				t.Errorf("%s: the pod writes the mark: %t, and the store has %d", name, writesItsMark(pod), len(marks))
			}
		})
	}
}

func TestMarkThatAPodWroteStandsForItAndIsRemovedByALaterOne(t *testing.T) {
	withResidents(t, func(r residentRig) {
		r.FailWith(errors.New("it keeps ending"))
		api := r.api.CoreV1().Pods(kubetest.System)
		first := r.podFor(task.ForCreate(testVolume("first"), volume.Owner{}))
		r.must(api.Delete(r.Context(), first.Name, metav1.DeleteOptions{}))
		synctest.Wait()
		op, ok := r.client.Get(task.Create, "first")
		if !ok || op.State != task.Failed {
			t.Fatalf("the create is on record: %t, in state %d", ok, op.State)
		}
		r.must(r.client.Forget(r.Context(), op))

		next, id := r.podFor(task.ForCreate(testVolume("next"), volume.Owner{})), podspec.MarkingOf(first).Write.ID
		if got := podspec.MarkingOf(next).Remove; !slices.Equal(got, []string{id}) || !r.IsFinished(id) {
			t.Fatalf("the next pod removes %q", got)
		}
		next.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: podspec.ContainerOf(wire.Mark), State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
		_, err := api.UpdateStatus(r.Context(), next, metav1.UpdateOptions{})
		r.must(err)
		if synctest.Wait(); r.IsFinished(id) {
			t.Error("the mark is still to be removed")
		}
	})
}

func TestPodThatCannotStartTakesOnlyItsOwnMarkWithIt(t *testing.T) {
	for _, earlier := range []int{0, 1} {
		withResidents(t, func(r residentRig) {
			r.FailWith(errors.New("it keeps ending"))
			work := task.ForCreate(testVolume("db"), volume.Owner{})
			if earlier > 0 {
				r.Remember(work, podspec.Metadata{Action: task.Create, Subject: "db", Volume: work.Volume, Steps: []podspec.Step{{}}})
			}
			attempt := r.client.Begin(work, nil)
			defer attempt.End()
			started, err := attempt.AdoptOrStart(r.Context())
			r.must(err)
			pod := started.(*pods.Helper).DeepCopy()
			pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CreateContainerError"}}}}
			_, err = r.api.CoreV1().Pods(kubetest.System).UpdateStatus(r.Context(), pod, metav1.UpdateOptions{})
			r.must(err)
			synctest.Wait()
			if err := attempt.Await(r.Context(), started); err == nil {
				t.Fatal("a pod that cannot start has succeeded")
			}
			if marks := r.MarksOf(work.Volume); len(marks) != earlier || r.Finished() > 0 {
				t.Errorf("%d marks are left of %d, and %d are to be removed", len(marks), earlier, r.Finished())
			}
		})
	}
}

func TestResidentKeepsNoNodeAndIsToldFromAnInjectedSidecar(t *testing.T) {
	withResidents(t, func(r residentRig) {
		pod := r.install.ResidentPod(r.install.PlanResident(r.version), "n", nil, "key", nil)
		if pod.Annotations["cluster-autoscaler.kubernetes.io/daemonset-pod"] != "true" {
			t.Error("cluster-autoscaler would keep its node")
		}
		own := pod.Spec.Containers[0].Name
		pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, corev1.Container{Name: "a-proxy"})
		running, exited := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a-proxy", State: running}, {Name: own, State: exited}}
		if !resident.HasEnded(pods.HelperOf(pod)) {
			t.Error("a helper that has ended is taken to run")
		}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a-proxy", State: exited}, {Name: own, State: running}}
		if resident.HasEnded(pods.HelperOf(pod)) {
			t.Error("a helper that runs is taken to have ended")
		}

		if _, err := r.Introduce(r.Context(), pods.HelperOf(pod), "key"); err == nil || !strings.Contains(err.Error(), "no key") {
			t.Fatalf("the fake log gave %v", err)
		}
		actions := r.api.Actions()
		asked := actions[slices.IndexFunc(actions, func(a clienttesting.Action) bool { return a.GetSubresource() == "log" })]
		if got := asked.(clienttesting.GenericAction).GetValue().(*corev1.PodLogOptions).Container; got != own {
			t.Errorf("the log of container %q was read", got)
		}
	})
}
