//go:build e2e

package e2e

import (
	"fmt"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// stampedVersion is a ConfigMap whose three parts each leave their version on a volume.
func stampedVersion(e *kit.Env, version string) map[string]string {
	return map[string]string{
		"config.json":    kit.PathsConfig(e.Dir + "/" + version),
		"helperPod.yaml": helperTemplate(corev1.Container{Image: kit.MinimalImage, Env: []corev1.EnvVar{{Name: "TEMPLATE", Value: version}}}),
		"setup":          `mkdir -p "$VOL_DIR" && echo "$TEMPLATE ` + version + `" >"$VOL_DIR/stamp"`,
	}
}

// versionOf returns the version that made a claim's volume, which must be the same for path, template and script.
func versionOf(e *kit.Env, claim string) string {
	e.T.Helper()
	dir := kit.DirOf(e.AwaitBound(claim))
	version := path.Base(path.Dir(dir))
	if stamp := e.ReadFile(kit.Node2, dir+"/stamp"); stamp != version+" "+version+"\n" {
		e.T.Errorf("claim %s has the config of %s, but the template and script of %s", claim, version, stamp)
	}
	return version
}

// The narrow install mounts its ConfigMap, and so is the one in which the parts could arrive at different times.
func TestReloadIsOneVersionAndABadEditKeepsTheLast(t *testing.T) {
	e := kit.Parallel(t)
	var first []kit.Option
	for key, text := range stampedVersion(e, "v1") {
		first = append(first, kit.WithConfig(key, text))
	}
	installNarrow(e, first...)
	var during []string
	claim := func() {
		during = append(during, e.CreateClaim(fmt.Sprint("during-", len(during)), kit.On(kit.Node2)).Name)
	}
	expect := func(name, want string) {
		t.Helper()
		e.CreateClaim(name, kit.On(kit.Node2))
		if got := versionOf(e, name); got != want {
			t.Errorf("claim %s was made by %s, want %s", name, got, want)
		}
	}
	expect("before", "v1")

	claim()
	e.WriteConfig(stampedVersion(e, "v2"))
	claim()
	for _, change := range []string{e.Dir + "/v2", "helperPod.yaml changed", "setup script changed"} {
		e.AwaitLog(change)
	}

	bad := stampedVersion(e, "v3")
	bad["config.json"] = kit.PathsConfig("relative")
	claim()
	e.WriteConfig(bad)
	claim()
	e.AwaitEvent(e.ConfigMap, "Warning", `nodePathMap[0].paths[0]: "relative" is not an absolute path`)
	expect("after-bad", "v2")
	if valid := e.Metrics().Sum("local_path_config_valid"); valid != 0 {
		t.Errorf("local_path_config_valid is %v after a bad edit", valid)
	}
	for _, name := range during {
		if versionOf(e, name) == "v3" {
			t.Errorf("claim %s was made by the rejected version", name)
		}
	}

	e.Reconfigure(stampedVersion(e, "v4"))
	expect("fixed", "v4")
	if valid := e.Metrics().Sum("local_path_config_valid"); valid != 1 || e.Controllers()[0].Status.ContainerStatuses[0].RestartCount > 0 {
		t.Errorf("local_path_config_valid is %v; controller: %v", valid, e.Controllers()[0].Status.ContainerStatuses)
	}
}

func TestBadConfigAtStartListsEveryProblem(t *testing.T) {
	e := kit.Parallel(t)
	e.Kubectl("create", "configmap", e.ConfigMap,
		`--from-literal=config.json={"nodePathMap": [null, {"node": "a", "paths": ["", "/"]}]}`,
		`--from-literal=helperPod.yaml={"spec": {"hostPID": true}}`)
	result := e.Try("", "timeout", "100", kit.Binary(), "start", "--kubeconfig", kit.Kubeconfig(),
		"--namespace", e.Namespace, "--provisioner-name", e.Provisioner, "--health-port", "0")
	for _, problem := range []string{
		"config.json: nodePathMap[0]: is null", "nodePathMap[1].paths[0]: is empty", "nodePathMap[1].paths[1]: ",
		"helperPod.yaml: spec.containers: needs a container", "helperPod.yaml: spec.hostPID: ",
	} {
		if !strings.Contains(result.Output(), problem) {
			t.Errorf("the output lacks %q", problem)
		}
	}
	if t.Failed() || result.ExitCode != 1 {
		t.Errorf("exit %d:\n%s", result.ExitCode, result.Output())
	}
}
