package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestNextControllerAdoptsARunningHelper(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.claim("db")
		first := c.helper(task.Create)
		c.play(first, kubetest.Running)
		c.stop()
		c.start()
		if now := c.helper(task.Create); now.UID != first.UID || stopped(now) {
			c.Fatal("the helper was replaced or stopped")
		}
		if c.play(first, succeeded); c.pv("pvc-db") == nil {
			c.Error("its success did not count")
		}
	})
}

func TestDeletedHelperIsReplacedAtOnceForTheSameDirectory(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.claim("db")
		first := c.helper(task.Create)
		c.did(nil, c.client.CoreV1().Pods(kubetest.System).Delete(c.Context(), first.Name, metav1.DeleteOptions{}))
		if next := c.helper(task.Create); next.UID == first.UID || next.Volume.Path != first.Volume.Path {
			c.Errorf("helper %s works on %s", next.UID, next.Volume.Path)
		}
	})
}

func TestTimeoutStopsASetupButNotATeardown(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		timeout := kubetest.Version(c.T, nil).Config.Timeout()
		c.bound("old")
		c.release("old")
		c.claim("new")
		// The time that a pod takes to start does not count.
		c.pass(2 * timeout)
		c.play(c.helper(task.Create), kubetest.Running)
		c.play(c.helper(task.Delete), kubetest.Running)
		if c.pass(timeout - 2*time.Second); stopped(c.helper(task.Create)) {
			c.Fatal("the setup was stopped early")
		}
		if c.pass(4 * time.Second); !stopped(c.helper(task.Create)) || stopped(c.helper(task.Delete)) {
			c.Error("want the setup stopped, and the teardown left to finish")
		}
		c.wantEvent("and is left to finish")
	})
}

func TestNodeKeepsToItsLimitAndNoClaimIsForgotten(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		const claims, limit = 10, 4
		for i := range claims {
			c.claim(fmt.Sprint("db-", i))
		}
		for left := claims; left > 0; left-- {
			if got := len(c.helpers()); got != min(left, limit) {
				c.Fatalf("there are %d helpers for %d claims", got, left)
			}
			c.play(c.helper(task.Create), succeeded)
		}
		c.wantNoHelpers()
	})
}

func TestImageThatAFullNodeHasRemovedIsExplained(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.bound("db")
		node := kubetest.Node("n", "n")
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue})
		c.did(c.client.CoreV1().Nodes().Update(c.Context(), node, metav1.UpdateOptions{}))
		c.release("db")
		c.play(c.helper(task.Delete), corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}})
		c.wantEvent("removes unused images")
	})
}

func TestProbeThatNeverEndsIsGivenUp(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.did(c.client.StorageV1().StorageClasses().Patch(c.Context(), "class", types.MergePatchType,
			[]byte(`{"parameters":{"requireRoom":"true"}}`), metav1.PatchOptions{}))
		c.claim("db")
		c.play(c.helper(task.Probe), kubetest.Running)
		c.pass(31 * time.Second)
		c.wantEvent("the probe pod has not finished after 30s")
	})
}

// resident returns the pod of the resident helper, and fails the test if there is none.
func (c *fakeCluster) resident() *corev1.Pod {
	c.Helper()
	return c.helper("").Pod
}

func (c *fakeCluster) useResidents() {
	c.did(c.client.CoreV1().ConfigMaps(kubetest.System).Create(c.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "config"}}, metav1.CreateOptions{}))
	c.restartWith(func(flags *options.Start) { flags.HelperMode, flags.ConfigMapName = options.ResidentMode, "config" })
}

func TestNoResidentIsStartedThatWouldOutliveTheInstall(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.useResidents()
		c.did(nil, c.client.CoreV1().ConfigMaps(kubetest.System).Delete(c.Context(), "config", metav1.DeleteOptions{}))
		c.bound("db")
		c.wantNoHelpers()
		c.wantEvent("it would have no owner")
	})
}

func TestResidentHasNoTokenAndCanWriteOnlyToItsBasePath(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		if c.useResidents(); len(c.helpers()) > 0 {
			c.Fatal("a helper was started before there was work")
		}
		c.claim("db")
		spec := c.resident().Spec
		if len(c.helpers()) != 1 || *spec.AutomountServiceAccountToken {
			c.Errorf("there are %d helpers, and this one has a token: %t", len(c.helpers()), *spec.AutomountServiceAccountToken)
		}
		for _, mount := range spec.Containers[0].VolumeMounts {
			if !mount.ReadOnly && mount.MountPath != "/opt/local-path-provisioner" {
				c.Errorf("it may write to %s", mount.MountPath)
			}
		}
	})
}

func TestResidentThatNeverRunsIsFallenBackFromAndTriedAgain(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.useResidents()
		c.claim("first")
		first := c.resident()
		first.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}}}
		c.did(c.client.CoreV1().Pods(kubetest.System).UpdateStatus(c.Context(), first, metav1.UpdateOptions{}))
		c.bind("first")
		c.bound("second")
		told := slices.DeleteFunc(c.events(), func(text string) bool { return !strings.HasPrefix(text, events.HelperFallback) })
		if len(told) != 1 || !strings.Contains(told[0], "cannot pull") {
			c.Errorf("the events are %q", told)
		}
		if c.pass(time.Minute); c.resident().UID == first.UID {
			c.Error("no other helper was tried")
		}
	})
}
