package validate

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func run(stdin string, args ...string) (string, error) {
	var out strings.Builder
	cmd := Command()
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	cmd.SetErr(&out)
	err := cmd.Execute()
	return strings.Join(strings.Fields(out.String()), " "), err
}

func TestValidateTellsFilesApartAndPrintsWhatIsInForce(t *testing.T) {
	const (
		manifest = "../../../deploy/local-path-storage.yaml"
		unsafe   = "spec: {hostPID: true, containers: [{image: busybox}]}"
	)
	configMap := func(name, path string) string {
		return fmt.Sprintf("---\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {config.json: 'sharedFileSystemPath: %s'}\n", name, path)
	}
	for name, c := range map[string]struct {
		stdin string
		args  []string
		valid bool
		want  string
	}{
		"shipped manifest":     {"", []string{manifest}, true, "setup: default script teardown: default script"},
		"config":               {`{"nodePathMap": [{"node": "a", "paths": ["/b/"]}]}`, []string{"-"}, true, `every class, node "a": "/b"`},
		"config over manifest": {"sharedFileSystemPath: /b", []string{"-", manifest}, true, `shared by all nodes: "/b"`},
		"warning":              {"sharedFileSystemPath: /b\nsetupComand: x", []string{"-"}, true, "did you mean setupCommand?"},
		"unsafe template":      {unsafe, []string{"-"}, false, "standard input: spec.hostPID"},
		"allowed template":     {unsafe, []string{"-", "--allow-unsafe-helper-pod-template"}, true, `helper image: "busybox"`},
		"bad ConfigMap":        {configMap("a", "b"), []string{"-"}, false, `config.json: sharedFileSystemPath: "b" is not`},
		"chosen ConfigMap":     {configMap("a", "/a") + configMap("b", "/b"), []string{"-", "--configmap-name=b"}, true, `"/b"`},
		"ambiguous manifest":   {configMap("a", "/a") + configMap("b", "/b"), []string{"-"}, false, "choose one with --configmap-name"},
		"unrelated ConfigMap":  {"kind: ConfigMap\ndata: {a: b}", []string{"-"}, false, "has none of the keys"},
		"unrelated object":     {"kind: Service\nspec: {}", []string{"-"}, false, "holds no config, template or ConfigMap"},
		"two ConfigMaps":       {"", []string{manifest, manifest}, false, "one at a time"},
		"empty input":          {"", []string{"-"}, false, "is empty"},
		"missing file":         {"", []string{"absent.json"}, false, "open absent.json"},
	} {
		t.Run(name, func(t *testing.T) {
			if out, err := run(c.stdin, c.args...); (err == nil) != c.valid || !strings.Contains(out, c.want) {
				t.Errorf("got %v: %s\nwant %s", err, out, c.want)
			}
		})
	}
}

func TestExamplesAreValidWithoutWarnings(t *testing.T) {
	files, err := filepath.Glob("../../../examples/*/config.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("found %v, %v", files, err)
	}
	for _, file := range files {
		if out, err := run("", file); err != nil || strings.Contains(out, "warning") {
			t.Errorf("%s: %v: %s", file, err, out)
		}
	}
}

func TestOneLongNameDoesNotLengthenEveryLine(t *testing.T) {
	long, entries := strings.Repeat("x", 10000), ""
	for i := range 100 {
		entries += fmt.Sprintf("{node: n%d},", i)
	}
	var out strings.Builder
	cmd := Command()
	cmd.SetArgs([]string{"-"})
	cmd.SetIn(strings.NewReader(fmt.Sprintf("storageClassConfigs: {? %s : {nodePathMap: [%s {node: %[1]s}]}}", long, entries)))
	cmd.SetOut(&out)
	cmd.SetErr(&out)
	if err := cmd.Execute(); err != nil || out.Len() > 100000 {
		t.Errorf("got %v and %d bytes", err, out.Len())
	}
}
