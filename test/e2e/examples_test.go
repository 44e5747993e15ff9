//go:build e2e

package e2e

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// exampleRuns has, for each folder of examples/, a test that applies it and sees it do what it is there to show.
var exampleRuns = map[string]func(x exampleRun){
	"claim-and-pod": func(x exampleRun) {
		x.apply()
		x.written("claim-and-pod", x.Base)
	},
	"statefulset": func(x exampleRun) {
		x.apply()
		for _, pod := range []string{"journal-0", "journal-1"} {
			x.AwaitRunning(pod)
			pv := x.AwaitBound("data-" + pod)
			x.Await("the journal", func() error { return kit.Expect(x.Exists(kit.NodeOf(pv), kit.DirOf(pv)+"/log"), "there is none") })
		}
	},
	"standby":  nil,
	"postgres": nil,
	"several-disks": func(x exampleRun) {
		x.apply()
		x.succeeds("several-disks")
		x.holdsLog("index", x.Shared+"/ssd/volumes/")
		x.holdsLog("blobs", x.Shared+"/hdd")
	},
	"shared-filesystem": func(x exampleRun) {
		x.apply()
		x.succeeds("reader")
		x.holdsLog("shared-filesystem", x.Shared+"/shared/volumes/")
		for _, node := range []string{kit.Node1, kit.Node2} {
			x.RunPod("shared-filesystem", "test -s /data/log", kit.ScheduledOn(node))
		}
	},
	"path-pattern": func(x exampleRun) {
		x.apply()
		x.written("path-pattern", path.Join(x.Base, x.Namespace, "path-pattern"))
	},
	"owner-and-mode": func(x exampleRun) {
		x.apply()
		pv := x.written("owner-and-mode", x.Base)
		if info := x.Stat(kit.NodeOf(pv), kit.DirOf(pv)); info.UID != 1000 || info.GID != 2000 || info.Perm != 0o750 {
			x.T.Errorf("got %v", info)
		}
	},
	"custom-scripts": func(x exampleRun) {
		x.apply()
		pv := x.written("custom-scripts", x.Base)
		tag := x.ReadFile(kit.NodeOf(pv), kit.DirOf(pv)+"/CACHEDIR.TAG")
		x.remove(pv)
		if log := x.ReadFile(kit.NodeOf(pv), x.Base+"/deleted.log"); !strings.HasPrefix(tag, "Signature") || !strings.Contains(log, kit.DirOf(pv)) {
			x.T.Errorf("tag %q, log %q", tag, log)
		}
	},
	"helper-without-shell": func(x exampleRun) {
		root := x.T.TempDir()
		x.Run("env", "CGO_ENABLED=0", "go", "build", "-buildvcs=false", "-o", filepath.Join(root, "volume-helper"), "./examples/helper-without-shell/program")
		x.helperImage = x.LoadImage(root)
		x.apply()
		pv := x.written("helper-without-shell", x.Base)
		x.AwaitEvent("helper-pod-create-"+pv.Name, "Pulled", x.helperImage)
		x.remove(pv)
	},
	"clone": func(x exampleRun) {
		x.apply("source.yaml")
		source := x.written("original", x.Base)
		x.apply("copy.yaml")
		if got, want := x.succeeds("copy"), x.ReadFile(kit.NodeOf(source), kit.DirOf(source)+"/log"); got != want {
			x.T.Errorf("the copy holds %q, want %q", got, want)
		}
	},
	"backup": runBackupExample,
	"archive": func(x exampleRun) {
		x.apply()
		pv := x.written("archive", x.Base)
		x.remove(pv)
		if log := path.Join(x.Base, ".archive", path.Base(kit.DirOf(pv)), "log"); !x.Exists(kit.NodeOf(pv), log) {
			x.T.Errorf("there is no %s", log)
		}
	},
	"size-limit": func(x exampleRun) {
		for _, node := range []string{kit.Node1, kit.Node2} {
			x.MountDisk(node, x.Base, kit.Btrfs, "200M")
			x.OnNode(node, `btrfs quota enable "$1"`, x.Base)
		}
		x.apply()
		if out := x.succeeds("size-limit"); !strings.Contains(out, "quota exceeded") {
			x.T.Errorf("the pod said %q", out)
		}
	},
}

