package config

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func withConfig(text string) Files { return Files{Config: File{Name: KeyConfig, Data: text}} }

func mustBuild(t *testing.T, files Files) *Version {
	t.Helper()
	v, err := files.Build(false)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// wantLines checks that there is one line for each wanted text, in order, and that it holds that text.
func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.EqualFunc(got, want, strings.Contains) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func wantProblems(t *testing.T, err error, want ...string) {
	t.Helper()
	problems, ok := errors.AsType[Problems](err)
	if !ok {
		t.Fatalf("got %v, want Problems %q", err, want)
	}
	wantLines(t, problems, want...)
}

func TestDefaultsStandInForAbsentFiles(t *testing.T) {
	v := mustBuild(t, Files{})
	wantLines(t, v.Config.BasePaths(), "/opt/local-path-provisioner")
	wantLines(t, v.Warnings)
	if !v.DefaultSetup() || !v.DefaultTeardown() || v.Config.Timeout() != 2*time.Minute {
		t.Errorf("settings: %v", v.Settings())
	}
	if spec := v.Template.Spec; v.Template.Name != "helper-pod" || spec.Containers[0].Image != "" || spec.PriorityClassName != "system-node-critical" {
		t.Errorf("template: %v", v.Template)
	}
}

func TestConfigAsPeopleWriteItEqualsTheCleanOne(t *testing.T) {
	const clean = "{\n  \"nodePathMap\": [\n    {\"node\": \"a\", \"paths\": [\"/mnt/dätä\"]},\n" +
		"    {\"node\": \"DEFAULT_PATH_FOR_NON_LISTED_NODES\"}\n  ],\n  \"cmdTimeoutSeconds\": 5\n}\n"
	const yaml = "---\n# disks\nnodePathMap:\n- node: a\n  paths: [/mnt/dätä]\n- node: DEFAULT_PATH_FOR_NON_LISTED_NODES\ncmdTimeoutSeconds: 5\n---\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	want := Config{NodePathMap: []NodePaths{{Node: "a", Paths: []string{"/mnt/dätä"}}, {Node: DefaultNode}}, CmdTimeoutSeconds: 5}
	for name, text := range map[string]string{
		"clean":              clean,
		"tabs":               "\t" + strings.ReplaceAll(clean, "  ", "\t"),
		"byte-order mark":    "\ufeff" + clean,
		"UTF-16":             utf16,
		"Windows line ends":  strings.ReplaceAll(clean, "\n", "\r\n"),
		"lower case":         strings.ToLower(clean),
		"upper-case node":    strings.Replace(clean, `"a"`, `"A"`, 1),
		"extra slashes":      strings.Replace(clean, "/mnt/dätä", "//mnt/./dätä//", 1),
		"escaped slashes":    strings.ReplaceAll(clean, "/", `\/`),
		"YAML":               yaml,
		"YAML from Notepad":  "\ufeff" + strings.ReplaceAll(yaml, "\n", "\r\n"),
		"JSON under comment": "# disks\n" + clean,
	} {
		t.Run(name, func(t *testing.T) {
			v := mustBuild(t, withConfig(text))
			if !reflect.DeepEqual(v.Config, want) {
				t.Errorf("got %+v", v.Config)
			}
			wantLines(t, v.Warnings)
		})
	}
}

func TestBadConfigListsEveryProblemWithItsPlace(t *testing.T) {
	for _, c := range []struct {
		text string
		want []string
	}{
		{"", []string{"config.json: is empty"}},
		{"null", []string{"config.json: is empty"}},
		{"[]", []string{"must be an object (found: array)"}},
		{"{\n\"nodePathMap\": [],\n}", []string{"line 3: not valid JSON"}},
		{`{"nodePathMap": [`, []string{"ends before its last closing brace"}},
		{"nodePathMap:\n\t- node: a", []string{"cannot be indented with tabs"}},
		{"sharedFileSystemPath: /a\nsharedFileSystemPath: /b", []string{"already set"}},
		{"sharedFileSystemPath: /a\n---\nsharedFileSystemPath: /b", []string{"holds 2 YAML documents"}},
		{"sharedFileSystemPath: /d\xe4t\xe4", []string{"save it as UTF-8"}},
		{"#" + strings.Repeat("x", MaxFileSize), []string{"limit of 1 MiB"}},
		{"nodePathMaps: []", []string{"has none of", "nodePathMaps: unknown key, ignored (did you mean nodePathMap?)"}},
		{"// disks\n{\n\"nodePathMap\": []}", []string{"comments start with #"}},
		{"nodePathMap: [{nodeSelector: {disk: null}}]", []string{"nodePathMap[0].nodeSelector.disk: has no value"}},
		{"nodePathMap: [null]", []string{"nodePathMap[0]: is null"}},
		{"nodePathMap: {node: a}", []string{"nodePathMap: must be a list (found: object)"}},
		{"nodePathMap: [{node: 010}]", []string{"nodePathMap[0].node: must be text in quotes"}},
		{"nodePathMap: [{paths: [/a]}]", []string{"nodePathMap[0]: needs a node or a nodeSelector"}},
		{"nodePathMap: [{node: a, nodeSelector: {b: c}}]", []string{"has both"}},
		{"nodePathMap: [{nodeSelector: {'a b': c}}]", []string{"nodePathMap[0].nodeSelector: "}},
		{"nodePathMap: [{node: a}, {node: A}]", []string{`nodePathMap[1]: entry 0 is for node "a" too`}},
		{"nodePathMap: [{nodeSelector: {a: b}}, {nodeSelector: {a: b}}]", []string{"nodePathMap[1]: entry 0"}},
		{"nodePathMap: [{node: a}]\nsharedFileSystemPath: /a", []string{"cannot be used with sharedFileSystemPath"}},
		{"sharedFileSystemPath: /a\ncmdTimeoutSeconds: '5'", []string{"cmdTimeoutSeconds: must be a whole number"}},
		{"sharedFileSystemPath: /a\ncmdTimeoutSeconds: 99999999999", []string{"cmdTimeoutSeconds: must be a whole number"}},
		{"storageClassConfigs: {a: {sharedFileSystemPath: b}}", []string{`storageClassConfigs.a.sharedFileSystemPath: "b" is not an absolute`}},
		{`nodePathMap: [{node: a, paths: [null, "", data, /x/.., /a, /a/, "/\e[31m"]}]`, []string{
			"paths[0]: is null", "paths[1]: is empty", `config.json: nodePathMap[0].paths[2]: "data" is not an absolute path`,
			"paths[3]: \"/x/..\" is the root", "paths[5]: \"/a\" is listed twice", `paths[6]: "/\x1b[31m" holds a control character`,
		}},
	} {
		t.Run(c.want[0], func(t *testing.T) {
			_, err := withConfig(c.text).Build(false)
			wantProblems(t, err, c.want...)
		})
	}
}

func TestDoubtfulConfigIsAcceptedWithAWarning(t *testing.T) {
	for text, want := range map[string]string{
		"nodePathMap: [{node: a, path: [/a]}]":                   "nodePathMap[0].path: unknown key, ignored (did you mean paths?)",
		"nodePathMap: [{node: DEFAULT_PATH_FOR_UNLISTED_NODES}]": "did you mean " + DefaultNode,
		"nodePathMap: []":                "claims will be refused",
		"storageClassConfigs: {a: null}": "storageClassConfigs.a: neither",
		"sharedFileSystemPath: /a\nstorageClassConfigs: {a: {sharedFileSystemPath: /b}}": "storageClassConfigs replaces them",
		"sharedFileSystemPath: /a\nsetupCommand: mkdir -p":                               "cannot hold arguments",
		`{"sharedFileSystemPath": "/a", "SharedFilesystemPath": "/b"}`:                   "given twice",
		`{"sharedFileSystemPath": "/a"}}`:                                                "after the closing brace",
	} {
		t.Run(want, func(t *testing.T) { wantLines(t, mustBuild(t, withConfig(text)).Warnings, want) })
	}
}

func TestRepeatedKeyReplacesTheEarlierValueWhole(t *testing.T) {
	v := mustBuild(t, withConfig(`{"nodepathmap": [{"node": "a", "paths": ["/a"]}], "NodePathMap": [{"node": "b"}]}`))
	if want := []NodePaths{{Node: "b"}}; !reflect.DeepEqual(v.Config.NodePathMap, want) {
		t.Errorf("got %+v", v.Config.NodePathMap)
	}
	wantLines(t, v.Warnings, "NodePathMap: given twice")
}

func TestNameBeatsFirstMatchingSelectorBeatsDefault(t *testing.T) {
	storage, err := mustBuild(t, withConfig(`
nodePathMap:
- {node: DEFAULT_PATH_FOR_NON_LISTED_NODES, paths: [/default]}
- {nodeSelector: {disk: ssd, zone: a}, paths: [/ssd-a]}
- {nodeSelector: {disk: ssd}, paths: [/ssd]}
- {nodeSelector: {control-plane: ""}}
- {node: named, paths: [/named]}
- {node: barred, paths: []}`)).Config.Storage("any")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		node   string
		labels map[string]string
		want   string
	}{
		{"named", map[string]string{"disk": "ssd"}, "/named"},
		{"barred", map[string]string{"disk": "ssd"}, ""},
		{"other", map[string]string{"disk": "ssd", "zone": "a"}, "/ssd-a"},
		{"other", map[string]string{"disk": "ssd", "zone": "b"}, "/ssd"},
		{"other", map[string]string{"control-plane": ""}, ""},
		{"other", nil, "/default"},
	} {
		if got := strings.Join(storage.PathsFor(c.node, c.labels), ","); got != c.want {
			t.Errorf("%s %v: got %q, want %q", c.node, c.labels, got, c.want)
		}
	}
}

