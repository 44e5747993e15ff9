package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

// fakeCluster runs the whole controller on a fake client and a fake clock. The test plays the kubelet and Kubernetes' own controllers.
type fakeCluster struct {
	*testing.T
	client *fake.Clientset
	// stop ends the controller, and start begins another with no memory.
	stop func()
	// flags, if set, edits those of the next controller.
	flags func(*options.Start)
}

func TestMain(m *testing.M) {
	// The default handler sleeps by the real clock's last reading, which is years away on a fake one.
	utilruntime.ErrorHandlers = nil //nolint:reassign // It is there to be replaced.
	m.Run()
}

// inCluster calls test with a running controller, the node n and a class.
func inCluster(t *testing.T, test func(*fakeCluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &fakeCluster{T: t, client: kubetest.Client(kubetest.Node("n", "n"), &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: "class"}, Provisioner: kubetest.Provisioner,
			ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete), VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		})}
		made := 0
		c.client.PrependReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			create := action.(clienttesting.CreateActionImpl)
			switch object := create.Object.(type) {
			case *authorizationv1.SelfSubjectAccessReview:
				object.Status.Allowed = true
				return true, object, nil
			case *corev1.Pod, *corev1.PersistentVolume:
				made++
				object.(metav1.Object).SetUID(types.UID(fmt.Sprint("uid-", made)))
			}
			return len(create.CreateOptions.DryRun) > 0, create.Object, nil
		})
		c.start()
		defer func() {
			c.stop()
			// The timers that the controller has left run out.
			time.Sleep(time.Hour)
		}()
		test(c)
	})
}

func (c *fakeCluster) start() {
	ctx, cancel := context.WithCancel(c.Context())
	process := &controller.Process{
		Flags: options.Start{ProvisionerName: kubetest.Provisioner, Namespace: kubetest.System, Workers: 8, HelpersPerNode: 4, NodeGoneGrace: 5 * time.Minute},
		Self:  &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: "ours", Command: []string{task.Binary, "start"}}}}},
		Log:   kubetest.Log(), Client: c.client, Metrics: metrics.New("test"), Events: events.Start(ctx, c.client, kubetest.Provisioner, kubetest.Log()),
	}
	if c.flags != nil {
		c.flags(&process.Flags)
	}
	process.Config.Store(kubetest.Version(c.T, nil))
	var running sync.WaitGroup
	running.Go(func() { lead(ctx, process) })
	c.stop = func() {
		cancel()
		running.Wait()
	}
	c.pass(time.Second)
}

func (c *fakeCluster) restartWith(flags func(*options.Start)) {
	c.stop()
	c.flags = flags
	c.start()
}

// pass moves the fake clock on, and returns when the controller has nothing left to do.
func (c *fakeCluster) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// did follows a call to the API, and gives the controller a moment to react. No retry or resync falls due in that.
func (c *fakeCluster) did(_ any, err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
	c.pass(100 * time.Millisecond)
}

// claim creates the claim ns/NAME for the node n. Its PV will be pvc-NAME.
func (c *fakeCluster) claim(name string, edits ...func(*corev1.PersistentVolumeClaim)) {
	claim := kubetest.Claim(kubetest.Volume(name, "n", ""))
	claim.CreationTimestamp, claim.Spec.AccessModes = metav1.Now(), []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}
	for _, edit := range edits {
		edit(claim)
	}
	c.did(c.client.CoreV1().PersistentVolumeClaims("ns").Create(c.Context(), claim, metav1.CreateOptions{}))
}

