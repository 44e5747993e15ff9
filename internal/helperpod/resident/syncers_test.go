package resident_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/resident"
	"local-path-provisioner/internal/kube/kubetest"
)

// inPodMode gives the test a client that sends tasks to pods. One volume on the node source has its standby on the node standby.
func inPodMode(t *testing.T, standbys bool, source, standby string, test func(residentRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		v := kubetest.Volume("db", source, "db")
		r := residentRig{T: t, install: kubetest.Install(), version: kubetest.Version(t, nil), api: kubetest.Client(
			kubetest.Node("n", "n"), kubetest.Node("x", "x"), kubetest.Node("y", "y"),
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: kubetest.System, Name: "config"}},
			kubetest.WithStandby(kubetest.PV(v, corev1.VolumeBound), kubetest.Standby(v, standby, v.PV)),
		)}
		r.api.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			pod := action.(clienttesting.CreateActionImpl).Object.(*corev1.Pod)
			pod.UID = types.UID("uid-" + pod.Labels[podspec.LabelInstance])
			return false, nil, nil
		})
		r.install.Standby, r.install.AllowPause = standbys, true
		caches, store := kubetest.Watch(t, r.api)
		recorder, _ := kubetest.Events()
		r.client = helperpod.NewClient(store, caches.Nodes, r.install, func() *config.Version { return r.version }, recorder, 2)
		r.Client = r.client.KeepResidents(resident.Options{
			Cache: caches, Log: kubetest.Log(), ConfigMaps: r.api.CoreV1().ConfigMaps(kubetest.System), ConfigMap: "config",
			Budgets: r.api.PolicyV1().PodDisruptionBudgets(kubetest.System),
		})
		r.Watch(t)
		synctest.Wait()
		test(r)
	})
}

// helper has the client start the helper of n if that is to have one, and returns it or nil.
func (r residentRig) helper() *corev1.Pod {
	for range 2 {
		r.Reconcile(r.Context(), "n")
		synctest.Wait()
	}
	list, err := r.api.CoreV1().Pods(kubetest.System).List(r.Context(), metav1.ListOptions{})
	if r.must(err); len(list.Items) == 0 {
		return nil
	}
	return &list.Items[0]
}

func TestInPodModeOnlyANodeThatSyncsHasAHelper(t *testing.T) {
	for name, c := range map[string]struct {
		standbys        bool
		source, standby string
		want            bool
	}{
		"it has the volume":  {true, "n", "x", true},
		"it has the standby": {true, "x", "n", true},
		"it has neither":     {true, "x", "y", false},
		"standbys are off":   {false, "n", "x", false},
	} {
		inPodMode(t, c.standbys, c.source, c.standby, func(r residentRig) {
			if pod := r.helper(); (pod != nil) != c.want {
				t.Errorf("%s: it gets the helper %v", name, pod)
			}
			r.serve(nil)
			pod := r.install.ResidentPod(r.install.PlanResident(r.version), "n", nil, "key", nil)
			if unwanted, err := r.IsUnwanted(r.Context(), pods.HelperOf(pod)); unwanted == c.want || err != nil {
				t.Errorf("%s: one that is there is removed: %t: %v", name, unwanted, err)
			}
		})
	}
}

func TestInPodModeAHelperThatSyncsAnswersQuestionsAndChangesNothing(t *testing.T) {
	v := testVolume("db")
	for _, work := range []task.Task{task.ForVerify("n", []volume.Volume{v}, nil, nil)[0], task.ForDelete(v)} {
		inPodMode(t, true, "n", "x", func(r residentRig) {
			r.serve(nil)
			pod, err := r.install.Build(r.version, work)
			r.must(err)
			way, err := r.Route(r.Context(), r.version, work, pod)
			if r.must(err); (way.Job != nil) != (work.Action == task.Verify) {
				t.Errorf("%s goes %+v", work.Action, way)
			}
		})
	}
}

func TestHelperThatCannotTakeDutiesSaysWhy(t *testing.T) {
	for want, prepare := range map[string]func(residentRig){
		"is not ready":      func(residentRig) {},
		"it keeps ending":   func(r residentRig) { r.FailWith(errors.New("it keeps ending")) },
		"is older than the": func(r residentRig) { r.serve(nil).Outdate("") },
	} {
		inPodMode(t, true, "n", "x", func(r residentRig) {
			prepare(r)
			if _, err := r.Assign(r.Context(), "n", wire.Duties{}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestHelperEndsWithItsWatchdog(t *testing.T) {
	inPodMode(t, true, "n", "x", func(r residentRig) {
		pod := r.helper()
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{
			{Name: pod.Spec.Containers[0].Name, State: kubetest.Running}, {Name: pod.Spec.Containers[1].Name, State: kubetest.Exited(137, "")},
		}
		if !resident.HasEnded(pods.HelperOf(pod)) {
			t.Error("it would go on, with nothing to thaw what it pauses")
		}
	})
}

func TestDrainIsHeldByABudgetOnThatOneHelper(t *testing.T) {
	inPodMode(t, true, "n", "x", func(r residentRig) {
		hold := func(want bool) []policyv1.PodDisruptionBudget {
			r.must(r.HoldDrain(r.Context(), "n", want))
			r.api.ClearActions()
			if r.must(r.HoldDrain(r.Context(), "n", want)); len(r.api.Actions()) > 0 {
				t.Errorf("saying the same again costs %v", r.api.Actions())
			}
			list, err := r.api.PolicyV1().PodDisruptionBudgets(kubetest.System).List(r.Context(), metav1.ListOptions{})
			r.must(err)
			return list.Items
		}
		keeping := func(pod *corev1.Pod, budgets []policyv1.PodDisruptionBudget) int {
			return len(slices.DeleteFunc(budgets, func(b policyv1.PodDisruptionBudget) bool {
				return !labels.SelectorFromSet(b.Spec.Selector.MatchLabels).Matches(labels.Set(pod.Labels))
			}))
		}
		if budgets := hold(true); len(budgets) > 0 {
			t.Errorf("without a helper there is %+v", budgets)
		}

		first := r.helper()
		if budgets := hold(true); len(budgets) != 1 || budgets[0].OwnerReferences[0].UID != first.UID || budgets[0].Spec.MinAvailable.IntValue() != 1 || keeping(first, budgets) != 1 {
			t.Fatalf("got %+v", budgets)
		}
		// An eviction is refused for good if two budgets select its pod, and the first may outlive its own for a while.
		r.must(r.api.CoreV1().Pods(kubetest.System).Delete(r.Context(), first.Name, metav1.DeleteOptions{}))
		synctest.Wait()
		next := r.helper()
		if held, released := keeping(next, hold(true)), keeping(next, hold(false)); held != 1 || released != 0 {
			t.Errorf("the next helper has %d budgets while it is held, and %d after that", held, released)
		}
	})
}
