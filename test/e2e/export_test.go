//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

func inNamespace(e *kit.Env, args ...string) []string { return append(args, "-n", e.Namespace) }

func TestExportComesBackEqualOnAnotherNode(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2, labelled("app", "shop"), kit.Sized("30Mi"), withPattern(e, byClaimName, kit.HostPath))
	fillVolume(e, kit.DirOf(pv))
	claim, data, work := describeClaim(e, "db"), describeVolume(e, kit.DirOf(pv)), t.TempDir()
	adminWant(e, 0, inNamespace(e, "export", "db", "--file", work+"/db.tar.zst", "--require-consistent"), "no file changed")
	piped := admin(e, "", inNamespace(e, "export", "db", "--file", "-")...).Stdout
	e.Must(os.MkdirAll(e.NodePath(kit.Node1, e.Dir+"/unpacked"), 0o755))
	if result := e.Try(piped, "tar", "--extract", "--xattrs", "--directory", e.NodePath(kit.Node1, e.Dir+"/unpacked")); result.Output() != "" || result.ExitCode != 0 {
		t.Fatalf("GNU tar: %+v", result)
	}
	wantSameVolumes(e, describeOn(e, kit.Node1, e.Dir+"/unpacked"), data)

	restore := []string{"import", "db", "--file", work + "/db.tar.zst", "--node", kit.Node1}
	adminWant(e, 1, restore, "never overwritten")
	deleteVolume(e, kit.Node2, pv)
	adminWant(e, 0, restore, "on node1 as claim "+e.Namespace+"/db: 30Mi")
	wantText(e, "the claim", describeClaim(e, "db"), claim)
	wantSameVolumes(e, describeOn(e, kit.Node1, kit.DirOf(pv)), data)
	deleteVolume(e, kit.Node1, e.AwaitBound("db"))
	e.AwaitNoHelpers()
	wantNoFiles(e, kit.Node1, e.Base)
}

func TestImportTakesAnyTarAndLeavesNothingOfABadOne(t *testing.T) {
	e := kit.Parallel(t)
	disk := quotaDisk(e)
	e.OnNode(kit.Node2, `btrfs quota enable "$1"`, disk)
	work, limited := t.TempDir(), e.CreateClass(map[string]string{"enforceSize": "true"})
	e.Run("sh", "-ec", `cd "$1"; mkdir in; head -c 3M /dev/urandom >in/f; tar -C in -cf good.tar f; head -c 2M good.tar >cut.tar; gzip -k good.tar
		ln -s .. in/up; tar -C in -cf escape.tar up; tar -C in -rf escape.tar --transform s,f,up/f, f`, "sh", work)
	args := func(file string, more ...string) []string {
		return append(inNamespace(e, "import", "db", "--file", work+"/"+file, "--node", kit.Node2), more...)
	}
	adminWant(e, 1, args("good.tar"), "--size")
	adminWant(e, 1, args("good.tar", "--size", "2Mi", "--class", e.Class), "more than the volume's size")
	adminWant(e, 1, args("escape.tar", "--size", "8Mi", "--class", e.Class), `leads through "up"`)
	adminWant(e, 1, args("cut.tar", "--size", "8Mi", "--class", limited), "cut short")
	wantNoFiles(e, kit.Node2, disk+"/base")
	wantNoLimits(e, disk)
	if len(e.PVs()) > 0 {
		t.Fatal("a failed import has made a PV")
	}
	adminWant(e, 0, args("good.tar.gz", "--size", "8Mi", "--class", limited), "guessed: volume type, access mode")
	e.RunPod("db", "test -s /data/f && ! dd if=/dev/urandom of=/data/more bs=1M count=9 conv=fsync")
	deleteVolume(e, kit.Node2, e.AwaitBound("db"))
	wantNoLimits(e, disk)
}

func TestInterruptedImportMakesNoClaimAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			e, work := kit.Parallel(t).Install(), t.TempDir()
			archive := e.Run("sh", "-ec", `cd "$1"; head -c 3M /dev/urandom >f; tar -c f`, "sh", work)
			command := e.Command(kit.Binary(), inNamespace(e, "import", "db", "--file", "-", "--size", "1Gi", "--node", kit.Node2, "--provisioner-name", e.Provisioner)...)
			command.Stderr = t.Output()
			in, err := command.StdinPipe()
			e.Must(err)
			e.Must(command.Start())
			_, err = io.WriteString(in, archive[:2<<20])
			e.Must(err)
			e.Await("a part of the data", func() error {
				found, _ := filepath.Glob(e.NodePath(kit.Node2, e.Base+"/*/f"))
				return kit.Expect(len(found) == 1, "there is none")
			})
			if found := adminItems(e, "orphans", "--node", kit.Node2); len(found)+len(e.PVs()) > 0 {
				t.Errorf("a running import has a PV, or counts as an orphan: %+v", found)
			}
			if e.Must(command.Process.Signal(signal)); command.Wait() == nil {
				t.Error("it has succeeded")
			}
			e.Await("the part to go", func() error { return kit.Expect(len(e.List(kit.Node2, e.Base)) == 0, "it is there") })
			e.AwaitNoHelpers()
		})
	}
}

