package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unpack(t *testing.T, packed []byte) map[string]string {
	t.Helper()
	zipped, err := gzip.NewReader(bytes.NewReader(packed))
	must(t, err)
	files := map[string]string{}
	for archive := tar.NewReader(zipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		content, err := io.ReadAll(archive)
		must(t, err)
		files[header.Name] = string(content)
	}
}

var example = source{version: "v1.2.3-rc.1", registry: "registry.example.com/team", date: time.Unix(1e9, 0)}

func TestBadVersionsAndRegistriesAreNamed(t *testing.T) {
	for _, c := range []struct{ version, registry, problem string }{
		{"v0.1.0", "registry.example.com/team/", ""},
		{"v0.1.0-rc.1", "localhost:5000", ""},
		{"0.1.0", "registry.example.com", "VERSION"},
		{"7ad522c-dirty", "registry.example.com", "VERSION"},
		{"v0.1.0/../..", "registry.example.com", "VERSION"},
		{"v0.1.0", "", "REGISTRY"},
		{"v0.1.0", "docker.io", "REGISTRY"},
		{"v0.1.0", "docker.io/team/storage", "REGISTRY"},
		{"v0.1.0", "team", "REGISTRY"},
		{"v0.1.0", "https://registry.example.com", "REGISTRY"},
		{"v0.1.0", "registry.example.com/Team", "REGISTRY"},
	} {
		err := (&source{version: c.version, registry: c.registry}).validate()
		if (err == nil) != (c.problem == "") || err != nil && !strings.HasPrefix(err.Error(), c.problem) {
			t.Errorf("%q in %q: got %v, want a problem with %q", c.version, c.registry, err, c.problem)
		}
	}
}

func TestInstallsNameTheReleasedImage(t *testing.T) {
	files, err := installFiles(example, "../deploy")
	must(t, err)
	all := unpack(t, files[len(files)-1].content)
	for _, f := range files {
		all[f.name] = string(f.content)
	}
	for name, want := range map[string]string{
		"local-path-storage.yaml":             "image: registry.example.com/team/local-path-provisioner:v1.2.3-rc.1\n",
		"local-path-storage-kind.yaml":        "image: registry.example.com/team/local-path-provisioner:v1.2.3-rc.1\n",
		"local-path-storage-recommended.yaml": "image: registry.example.com/team/local-path-provisioner:v1.2.3-rc.1\n",
		"snapshot-crds.yaml":                  "name: volumesnapshotcontents.snapshot.storage.k8s.io\n",
		product + "/values.yaml":              "\nimage:\n  repository: registry.example.com/team/local-path-provisioner\n",
		product + "/Chart.yaml":               "\nversion: 1.2.3-rc.1\nappVersion: v1.2.3-rc.1\nkubeVersion: ",
	} {
		if !strings.Contains(all[name], want) {
			t.Errorf("%s lacks %q", name, want)
		}
	}
}

func TestImageDependsOnItsFilesAlone(t *testing.T) {
	files := []file{program("bin/a", []byte("a")), symlink("bin/b", "a"), directory("tmp", 0o1777), text("tmp/c", nil)}
	digests := map[string]bool{}
	for range 2 {
		image, err := imageSpec{platform: platform{"linux", "arm"}, layers: [][]file{files}}.image()
		must(t, err)
		config, err := image.ConfigFile()
		must(t, err)
		if got := config.Platform().String(); got != "linux/arm/v7" {
			t.Errorf("the platform is %s", got)
		}
		digest, err := image.Digest()
		must(t, err)
		digests[digest.String()] = true
		slices.Reverse(files)
	}
	if len(digests) != 1 {
		t.Errorf("two builds gave %v", digests)
	}
}

func TestUnknownArchitectureIsRefused(t *testing.T) {
	for _, arch := range []string{"", "armv7l", "386"} {
		if _, err := imagePlatform(arch); err == nil {
			t.Errorf("%q is accepted", arch)
		}
	}
}

func TestPushTakesOnlyAWholeReleaseForItsRegistry(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, write(example, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: empty.Image}), nil))
	_, err := builtIndex(example)
	must(t, err)
	elsewhere := example
	elsewhere.registry = "other.example.com"
	if _, err := builtIndex(elsewhere); err == nil {
		t.Error("a chart that names one registry would go to another")
	}
	must(t, os.Remove(example.path(checksumsFile)))
	if _, err := builtIndex(example); err == nil {
		t.Error("an interrupted build would be pushed")
	}
}
