//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"local-path-provisioner/config"
	"local-path-provisioner/test/kit"
)

const everyValue = "test/e2e/testdata/every-value.yaml"

// renderChart returns the chart's objects as JSON, joined by kind, and the configuration that they put in force.
func renderChart(e *kit.Env, args ...string) (map[string]string, *config.Version) {
	e.T.Helper()
	documents, _, err := config.File{Data: helmRelease(e, "template", append(args, chartDir)...)}.Documents()
	e.Must(err)
	objects := map[string]string{}
	var version *config.Version
	for _, document := range documents {
		var object corev1.ConfigMap
		e.Must(json.Unmarshal(document, &object))
		objects[object.Kind] += string(document)
		if object.Data[config.KeyConfig] != "" {
			version, err = config.FilesOf(&object).Build(false)
			e.Must(err)
		}
	}
	return objects, version
}

func expectRendered(t *testing.T, objects map[string]string, want map[string][]string) {
	t.Helper()
	for kind, texts := range want {
		for _, text := range texts {
			if !strings.Contains(objects[kind], text) {
				t.Errorf("the %s lacks %s", kind, text)
			}
		}
	}
}

func TestEveryChartValueTakesEffect(t *testing.T) {
	e := kit.Parallel(t)
	objects, version := renderChart(e, "--values", everyValue)
	all := kit.JSON(objects)
	for _, marker := range regexp.MustCompile(`my[-.][\w./-]+`).FindAllString(e.Read(everyValue), -1) {
		if !strings.Contains(all, marker) {
			t.Errorf("%s has no effect", marker)
		}
	}
	login := kit.JSON(map[string]any{"auths": map[string]any{"my.example.test": map[string][]byte{"auth": []byte(`user:pa"ss`)}}})
	expectRendered(t, objects, map[string][]string{
		"Deployment": {
			`"replicas":3`, `"my.example.test/my-repository:my-tag"`, `"Never"`, `"--debug","start"`, "--worker-threads=7",
			"--provisioning-retry-count=0", "--deletion-retry-count=9", `GRACE","value":"11m"`, `PER_NODE","value":"5"`,
			`INTERVAL","value":"12m"`, `QUOTAS","value":"true"`, `RECREATE","value":"true"`, `FORMAT","value":"json"`,
			`MODE","value":"resident"`, `IDLE","value":"13m"`, `WATCH_PODS","value":"true"`, `NAME","value":"provisioner.my.example.test"`,
			`PORT","value":"9090"`, `"periodSeconds":41`, `"fsGroup":42`, `"runAsUser":43`, `"hostUsers":false`, "44Mi",
		},
		"StorageClass": {
			`is-default-class":"true"`, `Type":"local"`, `"Retain"`, `"Immediate"`, `"allowVolumeExpansion":false`,
			`"allowUnsafePathPattern":"true"`, `"userPattern":"1000000"`, `"groupPattern":"0"`, `"permPattern":"0770"`,
			`"requireBasePath":"true"`, `"enforceSize":"true"`, `"requireRoom":"true"`, `"onDelete":"archive"`,
			`"archiveFor":"168h"`, `"onNodeLoss":"recreate"`, `"allowSingleNodeSharing":"true"`,
		},
		"CSIDriver":           {"provisioner.my.example.test", `"storageCapacity":true`},
		"ConfigMap":           {"my.example.test/my-helper-repository:my-helper-tag", "33Mi", `Seconds\": 77`},
		"ServiceAccount":      {"my-pull-secret", "my-registry-secret"},
		"Secret":              {base64.StdEncoding.EncodeToString([]byte(login))},
		"ClusterRole":         {`"resources":["pods"],"verbs":["list","delete"]`},
		"PodDisruptionBudget": {`"minAvailable":"50%"`, "AlwaysAllow"},
		"ServiceMonitor":      {"45s"},
		"PrometheusRule":      {`job=\"my-full-name-metrics\"`},
	})

	var deployment appsv1.Deployment
	e.Must(yaml.UnmarshalStrict([]byte(objects["Deployment"]), &deployment))
	selector := labels.SelectorFromSet(deployment.Spec.Selector.MatchLabels)
	if !selector.Matches(labels.Set(deployment.Spec.Template.Labels)) || selector.Matches(labels.Set(version.Template.Labels)) {
		t.Errorf("%v must select the controller and not helpers with %v", selector, version.Template.Labels)
	}
	if len(version.Warnings) > 0 || version.Teardown != "my-teardown\n\n  second line\n" {
		t.Errorf("warnings %q, teardown %q", version.Warnings, version.Teardown)
	}
}

