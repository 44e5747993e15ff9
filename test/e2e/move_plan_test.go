//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

// idleTemplate describes a pod with the label app=name and the claims.
func idleTemplate(e *kit.Env, name string, policy corev1.RestartPolicy, claims ...string) corev1.PodTemplateSpec {
	pod := e.NewPod(name, "", kit.Idle)
	for _, claim := range claims {
		kit.Mount(claim, "/"+claim)(pod)
	}
	pod.Spec.RestartPolicy = policy
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}}, Spec: pod.Spec}
}

func applyIdleDeployment(e *kit.Env, name string, replicas int32, claims ...string) {
	template := idleTemplate(e, name, corev1.RestartPolicyAlways, claims...)
	e.Apply(&appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: name},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	})
}

func applyBudgetFor(e *kit.Env, name, app string, minAvailable int32) {
	e.Apply(&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: name}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(minAvailable)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
	}})
}

func awaitAppRunning(e *kit.Env, app string) (pod corev1.Pod) {
	e.T.Helper()
	e.Await("a pod of "+app+" to run", func() error {
		pods, err := e.Client.CoreV1().Pods(e.Namespace).List(e.Ctx, metav1.ListOptions{LabelSelector: "app=" + app, FieldSelector: "status.phase=Running"})
		if err != nil || len(pods.Items) == 0 {
			return kit.Expect(false, "none does: %v", err)
		}
		pod = pods.Items[0]
		return nil
	})
	return pod
}

// checkAdmin is adminWant that lets the test go on after another exit status. It reports whether the status was right.
func checkAdmin(e *kit.Env, exitCode int, args []string, texts ...string) bool {
	e.T.Helper()
	result := admin(e, "", args...)
	if result.ExitCode != exitCode || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(result.Output(), text) }) {
		e.T.Errorf("%s: want exit status %d and %q, got %d and:\n%s", args, exitCode, texts, result.ExitCode, result.Output())
	}
	return result.ExitCode == exitCode
}

// moveByAnnotation moves a claim to node1 as one does without the plugin.
func moveByAnnotation(e *kit.Env, claim string) {
	e.T.Helper()
	pv := e.AwaitBound(claim).Name
	e.Kubectl("annotate", "pv", pv, move.AnnRequest+"=node: "+kit.Node1)
	e.AwaitEvent(claim, "Normal Moved")
	e.AwaitPVGone(volume.MovePVName(pv))
}

func TestClaimsOfOneWorkloadStayTogetherOrAreJoined(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	claims := []string{"web-a", "web-b", "nightly-a", "nightly-b", "data-db-0", "wal-db-0", "right"}
	for _, claim := range claims {
		e.CreateClaim(claim, kit.On(kit.Node2))
	}
	left := e.Provision("left", kit.Node1)
	for _, claim := range claims {
		e.AwaitBound(claim)
	}
	applyIdleDeployment(e, "web", 0, "web-a", "web-b")
	applyIdleDeployment(e, "split", 1, "left", "right")
	e.Apply(&batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "nightly"}, Spec: batchv1.CronJobSpec{
		Schedule: "@daily", Suspend: new(true),
		JobTemplate: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{Template: idleTemplate(e, "nightly", corev1.RestartPolicyNever, "nightly-a", "nightly-b")}},
	}})
	set := e.NewStatefulSet(map[string]string{"app": "db"}, e.NewPod("db", "", kit.Idle))
	set.Spec.Replicas = new(int32(0))
	for _, name := range []string{"data", "wal"} {
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: e.NewClaim(name).Spec})
	}
	e.Apply(set)

	checkAdmin(e, 0, moveArgs(e, "web-a", "nightly-a", "--to-node", kit.Node1, "--dry-run"), "/web-b ", "/nightly-b ")

	// The claims go together or not at all, so one that cannot move keeps the other back.
	e.WriteFile(kit.Node1, kit.DirOf(e.AwaitBound("web-b"))+"/f", "someone's")
	checkAdmin(e, 1, []string{"evacuate", kit.Node2, "--dry-run"}, "claims "+e.Namespace+"/web-", "claim "+e.Namespace+"/web-b: ")

	e.WriteFile(kit.Node2, kit.DirOf(e.AwaitBound("right"))+"/f", "joined")
	if checkAdmin(e, 0, moveArgs(e, "left", "right", "--to-node", kit.Node1, "--yes"), "/right: the volume is now at") {
		wantText(e, "what the pod reads", e.Exec(awaitAppRunning(e, "split").Name, "cat /right/f"), "joined")
		wantText(e, "the PV that was there already", string(e.PV(left.Name).UID), string(left.UID))
	}

	moveByAnnotation(e, "data-db-0")
	wantText(e, "the node of the replica's other claim", kit.NodeOf(e.AwaitBound("wal-db-0")), kit.Node1)
}

// The cluster has no third node, so another disk of the first stands in for one.
func TestOneMoveTakesClaimsFromTwoNodes(t *testing.T) {
	e := kit.Parallel(t)
	old, fresh := e.Dir+"/old", e.Dir+"/new"
	e.InstallWithMoves(kit.WithConfig("config.json", kit.PathsConfig(old, fresh)))
	class := kit.OfClass(e.CreateClass(map[string]string{"nodePath": old}))
	for claim, node := range map[string]string{"left": kit.Node1, "right": kit.Node2} {
		e.WriteFile(node, kit.DirOf(e.Provision(claim, node, class))+"/f", claim)
	}
	applyIdleDeployment(e, "split", 1, "left", "right")

	adminWant(e, 0, moveArgs(e, "left", "right", "--to-node", kit.Node1, "--to-path", fresh, "--yes"),
		"/left: the volume is now at "+fresh, "/right: the volume is now at "+fresh)
	wantText(e, "what the pod reads", e.Exec(awaitAppRunning(e, "split").Name, "cat /left/f /right/f"), "leftright")
}

