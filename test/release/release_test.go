//go:build release

// Package release tests what `make release` has written, as a user gets it.
package release

import (
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"local-path-provisioner/test/kit"
)

// The Makefile builds the release with the same two values.
const (
	version  = "v0.0.0-test"
	registry = "localhost:5000/team"

	folder = "dist/" + version
	api    = "http://localhost:5000/v2/team/local-path-provisioner/"
)

func TestMain(m *testing.M) { kit.Main(m) }

func runMake(e *kit.Env, target string, args ...string) {
	e.T.Helper()
	e.Run("make", append([]string{target, "VERSION=" + version, "REGISTRY=" + registry}, args...)...)
}

func TestAnotherCloneBuildsTheSameBytes(t *testing.T) {
	e, clone := kit.Parallel(t), t.TempDir()
	e.Run("sh", "-ec", `cp -R .git "$1"; git ls-files --cached --others --exclude-standard | tar -cf - -T - | tar -xmf - -C "$1"`, "sh", clone)
	runMake(e, "release", "-C", clone)
	e.Run("diff", "--recursive", folder, filepath.Join(clone, folder))
	e.Run("sh", "-c", "cd "+folder+" && sha256sum --check checksums.txt")
}

func TestPluginRunsFromTheArchiveThatKrewWouldTake(t *testing.T) {
	e, dir := kit.Parallel(t), t.TempDir()
	var manifest struct {
		Spec struct {
			Platforms []struct{ URI, SHA256, Bin string }
		}
	}
	e.Must(yaml.Unmarshal([]byte(e.Read(folder+"/local-path.yaml")), &manifest))
	if len(manifest.Spec.Platforms) != 7 {
		t.Errorf("the manifest lists %v", manifest.Spec.Platforms)
	}
	for _, platform := range manifest.Spec.Platforms {
		archive := filepath.Base(platform.URI)
		if !strings.Contains(e.Read(folder+"/checksums.txt"), platform.SHA256+"  "+archive+"\n") {
			t.Errorf("the manifest and the checksums differ on %s", archive)
		}
		e.Run("tar", "-tzf", filepath.Join(folder, archive), platform.Bin, "LICENSE", "THIRD-PARTY-LICENSES")
	}
	e.Run("tar", "-C", dir, "-xzf", fmt.Sprintf("%s/kubectl-local_path_%s_linux_%s.tar.gz", folder, version, runtime.GOARCH))
	if got := e.Run("env", "PATH="+dir+":"+os.Getenv("PATH"), "kubectl", "local-path", "version"); got != "kubectl local-path version "+version+"\n" {
		t.Errorf("the plugin says %q", got)
	}
}

func TestPushedChartAndImageProvisionAVolume(t *testing.T) {
	e := kit.Exclusive(t)
	// This process is in the cluster's own network, which has no way in or out.
	server := e.Command("release", "serve", "-address", ":5000")
	e.Must(server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	e.Await("the registry", func() error { _, err := get(api + "tags/list"); return err })
	runMake(e, "push")
	checkPlatforms(e)

	for _, node := range []string{kit.Node1, kit.Node2} {
		e.WriteFile(node, "/etc/containerd/certs.d/localhost:5000/hosts.toml", `[host."http://10.77.0.1:5000"]`)
	}
	e.Deployment = e.Name + "-local-path-provisioner"
	e.Provisioner = "cluster.local/" + e.Deployment
	e.Run("helm", "install", e.Name, "oci://"+registry+"/charts/local-path-provisioner", "--version", version[1:], "--plain-http",
		"--namespace", e.System, "--create-namespace", "--set", "storageClass.name="+e.Class,
		"--set", "nodePathMap[0].node=DEFAULT_PATH_FOR_NON_LISTED_NODES,nodePathMap[0].paths[0]="+e.Base)
	e.AwaitController()
	_, digest, _ := strings.Cut(strings.TrimSpace(e.Read(folder+"/image.txt")), "@")
	if pulled := e.Controllers()[0].Status.ContainerStatuses[0].ImageID; !strings.HasSuffix(pulled, digest) {
		t.Errorf("the controller runs %s, and the release is %s", pulled, digest)
	}
	pv := e.Provision("db", kit.Node2)
	e.RunPod("db", "echo kept >/data/file")
	if got := e.ReadFile(kit.Node2, kit.DirOf(pv)+"/file"); got != "kept\n" {
		t.Errorf("the volume holds %q", got)
	}
	e.DeleteClaim("db")
	e.AwaitRemoved(kit.Node2, kit.DirOf(pv))
}

func get(url string) ([]byte, error) {
	response, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// checkPlatforms looks into each image in the registry. Both of its programs must be for the processor that the index names.
func checkPlatforms(e *kit.Env) {
	e.T.Helper()
	type descriptor struct {
		Digest   string
		Platform struct{ OS, Architecture, Variant string }
	}
	read := func(reference string) (manifest struct{ Manifests, Layers []descriptor }) {
		content, err := get(api + "manifests/" + reference)
		e.Must(errors.Join(err, json.Unmarshal(content, &manifest)))
		return manifest
	}
	machines := map[string]elf.Machine{
		"linux/amd64": elf.EM_X86_64, "linux/arm64": elf.EM_AARCH64, "linux/arm/v7": elf.EM_ARM,
		"linux/ppc64le": elf.EM_PPC64, "linux/riscv64": elf.EM_RISCV, "linux/s390x": elf.EM_S390,
	}
	for _, image := range read(version).Manifests {
		platform, root := path.Join(image.Platform.OS, image.Platform.Architecture, image.Platform.Variant), e.T.TempDir()
		for _, layer := range read(image.Digest).Layers {
			content, err := get(api + "blobs/" + layer.Digest)
			e.Must(errors.Join(err, os.WriteFile(root+"/layer", content, 0o644)))
			e.Run("tar", "-C", root, "-xzf", root+"/layer")
		}
		for _, name := range []string{"bin/sh", "usr/local/bin/local-path-provisioner"} {
			program, err := elf.Open(filepath.Join(root, name))
			e.Must(err)
			if program.Close(); program.Machine != machines[platform] {
				e.T.Errorf("%s of %s is for %s", name, platform, program.Machine)
			}
		}
		e.Run("test", "-s", root+"/usr/share/doc/busybox/copyright")
		delete(machines, platform)
	}
	if len(machines) > 0 {
		e.T.Errorf("the index lacks %v", machines)
	}
}