func TestChartMakesAClassForEachConfig(t *testing.T) {
	objects, version := renderChart(kit.Parallel(t), "--set", "storageClassConfigs.a.sharedFileSystemPath=/a",
		"--set", "storageClassConfigs.b.nodePathMap[0].node=n,storageClassConfigs.b.nodePathMap[0].paths[0]=/b",
		"--set", "storageClassConfigs.b.storageClass.reclaimPolicy=Retain")
	expectRendered(t, objects, map[string][]string{"StorageClass": {`"name":"a"`, `"name":"b"`, "Retain"}})
	if paths := strings.Join(version.Config.BasePaths(), " "); paths != "/a /b" || strings.Contains(objects["StorageClass"], "parameters") {
		t.Errorf("paths %s, classes %s", paths, objects["StorageClass"])
	}
	if !version.DefaultSetup() || !version.DefaultTeardown() {
		t.Error("the chart's scripts are not the default ones")
	}
}

func TestChartLeavesOutWhatIsSwitchedOff(t *testing.T) {
	objects, version := renderChart(kit.Parallel(t), "--set", "sharedFileSystemPath=/shared",
		"--set", "rbac.create=false,serviceAccount.create=false,storageClass.create=false,health.enabled=false,leaderElect=false")
	expectRendered(t, objects, map[string][]string{"Deployment": {`"serviceAccountName":"default"`, `ELECT","value":"false"`}})
	if len(objects) != 2 || strings.Contains(objects["Deployment"], "Probe") || version.Config.SharedFileSystemPath != "/shared" {
		t.Errorf("got %v", objects)
	}
}

func TestUsersSecurityContextWinsOverTheChartsDefaults(t *testing.T) {
	e := kit.Parallel(t)
	for values, dropped := range map[string]string{
		"securityContext.runAsUser=0":                                   "runAsNonRoot",
		"podSecurityContext.runAsUser=0":                                "runAsNonRoot",
		"securityContext.privileged=true":                               "allowPrivilegeEscalation",
		"securityContext.capabilities.add[0]=SYS_ADMIN":                 "allowPrivilegeEscalation",
		"podSecurityContext.runAsUser=0,securityContext.runAsUser=1000": "",
	} {
		objects, _ := renderChart(e, "--set", values)
		for _, field := range []string{"runAsNonRoot", "allowPrivilegeEscalation", "readOnlyRootFilesystem"} {
			if has := strings.Contains(objects["Deployment"], field); has == (field == dropped) {
				t.Errorf("with %s, the Deployment has %s: %v", values, field, has)
			}
		}
	}
}

func TestChartRefusesValuesThatCannotWork(t *testing.T) {
	e := kit.Parallel(t)
	for value, want := range map[string]string{
		"--set=nodePathMap[0].node=a,nodePathMap[0].paths[0]=data": "nodePathMap",
		"--set=admissionPolicy=refuse":                             "admissionPolicy",
		"--set=storageClass.enforceSize=true":                      "needs allowQuotas",
		"--set=storageClass.onNodeLoss=recreate":                   "needs allowRecreate",
		"--set=replicaCount=2,leaderElect=false":                   "needs leaderElect",
		"--set=standby=true,leaderElect=false":                     "standby needs leaderElect",
		"--set-json=storageClass.permPattern=504":                  "write permPattern in quotes",
	} {
		if result := e.Try("", "helm", "template", chartDir, value); result.ExitCode == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: exit %d: %s", value, result.ExitCode, result.Stderr)
		}
	}
}