func TestClassConfigsReplaceTheTopLevel(t *testing.T) {
	c := mustBuild(t, withConfig(`
sharedFileSystemPath: /ignored
storageClassConfigs:
  Shared: {sharedFileSystemPath: /nfs/}
  disks: {nodePathMap: [{node: a, paths: [/b, /a]}, {node: b, paths: [/a]}]}
  hollow: {}`)).Config
	wantLines(t, c.BasePaths(), "/a", "/b", "/nfs")
	if storage, err := c.Storage("shared"); err != nil || storage.SharedFileSystemPath != "/nfs" {
		t.Errorf("got %v, %v", storage, err)
	}
	for class, want := range map[string]string{"other": `class "other" is not in storageClassConfigs`, "hollow": `class "hollow" has no storage`} {
		if _, err := c.Storage(class); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestNearestOffersOnlyCloseNames(t *testing.T) {
	for word, want := range map[string]string{"pathPatern": "pathPattern", "NODEPATH": "nodePath", "permPatten": "permPattern", "fsType": "", "": ""} {
		if got, ok := Nearest(word, []string{"nodePath", "pathPattern", "permPattern"}); got != want || ok != (want != "") {
			t.Errorf("%q: got %q, %v", word, got, ok)
		}
	}
}

func FuzzBuildNeverPanics(f *testing.F) {
	f.Add(defaultConfig)
	f.Add(defaultTemplate)
	f.Add("storageClassConfigs: {a: {nodePathMap: [null, {nodeSelector: {a: null}}]}}")
	f.Fuzz(func(t *testing.T, text string) {
		for _, files := range []Files{withConfig(text), withTemplate(text)} {
			if v, err := files.Build(true); err == nil && (len(v.Settings()) == 0 || slices.Contains(v.Config.BasePaths(), "/")) {
				t.Errorf("accepted %q", text)
			}
		}
	})
}
