//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"local-path-provisioner/test/kit"
)

func TestInstalledBinaryRunsOutsideTheCluster(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithReplicas(0))
	dir := t.TempDir()
	e.Run("env", "GOBIN="+dir, "CGO_ENABLED=0", "GOPROXY=off", "go", "install", "-buildvcs=false", ".")
	config := filepath.Join(dir, "config.json")
	e.Must(os.WriteFile(config, []byte(kit.PathsConfig(e.Dir+"/first")), 0o600))

	var logs strings.Builder
	controller := e.Command(filepath.Join(dir, "local-path-provisioner"), "start", "--kubeconfig", kit.Kubeconfig(), "--config", config,
		"--namespace", e.System, "--provisioner-name", e.Provisioner, "--helper-image", kit.Image(), "--health-port", "0")
	controller.Stdout, controller.Stderr = &logs, &logs
	e.Must(controller.Start())
	t.Cleanup(func() {
		e.Must(controller.Process.Signal(syscall.SIGTERM))
		if err := controller.Wait(); err != nil || t.Failed() {
			t.Errorf("the controller ended with %v:\n%s", err, &logs)
		}
	})

	pv := e.Provision("db", kit.Node2)
	if dir := kit.DirOf(pv); filepath.Dir(dir) != e.Dir+"/first" || e.Stat(kit.Node2, dir).Perm != 0o777 {
		t.Errorf("got %s", dir)
	}
	e.Must(os.WriteFile(config, []byte(kit.PathsConfig(e.Dir+"/second")), 0o600))
	deleteAndAwaitWiped(e, kit.Node2, pv)
	e.Await("the edited file to be in force", func() error {
		dir := kit.DirOf(e.Provision(e.Unique("claim"), kit.Node2))
		return kit.Expect(filepath.Dir(dir) == e.Dir+"/second", "got %s", dir)
	})
}
