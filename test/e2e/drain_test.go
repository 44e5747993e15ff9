//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// drainHelper does to a helper what `kubectl drain` would. The real command only judges the pod, since it would cordon a node that other tests use.
func drainHelper(e *kit.Env, pod *corev1.Pod) {
	e.T.Helper()
	const provisioner = "local.path.provisioner/provisioner"
	selector := provisioner + "=" + pod.Labels[provisioner]
	result := e.Try("", "kubectl", "drain", pod.Spec.NodeName, "--ignore-daemonsets", "--dry-run=client", "--pod-selector", selector)
	if result.ExitCode != 0 || !strings.Contains(result.Stdout, pod.Name) {
		e.T.Errorf("a drain would not evict %s:\n%s", pod.Name, result.Output())
	}
	e.Must(e.Client.PolicyV1().Evictions(pod.Namespace).Evict(e.Ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}))
}

func awaitReplacement(e *kit.Env, old *corev1.Pod) (next *corev1.Pod) {
	e.T.Helper()
	e.Await("another "+old.Name, func() error {
		next = e.AwaitHelper(old.Labels[kit.ActionLabel], corev1.PodRunning)
		return kit.Expect(next.UID != old.UID, "there is none")
	})
	return next
}

func TestDrainEvictsTheHelpersOfAnExportAndAMove(t *testing.T) {
	e := kit.Parallel(t).Needs("the condition DisruptionTarget", "1.26").InstallWithMoves()
	dir := kit.DirOf(e.Provision("db", kit.Node2))
	release := holdFile(e, dir+"/held")
	wait := startExport(e, "--file", t.TempDir()+"/db.tar")
	drainHelper(e, e.AwaitHelper("export", corev1.PodRunning))
	if result := wait(); result.ExitCode == 0 || !strings.Contains(result.Stderr, "evicted from node2") {
		t.Errorf("the export does not say why it failed: %+v", result)
	}
	release()

	release = holdFile(e, dir+"/held")
	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--yes", "--no-wait"))
	sender := e.AwaitHelper("send", corev1.PodRunning)
	drainHelper(e, sender)
	awaitReplacement(e, sender)
	drainHelper(e, e.AwaitHelper("move", corev1.PodRunning))
	release()
	e.AwaitEvent("db", "Normal Moved")
	wantFile(e, kit.Node1, dir+"/held", "held")
}

func TestRecordOfACreateCanBeDrainedAndOutlastsTheConfigMap(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithEnv("HELPER_MODE", "pod"), kit.WithConfig("setup", createLine+gateLine))
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	first := e.AwaitHelper("create", corev1.PodRunning)
	drainHelper(e, first)
	record := awaitReplacement(e, first)

	e.Kubectl("-n", e.System, "delete", "configmap", e.ConfigMap)
	var now *corev1.Pod
	e.Await("the garbage collector to look at the pod", func() (err error) {
		now, err = e.Client.CoreV1().Pods(e.System).Get(e.Ctx, record.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return kit.Expect(len(now.OwnerReferences) <= 1, "it has the owners %v", now.OwnerReferences)
	})
	if now.UID != record.UID || now.DeletionTimestamp != nil || metav1.GetControllerOf(now) == nil {
		t.Errorf("the record has gone with the ConfigMap, or has no controller: %+v", now.ObjectMeta)
	}
	openGate(e, kit.Node2)
	wantText(e, "the directory", kit.DirOf(e.AwaitBound("db")), usualDir(e, claim))
}
