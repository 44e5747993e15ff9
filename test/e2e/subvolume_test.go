//go:build e2e

package e2e

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

const snapshotDir = ".local-path-snapshots"

func subvolumeClass(e *kit.Env) kit.ClaimOption {
	return kit.OfClass(e.CreateClass(map[string]string{"subvolume": "true"}))
}

// countInStep keeps z at a, or one behind. A copy file by file reads the two far apart.
const countInStep = `cd /data; mkdir m; for i in $(seq 300); do echo >m/$i; done
i=1000000; while i=$((i+1)); do for f in a z; do echo $i | dd of=$f conv=notrunc,fsync 2>/dev/null; done; usleep 10000; done`

func TestSnapshotClonesKeepAnInvariantOfTwoFiles(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithEnv("HELPERS_PER_NODE", "24"))
	e.MountDisk(kit.Node2, e.Base, kit.Btrfs, "400M")
	subvolumes := subvolumeClass(e)
	source := e.Provision("source", kit.Node2, subvolumes)
	// On a busy machine, a pass over a few bytes can fit between two writes.
	e.OnNode(kit.Node2, `head -c 64M /dev/urandom >"$1/large"`, kit.DirOf(source))
	e.CreatePod("writer", "source", countInStep)
	awaitFile(e, kit.DirOf(source)+"/z")
	// Most are snapshots themselves. The others are read from one, on the same disk or from another node.
	names := numbered("copy", 20)
	for i, name := range names {
		options := [][]kit.ClaimOption{{kit.On(kit.Node2)}, {kit.On(kit.Node1)}, {kit.On(kit.Node2), subvolumes}}[min(i/3, 2)]
		e.CreateClaim(name, append(options, cloneOfSource)...)
	}
	seen := map[int]bool{}
	for _, name := range names {
		pv := e.AwaitBound(name)
		number := func(file string) int {
			n, err := strconv.Atoi(strings.TrimSpace(e.ReadFile(kit.NodeOf(pv), kit.DirOf(pv)+file)))
			e.Must(err)
			return n
		}
		a, z := number("/a"), number("/z")
		if seen[a] = true; a != z && a != z+1 || pv.Annotations[volume.AnnCopy] != "snapshot" {
			t.Errorf("%s has %d and %d, and the annotation %q", name, a, z, pv.Annotations[volume.AnnCopy])
		}
	}
	if len(seen) < 5 {
		t.Errorf("the writer was hardly running: the clones show %v", seen)
	}
	e.AwaitEvent(names[0], "Normal Copied", "from a snapshot")
	if made := e.OnNode(kit.Node2, `btrfs subvolume list -s "$1"`, e.Base); strings.Count(made, "\n") != 14 || e.Exists(kit.Node2, e.Base+"/"+snapshotDir) {
		t.Errorf("want 14 clones that are snapshots, and no other snapshot:\n%s", made)
	}
	deleteVolume(e, kit.Node2, e.AwaitBound(names[19]))
}