func TestMoveWorksWithoutThePermissionsOfItsPlan(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves(kit.Edit(func(role *rbacv1.ClusterRole) {
		role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
			return slices.Contains([]string{"apps", "batch", "policy"}, rule.APIGroups[0])
		})
	}))
	e.Provision("db", kit.Node2)
	applyIdleDeployment(e, "db", 1, "db")
	awaitAppRunning(e, "db")
	moveByAnnotation(e, "db")
	e.AwaitEvent("db", "Warning MoveUnchecked", "deployments.apps", "allowMove")
	wantText(e, "the volume's node", kit.NodeOf(e.AwaitBound("db")), kit.Node1)
}

func TestPlanFindsWhatWouldStopTheMove(t *testing.T) {
	e := kit.Parallel(t)
	e.MountDisk(kit.Node2, e.Base, kit.Btrfs, "200M")
	e.OnNode(kit.Node2, `btrfs quota enable "$1"`, e.Base)
	e.MountDisk(kit.Node1, e.Base, kit.Tmpfs, "64M")
	e.InstallWithMoves(kit.WithEnv("ALLOW_QUOTAS", "true"))
	e.CreateClaim("limited", kit.On(kit.Node2), kit.Sized("20Mi"), kit.OfClass(e.CreateClass(map[string]string{"enforceSize": "true"})))
	for _, claim := range []string{"single", "twice", "batch"} {
		e.CreateClaim(claim, kit.On(kit.Node2))
	}
	applyIdleDeployment(e, "single", 1, "single")
	applyIdleDeployment(e, "twice", 1, "twice")
	e.Apply(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "batch"}, Spec: batchv1.JobSpec{
		BackoffLimit: new(int32(0)), Template: idleTemplate(e, "batch", corev1.RestartPolicyNever, "batch"),
	}})
	applyBudgetFor(e, "primary", "single", 1)
	applyBudgetFor(e, "one", "twice", 0)
	applyBudgetFor(e, "two", "twice", 0)
	pod := awaitAppRunning(e, "single")
	awaitAppRunning(e, "twice")
	awaitAppRunning(e, "batch")
	e.AwaitBound("limited")
	toNode1 := func(claim string, flags ...string) []string {
		return moveArgs(e, append([]string{claim, "--to-node", kit.Node1}, flags...)...)
	}

	checkAdmin(e, 1, toNode1("limited", "--dry-run"), "cannot enforce the volume's size limit")
	checkAdmin(e, 1, toNode1("single", "--dry-run"), "disruption budget primary never allows", "--no-evict")
	checkAdmin(e, 1, toNode1("twice", "--dry-run"), "more than one disruption budget (one, two)")
	checkAdmin(e, 1, toNode1("batch", "--dry-run"), "would fail Job batch for good", "--no-evict")
	checkAdmin(e, 0, moveArgs(e, "single", "twice", "batch", "--to-node", kit.Node1, "--dry-run", "--no-evict"))

	pv := e.AwaitBound("single")
	checkAdmin(e, 0, toNode1("single", "--yes", "--no-wait"), "Warning: disruption budget primary never allows", "has begun")
	e.AwaitEvent("single", "Warning MoveDelayed", "disruption budget")
	first, err := move.Of(e.PV(volume.MovePVName(pv.Name)))
	e.Must(err)
	adminWant(e, 0, toNode1("single", "--no-evict", "--no-wait"), "keeps its copy")
	e.AwaitEvent("single", "MoveDelayed", pod.Name+" has not ended")
	adminWant(e, 0, moveArgs(e, "single", "--purge-source", "--no-wait"), "evicts no pod", "removes the old directory")
	e.DeletePod(pod.Name)
	e.AwaitPVGone(volume.MovePVName(pv.Name))
	if result := move.ResultOf(e.PV(pv.Name)); result.ID != first.ID || result.Outcome != move.Moved {
		t.Errorf("the move %s has ended as %+v", first.ID, result)
	}
	e.AwaitRemoved(kit.Node2, kit.DirOf(pv))
	wantText(e, "the archive", e.OnNode(kit.Node2, `ls "$1/.archive" 2>/dev/null || true`, e.Base), "")
	e.AwaitEvent("single", "Warning MoveWillWait", "primary never allows")

	e.Kubectl("annotate", "pv", e.AwaitBound("batch").Name, move.AnnRequest+"=node: "+kit.Node1)
	e.AwaitEvent("batch", "Warning MoveRefused", "would fail Job batch")
}

func TestPlanFindsAPolicyThatRefusesTheNewPV(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	pv := e.Provision("db", kit.Node2)
	refusePVs(e, e.Class)
	checkAdmin(e, 1, moveArgs(e, "db", "--to-node", kit.Node1, "--dry-run"), "would refuse the PV for the new directory", "not this class")
	e.Kubectl("annotate", "pv", pv.Name, move.AnnRequest+"=node: "+kit.Node1)
	e.AwaitEvent("db", "Warning MoveRefused", "not this class")
}