// startExport returns once the export waits to open the volume's file "held".
func startExport(e *kit.Env, args ...string) (wait func() kit.Result) {
	result := make(chan kit.Result, 1)
	go func() { result <- admin(e, "", append(inNamespace(e, "export", "db"), args...)...) }()
	var held syscall.Stat_t
	e.Must(syscall.Stat(e.NodePath(kit.Node2, kit.DirOf(e.AwaitBound("db"))+"/held"), &held))
	// A node does not see the lease, since its holder is in no namespace of the node's.
	breaking := regexp.MustCompile(fmt.Sprintf(`BREAKING.*:%d `, held.Ino))
	e.Await("the export to reach the held file", func() error {
		locks, err := os.ReadFile("/proc/locks")
		return kit.Expect(breaking.Match(locks), "it has not: %v", err)
	})
	return func() kit.Result { return <-result }
}

func TestExportSaysThatFilesChangedAndKeepsItsVolume(t *testing.T) {
	e, file := kit.Parallel(t).Install(), t.TempDir()+"/db.tar"
	pv := e.Provision("db", kit.Node2)
	e.Must(os.WriteFile(file, []byte("last night's"), 0o600))
	wantFailed := func(result kit.Result, cause string) {
		t.Helper()
		if result.ExitCode == 0 || !strings.Contains(result.Stderr, cause) || e.Run("sh", "-c", `cat "$1"; ls -A "${1%/*}"`, "sh", file) != "last night'sdb.tar\n" {
			t.Errorf("want a failure with %q that leaves the old file alone, and got %+v", cause, result)
		}
	}
	release := holdFile(e, kit.DirOf(pv)+"/held")
	wait := startExport(e, "--file", file, "--require-consistent")
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/a", "changed")
	release()
	wantFailed(wait(), "files changed")

	release = holdFile(e, kit.DirOf(pv)+"/held")
	wait = startExport(e, "--file", file)
	e.Signal(e.AwaitHelper("export", corev1.PodRunning), "SIGKILL")
	wantFailed(wait(), "export failed on node2")
	release()

	release = holdFile(e, kit.DirOf(pv)+"/held")
	wait = startExport(e, "--file", file)
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/a", "changed again")
	e.DeleteClaim("db")
	e.AwaitEvent(pv.Name, "helper pod helper-pod-export")
	release()
	if result := wait(); result.ExitCode != 0 || !strings.Contains(result.Stderr, "may be inconsistent") {
		t.Errorf("got %+v", result)
	}
	wantText(e, "the exported file", e.Run("tar", "-xOf", file, "./held"), "held")
	e.AwaitPVGone(pv.Name)

	adminWant(e, 0, []string{"import", "db", "--file", file, "--node", kit.Node2}, "Warning: this export may be inconsistent")
	wantText(e, "the PV's annotation", e.AwaitBound("db").Annotations[volume.AnnCopy], "changed")
}

func TestFullDiskIsExportedAndNotImportedTo(t *testing.T) {
	e, file := kit.Parallel(t).Install(), t.TempDir()+"/db.tar"
	e.MountDisk(kit.Node2, e.Base, kit.Tmpfs, "8M")
	e.MountDisk(kit.Node1, e.Base, kit.Tmpfs, "4M")
	pv := e.Provision("db", kit.Node2)
	e.OnNode(kit.Node2, `! cat /dev/zero >"$1/f" 2>/dev/null`, kit.DirOf(pv))
	request(e, "db", "20Mi")
	awaitSize(e, "db", "20Mi")
	e.Await("the metadata file to be rewritten in the block that it has", func() error {
		text := e.OnNode(kit.Node2, `cat "$1"/.local-path-metadata/*/*.json`, e.Base)
		return kit.Expect(strings.Contains(text, `"20Mi"`), "it holds %s", text)
	})
	e.AwaitNoHelpers()
	e.OnNode(kit.Node2, `mount -o remount,ro "$1"`, e.Base)
	request(e, "db", "24Mi")
	awaitSize(e, "db", "24Mi")
	e.AwaitEvent(pv.Name, "MetadataOutdated", "read-only")
	adminWant(e, 0, inNamespace(e, "export", "db", "--file", file))
	adminWant(e, 1, []string{"import", "copy", "--file", file, "--node", kit.Node1}, "the copy needs 8.0 MiB")
	wantNoFiles(e, kit.Node1, e.Base)
}
