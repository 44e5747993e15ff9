//go:build e2e

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"local-path-provisioner/test/kit"
)

const chartDir = "deploy/chart/local-path-provisioner"

// helmRelease runs a helm command on the test's release.
func helmRelease(e *kit.Env, command string, args ...string) string {
	e.T.Helper()
	return e.Run("helm", slices.Concat([]string{command, e.Name, "--namespace", e.System}, args)...)
}

func helmInstall(e *kit.Env, chart string, args ...string) string {
	e.T.Helper()
	e.Deployment = e.Name + "-local-path-provisioner"
	e.Provisioner = "cluster.local/" + e.Deployment
	_, tag, _ := strings.Cut(kit.Image(), ":")
	notes := helmRelease(e, "install", append([]string{
		chart, "--create-namespace", "--set", "image.tag=" + tag, "--set", "storageClass.name=" + e.Class,
		"--set", "nodePathMap[0].node=DEFAULT_PATH_FOR_NON_LISTED_NODES,nodePathMap[0].paths[0]=" + e.Base,
	}, args...)...)
	e.AwaitController()
	return notes
}

func TestPackagedChartInstallsTestsUpgradesAndUninstalls(t *testing.T) {
	e, dir := kit.Parallel(t), t.TempDir()
	e.Run("helm", "package", chartDir, "--version", "1.2.3", "--destination", dir)
	chart := filepath.Join(dir, "local-path-provisioner-1.2.3.tgz")
	if notes := helmInstall(e, chart); !strings.Contains(notes, "helm test "+e.Name) {
		t.Errorf("the notes do not say what to do next:\n%s", notes)
	}
	if out := helmRelease(e, "test"); !strings.Contains(out, "Succeeded") || !e.Exists(kit.Node1, e.Base) && !e.Exists(kit.Node2, e.Base) {
		t.Errorf("helm test made no volume:\n%s", out)
	}
	e.Await("the test's volume to go", func() error { return kit.Expect(len(e.PVs()) == 0, "it is there") })
	pv := e.Provision("db", kit.Node2)
	e.StartPod("user", "db")
	e.Exec("user", "echo kept >/data/file")

	helmRelease(e, "upgrade", chart, "--reuse-values", "--set", "replicaCount=2,podDisruptionBudget.enabled=true,metrics.service.enabled=true",
		"--set", "helperImage.repository=busybox,helperImage.tag=stable")
	e.AwaitController()
	owned := e.Provision("owned", kit.Node2, kit.OfClass(e.CreateClass(map[string]string{"userPattern": "10", "groupPattern": "20", "permPattern": "0750"})))
	e.AwaitEvent("helper-pod-create-"+owned.Name, "Pulled", kit.Busybox)
	if info := e.Stat(kit.Node2, kit.DirOf(owned)); info.UID != 10 || info.GID != 20 || info.Perm != 0o750 {
		t.Errorf("in a plain busybox, setup made %v", info)
	}
	deleteAndAwaitWiped(e, kit.Node2, owned)

	helmRelease(e, "uninstall")
	e.Await("the controllers to go", func() error {
		pods := e.Kubectl("get", "pods", "--namespace", e.System, "--selector=app.kubernetes.io/instance", "--output=name")
		return kit.Expect(pods == "", "there are %s", pods)
	})
	if got := e.Exec("user", "cat /data/file"); got != "kept\n" || e.PV(pv.Name).DeletionTimestamp != nil {
		t.Errorf("after uninstall the volume holds %q", got)
	}
}

func TestChartUpgradesAnEarlierRelease(t *testing.T) {
	t.Parallel()
	for _, reuse := range []string{"--reuse-values", "--reset-then-reuse-values"} {
		t.Run(reuse, func(t *testing.T) {
			e := kit.Parallel(t)
			helmInstall(e, "test/e2e/testdata/earlier-chart")
			old := e.Provision("old", kit.Node2)
			e.StartPod("user", "old")
			e.Exec("user", "echo kept >/data/file")

			helmRelease(e, "upgrade", chartDir, reuse)
			e.AwaitController()
			if pv := e.Provision("new", kit.Node2); pv.Spec.HostPath == nil || filepath.Dir(kit.DirOf(pv)) != e.Base {
				t.Errorf("the class now makes %v", pv.Spec.PersistentVolumeSource)
			}
			if got := e.Exec("user", "cat /data/file"); got != "kept\n" {
				t.Errorf("the volume in use holds %q", got)
			}
			e.DeletePod("user")
			deleteAndAwaitWiped(e, kit.Node2, old)
		})
	}
}