func TestSnapshotOfALimitedVolumeGetsItsOwnLimit(t *testing.T) {
	e := kit.Parallel(t)
	disk := quotaDisk(e)
	e.OnNode(kit.Node2, `btrfs quota enable "$1"`, disk)
	limited := kit.OfClass(e.CreateClass(map[string]string{"enforceSize": "true"}))
	source := e.Provision("source", kit.Node2, limited)
	fillVolume(e, kit.DirOf(source))
	pv := e.Provision("copy", kit.Node2, limited, cloneOfSource, kit.Sized("24Mi"))
	wantSameVolumes(e, describeVolume(e, kit.DirOf(pv)), describeVolume(e, kit.DirOf(source)))
	wantText(e, "the copy's annotation", pv.Annotations[volume.AnnCopy], "snapshot")
	e.RunPod("copy", "dd if=/dev/zero of=/data/a bs=1M count=18 conv=fsync && ! dd if=/dev/zero of=/data/b bs=1M count=9 conv=fsync", kit.AsRoot)

	// A snapshot would show a subvolume inside the volume as empty.
	e.OnNode(kit.Node2, `btrfs subvolume create "$1/inner" && echo deep >"$1/inner/f"`, kit.DirOf(source))
	nested := e.Provision("nested", kit.Node2, limited, cloneOfSource)
	wantFile(e, kit.Node2, kit.DirOf(nested)+"/inner/f", "deep")
	wantText(e, "the nested copy's annotation", nested.Annotations[volume.AnnCopy], "unchanged")
	e.OnNode(kit.Node2, `btrfs subvolume delete -c "$1/inner" && btrfs subvolume sync "$1"`, kit.DirOf(source))

	// As a killed helper would leave it.
	left := disk + "/base/" + snapshotDir + "/left"
	e.OnNode(kit.Node2, `mkdir "${2%/*}" && btrfs subvolume snapshot "$1" "$2"`, kit.DirOf(source), left)
	adminWant(e, 0, []string{"orphans", "--node", kit.Node2}, left)
	for _, pv := range []string{"nested", "copy", "source"} {
		deleteVolume(e, kit.Node2, e.AwaitBound(pv))
	}
	wantNoFiles(e, kit.Node2, disk+"/base")
}

func TestCloneOfAChangingVolumeSaysSo(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.CreateClaim("not-btrfs", kit.On(kit.Node2), subvolumeClass(e))
	source := e.Provision("source", kit.Node2)
	e.AwaitEvent("not-btrfs", "Warning", "is not btrfs")
	e.DeleteClaim("not-btrfs")

	release := holdFile(e, kit.DirOf(source)+"/held")
	e.WriteFile(kit.Node2, kit.DirOf(source)+"/a", "before")
	claim := e.CreateClaim("settles", cloneOfSource, kit.On(kit.Node2))
	awaitFile(e, usualDir(e, claim)+"/a")
	e.WriteFile(kit.Node2, kit.DirOf(source)+"/a", "after")
	release()
	pv := e.AwaitBound("settles")
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/a", "after")
	wantText(e, "the annotation", pv.Annotations[volume.AnnCopy], "unchanged")

	e.CreatePod("writer", "source", "while true; do echo x >/data/busy; usleep 2000; done")
	awaitFile(e, kit.DirOf(source)+"/busy")
	wantText(e, "the annotation", e.Provision("busy", kit.Node1, cloneOfSource).Annotations[volume.AnnCopy], "changed")
	e.AwaitEvent("busy", "Warning InconsistentCopy")
}

func TestPostgreSQLRecoversFromAnExportAfterItsNodeIsDestroyed(t *testing.T) {
	bin, file := postgres(t), filepath.Join(t.TempDir(), "db.tar.zst")
	e := kit.Exclusive(t).Install()
	for _, node := range []string{kit.Node1, kit.Node2} {
		e.MountDisk(node, e.Base, kit.Btrfs, "600M")
	}
	e.Provision("data", kit.Node2, subvolumeClass(e), kit.Sized("400Mi"))
	startPostgres(e, bin, "/data")
	db := awaitPostgres(e, bin, kit.Node2)
	defer db.startLoad(nil).Process.Kill() //nolint:errcheck // It ends with the node.
	committed := db.transactions()
	adminWant(e, 0, inNamespace(e, "export", "data", "--file", file, "--require-consistent"), "from a snapshot")
	if db.transactions() == committed || e.Exists(kit.Node2, e.Base+"/"+snapshotDir) {
		t.Error("the load has stopped, or the snapshot is left")
	}

	e.DeleteNode(kit.Node2)
	e.PowerOff(kit.Node2)
	e.Kubectl("delete", "statefulset/postgres", "pod/postgres-0", "--force", "--ignore-not-found")
	e.Kubectl("delete", "pvc/data")
	adminWant(e, 0, []string{"import", "data", "--file", file}, "on node1")
	startPostgres(e, bin, "/data")
	awaitPostgres(e, bin, kit.Node1).wantSound(committed)
}