func (c *fakeCluster) patchClaim(name, patch string) {
	c.did(c.client.CoreV1().PersistentVolumeClaims("ns").Patch(c.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (c *fakeCluster) patchPV(name, patch string) {
	c.did(c.client.CoreV1().PersistentVolumes().Patch(c.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (c *fakeCluster) deleteClaim(name string) {
	c.did(nil, c.client.CoreV1().PersistentVolumeClaims("ns").Delete(c.Context(), name, metav1.DeleteOptions{}))
}

// bound takes a new claim all the way to Bound.
func (c *fakeCluster) bound(name string) {
	c.claim(name)
	c.bind(name)
}

func (c *fakeCluster) bind(name string) {
	c.Helper()
	c.play(c.helper(task.Create), kubetest.Exited(0, ""))
	c.patchPV("pvc-"+name, `{"status":{"phase":"Bound"}}`)
	c.patchClaim(name, fmt.Sprintf(`{"spec":{"volumeName":"pvc-%s"},"status":{"phase":"Bound","capacity":{"storage":"1Mi"}}}`, name))
}

func (c *fakeCluster) release(name string) {
	c.deleteClaim(name)
	c.patchPV("pvc-"+name, `{"status":{"phase":"Released"}}`)
}

// pv returns a PV, or nil.
func (c *fakeCluster) pv(name string) *corev1.PersistentVolume {
	pv, err := c.client.CoreV1().PersistentVolumes().Get(c.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return pv
}

func (c *fakeCluster) helpers() (helpers []*pods.Helper) {
	list, err := c.client.CoreV1().Pods(kubetest.System).List(c.Context(), metav1.ListOptions{})
	if err != nil {
		c.Fatal(err)
	}
	for i := range list.Items {
		helpers = append(helpers, pods.HelperOf(&list.Items[i]))
	}
	return helpers
}

// helper returns the helper pod for an action, and fails the test if there is none.
func (c *fakeCluster) helper(action task.Action) *pods.Helper {
	c.Helper()
	for _, helper := range c.helpers() {
		if helper.Action == action {
			return helper
		}
	}
	c.Fatalf("there is no %s helper; the events are %q", action, c.events())
	return nil
}

func (c *fakeCluster) wantNoHelpers() {
	c.Helper()
	for _, helper := range c.helpers() {
		c.Errorf("helper pod %s is there", helper.Name)
	}
}

// play puts every step of a helper in one state.
func (c *fakeCluster) play(helper *pods.Helper, state corev1.ContainerState) {
	helper.Status = corev1.PodStatus{Phase: corev1.PodRunning}
	for _, step := range helper.Steps {
		helper.Status.ContainerStatuses = append(helper.Status.ContainerStatuses, corev1.ContainerStatus{Name: step.Container, State: state})
	}
	if exit := state.Terminated; exit != nil && exit.ExitCode == 0 {
		helper.Status.Phase = corev1.PodSucceeded
	} else if exit != nil {
		helper.Status.Phase = corev1.PodFailed
	}
	c.did(c.client.CoreV1().Pods(kubetest.System).UpdateStatus(c.Context(), helper.Pod, metav1.UpdateOptions{}))
}

func (c *fakeCluster) setReady(status corev1.ConditionStatus) {
	node := kubetest.Node("n", "n")
	node.Status.Conditions[0].Status = status
	c.did(c.client.CoreV1().Nodes().Update(c.Context(), node, metav1.UpdateOptions{}))
}

func (c *fakeCluster) events() (texts []string) {
	for _, action := range c.client.Actions() {
		if create, ok := action.(clienttesting.CreateActionImpl); ok {
			if event, ok := create.Object.(*corev1.Event); ok {
				texts = append(texts, event.Reason+": "+event.Message)
			}
		}
	}
	return texts
}

func (c *fakeCluster) wantEvent(part string) {
	c.Helper()
	if !slices.ContainsFunc(c.events(), func(text string) bool { return strings.Contains(text, part) }) {
		c.Errorf("no event says %q: %q", part, c.events())
	}
}

func stopped(helper *pods.Helper) bool { return helper.Progress().State == task.Stopping }

func pathOf(pv *corev1.PersistentVolume) string {
	if pv == nil {
		return ""
	}
	return volume.PathOf(pv)
}