func TestExamples(t *testing.T) {
	t.Parallel()
	entries, err := os.ReadDir(kit.Path("examples"))
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		t.Run(entry.Name(), func(t *testing.T) {
			run, ok := exampleRuns[entry.Name()]
			if !ok {
				t.Fatal("this example has no test")
			}
			if run == nil {
				t.Skip("it has a test of its own")
			}
			quotas := kit.WithEnv("ALLOW_QUOTAS", strconv.FormatBool(entry.Name() == "size-limit"))
			run(exampleRun{Env: kit.Parallel(t).Install(quotas), folder: path.Join("examples", entry.Name())})
		})
	}
}

type exampleRun struct {
	*kit.Env
	folder, helperImage string
}

// exampleClass finds a class's name in a claim, a StorageClass and storageClassConfigs.
var exampleClass = regexp.MustCompile(`(?m)(storageClassName: |kind: StorageClass\nmetadata:\n  name: )[\w-]+$|^ {6}(local-path|fast|bulk|shared-filesystem):$`)

// apply applies the named files of the example, or all, with the test's own names, paths and images.
func (x exampleRun) apply(files ...string) {
	x.T.Helper()
	if len(files) == 0 {
		var err error
		files, err = filepath.Glob(kit.Path(x.folder, "*.yaml"))
		x.Must(err)
	}
	own := strings.NewReplacer("busybox:1.37", kit.Busybox, "volume-helper:dev", x.helperImage, "/mnt/", x.Shared+"/", x.Name+"-local-path", x.Class)
	for _, file := range files {
		text := exampleClass.ReplaceAllStringFunc(x.Localize(x.Read(path.Join(x.folder, path.Base(file)))), func(match string) string {
			at := strings.LastIndex(match, " ") + 1
			return match[:at] + x.Name + "-" + match[at:]
		})
		namespace := x.Namespace
		if path.Base(file) == "config.yaml" {
			namespace = x.System
		}
		if result := x.Try(own.Replace(text), "kubectl", "apply", "--namespace", namespace, "--filename", "-"); result.ExitCode != 0 {
			x.T.Fatal(result.Output())
		}
		if namespace == x.System {
			x.AwaitLog("reloaded")
		}
	}
}

func (x exampleRun) succeeds(pod string) string {
	x.T.Helper()
	result := x.AwaitExit(pod)
	if result.ExitCode != 0 {
		x.T.Fatalf("pod %s ended with %d: %s", pod, result.ExitCode, result.Stdout)
	}
	return result.Stdout
}

func (x exampleRun) holdsLog(claim, prefix string) *corev1.PersistentVolume {
	x.T.Helper()
	pv := x.AwaitBound(claim)
	node := cmp.Or(kit.NodeOf(pv), kit.Node1)
	if !strings.HasPrefix(kit.DirOf(pv), prefix) || !x.Exists(node, kit.DirOf(pv)+"/log") {
		x.T.Fatalf("want a log in %s, below %s", kit.DirOf(pv), prefix)
	}
	return pv
}

// written awaits the pod of this name, and returns the PV of the claim of the same name.
func (x exampleRun) written(name, prefix string) *corev1.PersistentVolume {
	x.T.Helper()
	x.succeeds(name)
	return x.holdsLog(name, prefix)
}

func (x exampleRun) remove(pv *corev1.PersistentVolume) {
	x.T.Helper()
	x.DeletePod(pv.Spec.ClaimRef.Name)
	deleteAndAwaitWiped(x.Env, kit.NodeOf(pv), pv)
}
