package helperpod

import (
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// residentRig is a rig in resident mode. Nothing starts a helper, or connects to one, but the test.
type residentRig struct {
	*rig
	*residents
}

func withResidents(t *testing.T, test func(residentRig)) {
	t.Helper()
	withRig(t, nil, func(r *rig) {
		r.client.KeepResidents(ResidentOptions{Wanted: true, Cache: r.cache, Log: logrus.New()})
		defer r.client.residents.queue.ShutDown()
		r.client.residents.watch()
		synctest.Wait()
		test(residentRig{r, r.client.residents})
	})
}

// markWriter is a helper that answers a call to write a mark, with a failure if it has one.
type markWriter struct{ failure func() error }

func (w markWriter) Mark(wire.Unfinished, *struct{}) error { return w.failure() }

// serve gives the node a helper that is up to date, and has mounted the base path.
func (r residentRig) serve(mark func() error) *link {
	near, far := net.Pipe()
	server := rpc.NewServer()
	r.must(server.RegisterName(wire.ResidentService, markWriter{mark}))
	go server.ServeCodec(jsonrpc.NewServerCodec(far))
	r.mu.Lock()
	defer r.mu.Unlock()
	spec := residentSpec{Digest: r.plan(r.version).digest, Bases: []string{testBase}}
	n := r.node("n")
	n.link, n.present = &link{residentSpec: spec, node: "n", protocol: wire.ResidentProtocol, raw: near, client: jsonrpc.NewClient(near)}, spec.Bases
	r.Cleanup(n.link.close)
	return n.link
}

func (r residentRig) failWith(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.node("n").failure = cause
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
	for _, work := range []task.Task{task.ForVerify("n", []volume.Volume{v}, nil, nil)[0], task.ForDelete(v), task.ForArchive(v), task.ForRecord(v, &wire.Metadata{})} {
		for name, c := range map[string]struct {
			edit func(*link)
			job  bool
		}{
			"is up to date":                  {func(*link) {}, true},
			"an earlier release has started": {func(l *link) { l.Digest, l.protocol = "earlier", 0 }, false},
			"runs an old image of that name": {func(l *link) { l.protocol = 0 }, false},
		} {
			withResidents(t, func(r residentRig) {
				c.edit(r.serve(nil))
				pod, err := r.install.Build(r.version, work)
				r.must(err)
				way, err := r.client.Begin(nil, work, nil).chooseRoute(r.Context(), r.version, pod)
				if r.must(err); (way.job != nil) != c.job {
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
	return len(pod.Spec.InitContainers) > 0 && pod.Spec.InitContainers[0].Name == containerOf(wire.Mark) && markingOf(pod) != nil
}

func TestPodOfACreateWritesTheMarkThatNoHelperHas(t *testing.T) {
	for name, c := range map[string]struct {
		prepare       func(residentRig)
		inPod, marked bool
	}{
		"helper writes it":   {func(r residentRig) { r.serve(func() error { return nil }) }, false, true},
		"helper refuses it":  {func(r residentRig) { r.serve(func() error { return errors.New("its mount has changed") }) }, true, true},
		"node has no helper": {func(r residentRig) { r.failWith(errors.New("it keeps ending")) }, true, true},
		"node lacks image":   {func(r residentRig) { r.failWith(fmt.Errorf("it cannot start: %w", task.ErrCannotPull)) }, false, false},
		"helper goes meanwhile": {func(r residentRig) {
			var l *link
			l = r.serve(func() error { l.close(); return nil })
		}, true, true},
	} {
		withResidents(t, func(r residentRig) {
			c.prepare(r)
			work := cloneTask("db")
			pod := r.podFor(work)
			if marks := r.store.marksOf(work.Volume); writesItsMark(pod) != c.inPod || (len(marks) == 1) != c.marked {
				t.Errorf("%s: the pod writes the mark: %t, and the store has %d", name, writesItsMark(pod), len(marks))
			}
		})
	}
}

func TestMarkThatAPodWroteStandsForItAndIsRemovedByALaterOne(t *testing.T) {
	withResidents(t, func(r residentRig) {
		r.failWith(errors.New("it keeps ending"))
		pods := r.api.CoreV1().Pods("system")
		first := r.podFor(task.ForCreate(testVolume("first"), volume.Owner{}))
		r.must(pods.Delete(r.Context(), first.Name, metav1.DeleteOptions{}))
		synctest.Wait()
		op, ok := r.store.Get(task.Create, "first")
		if !ok || op.State != task.Failed {
			t.Fatalf("the create is on record: %t, in state %d", ok, op.State)
		}
		r.must(r.client.Forget(r.Context(), op))

		next, id := r.podFor(task.ForCreate(testVolume("next"), volume.Owner{})), markingOf(first).Write.ID
		if got := markingOf(next).Remove; !slices.Equal(got, []string{id}) || !r.isFinished(id) {
			t.Fatalf("the next pod removes %q", got)
		}
		next.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: containerOf(wire.Mark), State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
		_, err := pods.UpdateStatus(r.Context(), next, metav1.UpdateOptions{})
		r.must(err)
		if synctest.Wait(); r.isFinished(id) {
			t.Error("the mark is still to be removed")
		}
	})
}

func TestPodThatCannotStartTakesOnlyItsOwnMarkWithIt(t *testing.T) {
	for _, earlier := range []int{0, 1} {
		withResidents(t, func(r residentRig) {
			r.failWith(errors.New("it keeps ending"))
			work := task.ForCreate(testVolume("db"), volume.Owner{})
			if earlier > 0 {
				r.remember("n", r.unfinished("n", work, encode(Metadata{Action: task.Create, Subject: "db", Volume: work.Volume, Steps: []Step{{}}})))
			}
			attempt := r.client.Begin(nil, work, nil)
			defer attempt.End()
			helper, err := attempt.Start(r.Context(), nil)
			r.must(err)
			synctest.Wait()
			_ = attempt.giveUp(r.Context(), helper, errors.New("its base path is missing"))
			if marks := r.store.marksOf(work.Volume); len(marks) != earlier || len(r.finished) > 0 {
				t.Errorf("%d marks are left of %d, and %d are to be removed", len(marks), earlier, len(r.finished))
			}
		})
	}
}

func TestResidentKeepsNoNodeAndIsToldFromAnInjectedSidecar(t *testing.T) {
	withResidents(t, func(r residentRig) {
		pod := r.install.residentPod(r.install.PlanResident(r.version), "n", nil, "key", nil)
		if pod.Annotations["cluster-autoscaler.kubernetes.io/daemonset-pod"] != "true" {
			t.Error("cluster-autoscaler would keep its node")
		}
		own := pod.Spec.Containers[0].Name
		pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, corev1.Container{Name: "a-proxy"})
		running, exited := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a-proxy", State: running}, {Name: own, State: exited}}
		if !hasEnded(HelperOf(pod)) {
			t.Error("a helper that has ended is taken to run")
		}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a-proxy", State: exited}, {Name: own, State: running}}
		if hasEnded(HelperOf(pod)) {
			t.Error("a helper that runs is taken to have ended")
		}

		if _, err := r.introduce(r.Context(), HelperOf(pod), "key"); err == nil || !strings.Contains(err.Error(), "no key") {
			t.Fatalf("the fake log gave %v", err)
		}
		actions := r.api.Actions()
		asked := actions[slices.IndexFunc(actions, func(a clienttesting.Action) bool { return a.GetSubresource() == "log" })]
		if got := asked.(clienttesting.GenericAction).GetValue().(*corev1.PodLogOptions).Container; got != own {
			t.Errorf("the log of container %q was read", got)
		}
	})
}
