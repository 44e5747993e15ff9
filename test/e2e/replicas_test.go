//go:build e2e

package e2e

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"local-path-provisioner/test/kit"
)

// awaitLeader awaits a holder of the lease other than the pod of that name.
func awaitLeader(e *kit.Env, not string) corev1.Pod {
	e.T.Helper()
	var leader corev1.Pod
	e.Await("a leader", func() error {
		leases, err := e.Client.CoordinationV1().Leases(e.System).List(e.Ctx, metav1.ListOptions{})
		if err != nil || len(leases.Items) != 1 {
			return kit.Expect(false, "no lease: %v", err)
		}
		holder := *leases.Items[0].Spec.HolderIdentity
		for _, leader = range e.Controllers() {
			if leader.Name != not && strings.HasPrefix(holder, leader.Name+"_") {
				return nil
			}
		}
		return kit.Expect(false, "the holder is %q", holder)
	})
	return leader
}

func TestStandbyTakesOver(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithReplicas(2))
	leader := awaitLeader(e, "")
	e.Provision("first", kit.Node2)
	for _, pod := range e.Controllers() {
		if leads := e.MetricsOf(pod).Sum("local_path_leader") == 1; leads != (pod.Name == leader.Name) {
			t.Errorf("%s says that it leads: %v; the lease is with %s", pod.Name, leads, leader.Name)
		}
	}

	// A killed leader is to be replaced within 20 s, of which a standby needs up to 4 to see the last renewal and then its end.
	held, err := e.Client.CoordinationV1().Leases(e.System).List(e.Ctx, metav1.ListOptions{})
	e.Must(err)
	if seconds := *held.Items[0].Spec.LeaseDurationSeconds; seconds > 16 {
		t.Errorf("the lease outlasts a killed leader by %d s", seconds)
	}

	leases, err := e.Client.CoordinationV1().Leases(e.System).Watch(e.Ctx, metav1.ListOptions{})
	e.Must(err)
	defer leases.Stop()
	stopped := time.Now()
	e.Kubectl("-n", e.System, "delete", "pod", leader.Name, "--wait=false")
	awaitLeader(e, leader.Name)
	t.Logf("a clean stop handed over in %s", time.Since(stopped))
	if !sawRelease(leases.ResultChan()) {
		t.Error("the lease was left to expire")
	}
	e.Provision("second", kit.Node2)

	// A new pod can win the lease before its status names its container.
	e.AwaitController()
	leader = awaitLeader(e, "")
	killed := time.Now()
	e.KillControllerPod(leader)
	awaitLeader(e, leader.Name)
	t.Logf("a kill handed over in %s", time.Since(killed))
	e.Provision("third", kit.Node2)
}

func sawRelease(changes <-chan watch.Event) bool {
	var first string
	for change := range changes {
		lease, ok := change.Object.(*coordinationv1.Lease)
		if !ok {
			return false
		}
		holder := *lease.Spec.HolderIdentity
		if first = cmp.Or(first, holder); holder != first {
			return holder == ""
		}
	}
	return false
}

func TestAbsentAPIServerCausesNoRestart(t *testing.T) {
	e := kit.Exclusive(t).Install()
	pv := e.Provision("before", kit.Node2)
	controller := e.Controllers()[0]
	e.StopAPIServer()
	get := func(route string) string {
		return e.OnNode(controller.Spec.NodeName, `busybox wget -qO- "$1"`, "http://"+controller.Status.PodIP+":8080"+route)
	}
	e.Await("the lease to be lost", func() error {
		return kit.Expect(strings.Contains(get("/metrics"), "\nlocal_path_leader 0"), "it still leads")
	})
	wantText(e, "the answer to the liveness probe", get("/health"), "ok")
	e.StartAPIServer()

	e.Provision("after", kit.Node2)
	deleteVolume(e, kit.Node2, pv)
	if now := e.Controllers()[0]; now.UID != controller.UID || now.Status.ContainerStatuses[0].RestartCount != 0 {
		t.Errorf("the controller was restarted: %+v", now.Status.ContainerStatuses[0])
	}
}

func TestMissingRightsAreNamedAndWorkGoesOn(t *testing.T) {
	without := func(rules []rbacv1.PolicyRule, resource string) []rbacv1.PolicyRule {
		return slices.DeleteFunc(rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, resource) })
	}
	e := kit.Parallel(t).Install(
		kit.Edit(func(role *rbacv1.Role) { role.Rules = without(role.Rules, "leases") }),
		kit.Edit(func(role *rbacv1.ClusterRole) { role.Rules = without(role.Rules, "persistentvolumeclaims/status") }))
	pv := e.Provision("db", kit.Node2)
	request(e, "db", "1Gi")
	e.AwaitEvent("db", "VolumeResizeFailed", "lacks patch on persistentvolumeclaims/status")
	wantText(e, "the PV's size", e.PV(pv.Name).Spec.Capacity.Storage().String(), pv.Spec.Capacity.Storage().String())
	if lines := strings.Count(e.ControllerLogs(), "on leases"); lines != 1 {
		t.Errorf("the missing lease is in %d log lines", lines)
	}
}

// k3s does this at each start, to a binding that has the same name as ours.
func TestRewrittenBindingMakesTheControllerUnready(t *testing.T) {
	var binding *rbacv1.ClusterRoleBinding
	e := kit.Parallel(t).Install(kit.Edit(func(ours *rbacv1.ClusterRoleBinding) { binding = ours }))
	e.Provision("before", kit.Node2)
	theirs := binding.DeepCopy()
	theirs.Subjects[0].Namespace = "kube-system"
	e.Apply(theirs)
	e.CreateClaim("during", kit.On(kit.Node2))
	e.AwaitLog("Missing permission", "create, patch, delete persistentvolumes")
	e.Await("the controller to be unready", func() error { return kit.Expect(kit.ReadyContainer(e.Controllers()[0]) == "", "it is ready") })

	e.Apply(binding)
	e.AwaitController()
	e.AwaitBound("during")
}

func TestIdleControllerSeldomWritesItsLease(t *testing.T) {
	e := kit.Parallel(t).Install()
	awaitLeader(e, "")
	leases, err := e.Client.CoordinationV1().Leases(e.System).Watch(e.Ctx, metav1.ListOptions{})
	e.Must(err)
	defer leases.Stop()
	var renewals []time.Time
	for change := range leases.ResultChan() {
		if renewals = append(renewals, change.Object.(*coordinationv1.Lease).Spec.RenewTime.Time); len(renewals) == 3 {
			break
		}
	}
	// The first may be the write that took the lease.
	if len(renewals) < 3 || renewals[2].Sub(renewals[1]) < 10*time.Second {
		t.Errorf("the lease was written at %v", renewals)
	}
}
