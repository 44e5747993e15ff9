//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/test/kit"
)

const installRecommended = "deploy/recommended/install"

func TestOneCommandGivesANewClusterTheRecommendedSetUp(t *testing.T) {
	e := kit.Exclusive(t).UseShippedNames()
	e.Run("kubectl", "delete", "--ignore-not-found", "--timeout=3m", "--filename", kit.SnapshotCRDs())
	e.Run(kit.Path(installRecommended))
	if again := e.Run(kit.Path(installRecommended)); strings.Contains(again, "created") {
		t.Errorf("a second run said:\n%s", again)
	}

	pv := e.Provision("db", kit.Node2, kit.WithStandby("2s"))
	if pv.Spec.Local == nil {
		t.Errorf("the class makes %v", pv.Spec.PersistentVolumeSource)
	}
	e.RunPod("db", "echo kept >/data/f")
	wantFile(e, kit.Node2, e.TakeSnapshot("before", "db")+"/f", "kept")
	wantText(e, "the standby's node", e.AwaitSynced("db").Copy.Node.Name, kit.Node1)
	adminWant(e, 0, inNamespace(e, "move", "db", "--to-node", "auto", "--yes"))
	e.DeleteSnapshot("before")
	e.DeleteClaim("db")
	e.AwaitPVGone(pv.Name)
	adminWant(e, 0, inNamespace(e, "undelete", "db"))
	if got := e.RunPod("db", "cat /data/f"); got != "kept\n" {
		t.Errorf("the volume from the archive holds %q", got)
	}

	e.Run("kubectl", "--namespace", e.System, "patch", "configmap", "local-path-config", "--patch", kit.JSON(map[string]any{
		"data": map[string]string{"config.json": kit.PathsConfig(e.Dir)},
	}))
	if result := e.Try("", kit.Path(installRecommended)); result.ExitCode != 1 || !strings.Contains(result.Stderr, "Nothing was changed") {
		t.Errorf("over another install: exit %d: %s", result.ExitCode, result.Output())
	}
	if config := e.ConfigData()["config.json"]; !strings.Contains(config, e.Dir) {
		t.Errorf("the config has become %s", config)
	}
}

func TestRecommendedValuesAndOverlayGrantTheSame(t *testing.T) {
	e := kit.Parallel(t)
	chart := readStandbyInstall(e, helmRelease(e, "template", "--values", "deploy/recommended/values.yaml", chartDir))
	overlay := readStandbyInstall(e, e.Run("kubectl", "kustomize", "deploy/recommended"))
	if differ := chart.permissions.SymmetricDifference(overlay.permissions); differ.Len() > 0 || overlay.permissions.Len() == 0 {
		t.Errorf("only one of them grants %q", sets.List(differ))
	}
	if !chart.keepsReplicasApart() || !overlay.keepsReplicasApart() {
		t.Error("one node can take both replicas with it")
	}
}

func TestChartNamesAMissingPrometheusCRD(t *testing.T) {
	e := kit.Parallel(t)
	for _, value := range []string{"metrics.serviceMonitor", "metrics.alerts"} {
		result := e.Try("", "helm", "install", e.Name, chartDir, "--namespace", e.Namespace, "--set", value+".enabled=true")
		if result.ExitCode == 0 || !strings.Contains(result.Stderr, value+" needs the Prometheus Operator") {
			t.Errorf("%s: exit %d: %s", value, result.ExitCode, result.Stderr)
		}
	}
	if result := e.Try("", "helm", "template", chartDir, "--set", "metrics.volumeStats.enabled=true"); !strings.Contains(result.Stderr, "needs surveyInterval") {
		t.Errorf("without surveys: exit %d: %s", result.ExitCode, result.Stderr)
	}
}
