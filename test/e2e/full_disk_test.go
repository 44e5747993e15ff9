//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// k3sTemplate names no priority class, as in k3s and minikube.
const k3sTemplate = `{"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "helper-pod"}]}}`

func awaitDiskPressure(e *kit.Env, want corev1.ConditionStatus) {
	e.T.Helper()
	e.Await("DiskPressure to be "+string(want), func() error {
		node, err := e.Client.CoreV1().Nodes().Get(e.Ctx, kit.Node2, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return kit.Expect(slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeDiskPressure && c.Status == want
		}), "it is not")
	})
}

// wantDiskAlert has Prometheus evaluate the shipped rules on a disk's figures.
func wantDiskAlert(e *kit.Env, free, total float64) {
	e.T.Helper()
	file := filepath.Join(e.T.TempDir(), "test.yaml")
	e.Must(os.WriteFile(file, fmt.Appendf(nil, `
rule_files: [%q]
tests:
  - interval: 1m
    input_series:
      - {series: 'local_path_base_free_bytes{job="local-path-provisioner-metrics", node="n", path="/p"}', values: '%.0f+0x10'}
      - {series: 'local_path_base_total_bytes{job="local-path-provisioner-metrics", node="n", path="/p"}', values: '%.0f+0x10'}
    promql_expr_test:
      - expr: count(ALERTS{alertname="LocalPathDiskNearlyFull", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{}', value: 1}]
`, kit.Path(chartDir, "files", "alerts.yaml"), free, total), 0o644))
	e.Run("promtool", "test", "rules", file)
}

func TestFullDiskIsSeenAndFreed(t *testing.T) {
	e := kit.Exclusive(t)
	// The kubelet watches the disk that has its own folder. The threshold is its default one.
	disk, spare := path.Join(e.Dir, "disk"), path.Join(e.Dir, "spare")
	e.MountDisk(kit.Node2, disk, kit.Ext4, "200M")
	e.RestartKubelet(kit.Node2, "--root-dir="+disk+"/kubelet", "--eviction-hard=nodefs.available<10%", "--eviction-pressure-transition-period=5s")
	e.Base = disk + "/base"
	e.Install(kit.ControllerOn(kit.Node2), kit.WithEnv("SURVEY_INTERVAL", "5s"),
		kit.WithConfig("helperPod.yaml", k3sTemplate), kit.WithConfig("config.json", kit.PathsConfig(e.Base, spare)))
	controller := e.Controllers()[0]
	hog := e.Provision("hog", kit.Node2, kit.OfClass(e.CreateClass(map[string]string{"nodePath": e.Base})))
	e.WriteFile(kit.Node2, spare+"/old/file", "left behind")
	e.WriteFile(kit.Node2, spare+"/lost/file", "precious")

	e.CreatePod("writer", "hog", "cat /dev/zero >/data/fill || true; "+kit.Idle)
	awaitDiskPressure(e, corev1.ConditionTrue)
	e.Await("the kubelet to evict the writer", func() error {
		pod, err := e.Client.CoreV1().Pods(e.Namespace).Get(e.Ctx, "writer", metav1.GetOptions{})
		if err != nil {
			return err
		}
		return kit.Expect(pod.Status.Reason == "Evicted", "it is %s", pod.Status.Phase)
	})

	surveys := func() float64 {
		return e.Metrics().Sum("local_path_operations_total", "action=survey", "outcome=success")
	}
	before := surveys()
	e.Await("surveys under pressure", func() error { return kit.Expect(surveys() >= before+2, "there are none") })
	metrics := e.Metrics()
	wantDiskAlert(e, metrics.Sum("local_path_base_free_bytes", "path="+e.Base), metrics.Sum("local_path_base_total_bytes", "path="+e.Base))

	if items := adminItems(e, "volumes", "-n", e.Namespace, "--usage"); len(items) != 1 || items[0].Claim != "hog" || items[0].UsedBytes < 150<<20 {
		t.Errorf("volumes --usage gives %+v", items)
	}
	adminWant(e, 0, []string{"orphans", "--node", kit.Node2}, spare+"/old")
	adminWant(e, 0, []string{"orphans", "remove", spare + "/old", "--node", kit.Node2, "--yes"}, "removed")
	adminWant(e, 0, []string{"restore", spare + "/lost", "--node", kit.Node2, "-n", e.Namespace, "--claim", "found", "--class", e.Class}, "restored")
	e.Provision("elsewhere", kit.Node2, kit.OfClass(e.CreateClass(map[string]string{"nodePath": spare, "requireRoom": "true"})))

	e.DeletePod("writer")
	deleteVolume(e, kit.Node2, hog)
	awaitDiskPressure(e, corev1.ConditionFalse)
	if now := e.Controllers(); len(now) != 1 || now[0].UID != controller.UID || kit.ReadyContainer(now[0]) != kit.ReadyContainer(controller) {
		t.Errorf("the controller did not stay: %+v", now)
	}
}

func TestNodeAtItsPodLimitLosesNoWorkloadToACreateOrASurvey(t *testing.T) {
	// More frequent surveys would keep the node's one place for a pod to themselves.
	e := kit.Exclusive(t).Install(kit.WithEnv("SURVEY_INTERVAL", "15s"))
	e.Provision("db", kit.Node2)
	e.StartPod("workload", "db")
	// A kubelet that starts admits the oldest pod first, which is to be the workload.
	e.AwaitNoHelpers()
	e.RestartKubelet(kit.Node2, "--max-pods=1")
	e.CreateClaim("waits", kit.On(kit.Node2))
	e.AwaitEvent("waits", "ProvisioningFailed", "OutOfpods")
	e.AwaitLog("Survey failed", "OutOfpods")
	wantText(e, "the workload's answer", e.Exec("workload", "echo running"), "running")
	e.DeletePod("workload")
	e.AwaitBound("waits")
}
