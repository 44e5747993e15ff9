package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"sigs.k8s.io/yaml"
)

// fakePrograms puts shell scripts first on PATH, by name.
func fakePrograms(t *testing.T, scripts map[string]string) {
	t.Helper()
	folder := t.TempDir()
	for name, script := range scripts {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte("#!/bin/sh -e\n"+script+"\n"), 0o755))
	}
	t.Setenv("PATH", folder+string(os.PathListSeparator)+os.Getenv("PATH"))
}

func TestChartGoesWhereItsRegistryTakesIt(t *testing.T) {
	t.Chdir(t.TempDir())
	fakePrograms(t, map[string]string{"helm": `echo "$3 $4" >sent`})
	for _, c := range []struct{ registry, charts, image, sent string }{
		{"registry.example.com/team", "", "registry.example.com/team", "oci://registry.example.com/team/charts --plain-http=false"},
		{"localhost:5000", "", "localhost:5000", "oci://localhost:5000/charts --plain-http=true"},
		{"docker.io/team", "", "docker.io/team", "oci://docker.io/team --plain-http=false"},
		{"index.docker.io/team/", "", "docker.io/team", "oci://docker.io/team --plain-http=false"},
		{"registry-1.docker.io/team", "", "docker.io/team", "oci://docker.io/team --plain-http=false"},
		{"docker.io/team", "docker.io/teamcharts", "docker.io/team", "oci://docker.io/teamcharts --plain-http=false"},
		{"localhost:5000/team", "registry.example.com/helm/", "localhost:5000/team", "oci://registry.example.com/helm --plain-http=false"},
	} {
		s := source{version: "v1.2.3", registry: c.registry, charts: c.charts}
		must(t, s.validate())
		must(t, write(s, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: empty.Image}), []file{chartName(s)}))
		must(t, pushChart(source{version: s.version, registry: s.registry}))
		sent, err := os.ReadFile("sent")
		must(t, err)
		if got := strings.TrimSpace(string(sent)); got != c.sent || s.image() != c.image+"/"+product+":v1.2.3" {
			t.Errorf("%+v: Helm got %q, and the image is %s", c, got, s.image())
		}
		if s.chart() == s.image() {
			t.Errorf("%+v: the chart would replace the image %s", c, s.image())
		}
	}
}

func TestBadPlaceForTheChartIsNamed(t *testing.T) {
	for _, charts := range []string{"docker.io/team/charts", "oci://registry.example.com", "charts"} {
		s := source{version: "v1.2.3", registry: "docker.io/team", charts: charts}
		if err := s.validate(); err == nil || !strings.HasPrefix(err.Error(), "CHARTS") {
			t.Errorf("%q: got %v", charts, err)
		}
	}
}

func TestKrewManifestHasOnlyPlatformsThatItsIndexTakes(t *testing.T) {
	var binaries []binary
	for _, p := range pluginPlatforms {
		binaries = append(binaries, binary{platform: p})
	}
	files, err := pluginFiles(example, binaries)
	must(t, err)
	var manifest struct {
		Spec struct {
			Platforms []struct {
				Selector struct{ MatchLabels struct{ OS, Arch string } }
			}
		}
	}
	must(t, yaml.Unmarshal(files[len(files)-1].content, &manifest))
	var listed []string
	for _, p := range manifest.Spec.Platforms {
		listed = append(listed, p.Selector.MatchLabels.OS+"/"+p.Selector.MatchLabels.Arch)
	}
	if want := []string{"linux/amd64", "linux/arm64", "linux/arm", "linux/ppc64le", "darwin/amd64", "darwin/arm64", "windows/amd64"}; !slices.Equal(listed, want) {
		t.Errorf("the manifest lists %q, want %q", listed, want)
	}
	for _, arch := range []string{"riscv64", "s390x"} {
		if !slices.ContainsFunc(files, func(f file) bool { return strings.HasSuffix(f.name, "_linux_"+arch+".tar.gz") }) {
			t.Errorf("there is no archive for %s", arch)
		}
	}
}
