//go:build e2e

package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

func TestGroupsComeBackTogetherOrNotAtAll(t *testing.T) {
	e, work := kit.Parallel(t).Install(), t.TempDir()
	for claim, node := range map[string]string{"data": kit.Node2, "wal": kit.Node2, "site": kit.Node1} {
		e.CreateClaim(claim, kit.On(node), labelled("app", claim))
	}
	described := map[string]string{}
	for _, claim := range []string{"data", "wal"} {
		fillVolume(e, kit.DirOf(e.AwaitBound(claim)))
		described[claim] = describeVolume(e, kit.DirOf(e.AwaitBound(claim)))
	}
	e.WriteFile(kit.Node1, kit.DirOf(e.AwaitBound("site"))+"/f", "site")
	e.CreateClaim("unbound")
	e.StartPod("db", "data", kit.Mount("wal", "/wal"))

	adminWant(e, 0, inNamespace(e, "export", "--all", "--file", work+"/all.tar", "--require-consistent"),
		"Exported claims "+e.Namespace+"/data, "+e.Namespace+"/wal:", "Exported claim "+e.Namespace+"/site:", "unbound has no volume")
	adminWant(e, 0, inNamespace(e, "export", "-l", "app=wal", "--file", work+"/wal.tar"), "Warning: pod "+e.Namespace+"/db uses claim "+e.Namespace+"/wal together with")
	e.Must(os.MkdirAll(e.NodePath(kit.Node1, e.Dir+"/unpacked"), 0o755))
	wantText(e, "what GNU tar says", e.Try("", "tar", "--extract", "--xattrs", "--file", work+"/all.tar", "--directory", e.NodePath(kit.Node1, e.Dir+"/unpacked")).Output(), "")
	wantText(e, "the folders", strings.Join(e.List(kit.Node1, e.Dir+"/unpacked"), " "), "data site wal")
	wantSameVolumes(e, describeOn(e, kit.Node1, e.Dir+"/unpacked/wal"), described["wal"])

	other := e.Unique("other")
	e.CreateNamespace(other)
	adminWant(e, 1, []string{"import", "--file", work + "/all.tar"}, "exists already", "--replace")
	e.Run("sh", "-c", `head -c -1100 "$1/all.tar" >"$1/cut.tar"`, "sh", work)
	before := slices.Concat(e.List(kit.Node1, e.Base), e.List(kit.Node2, e.Base))
	adminWant(e, 1, []string{"import", "--file", work + "/cut.tar", "-n", other}, "nothing was imported", "cut short")
	if after := slices.Concat(e.List(kit.Node1, e.Base), e.List(kit.Node2, e.Base)); !slices.Equal(after, before) {
		t.Errorf("a failed import has left %q, where there was %q", after, before)
	}
	importWithAClaimMadeMeanwhile(e, work+"/all.tar", other)
	nodes := map[string]string{}
	for _, pv := range e.PVs() {
		if claim := pv.Spec.ClaimRef; claim.Namespace == other {
			if nodes[claim.Name] = kit.NodeOf(&pv); claim.Name == "site" {
				wantFile(e, kit.NodeOf(&pv), kit.DirOf(&pv)+"/f", "site")
			} else {
				wantSameVolumes(e, describeOn(e, kit.NodeOf(&pv), kit.DirOf(&pv)), described[claim.Name])
			}
		}
	}
	if len(nodes) != 3 || nodes["data"] != nodes["wal"] || nodes["data"] == nodes["site"] {
		t.Errorf("the claims are on %v", nodes)
	}
}

// importWithAClaimMadeMeanwhile makes the file's last claim, as its workload would, while the first is being filled.
func importWithAClaimMadeMeanwhile(e *kit.Env, file, namespace string) {
	archive, err := os.ReadFile(file)
	e.Must(err)
	command := e.Command(kit.Binary(), "import", "--file", "-", "-n", namespace, "--provisioner-name", e.Provisioner)
	command.Stdout, command.Stderr = e.T.Output(), e.T.Output()
	in, err := command.StdinPipe()
	e.Must(errors.Join(err, command.Start()))
	_, err = in.Write(archive[:len(archive)/3])
	e.Must(err)
	e.AwaitHelper("import", corev1.PodRunning)
	early := e.NewClaim("site", kit.On(kit.Node1))
	early.Namespace = namespace
	e.Apply(early)
	e.Await("the claim to be held back", func() error {
		return kit.Expect(strings.Contains(e.Kubectl("get", "events", "-n", namespace), "importing this claim's data with that of others"), "no event says so")
	})
	_, err = in.Write(archive[len(archive)/3:])
	e.Must(errors.Join(err, in.Close(), command.Wait()))
}

func TestPostgreSQLOnTwoClaimsIsExportedUnderLoadAndPutBackInPlace(t *testing.T) {
	bin, file := postgres(t), t.TempDir()+"/pg.tar.zst"
	e := kit.Exclusive(t).InstallWithPauses()
	e.MountDisk(kit.Node2, e.Base, kit.Ext4, "1G")
	for _, claim := range []string{"data", "wal"} {
		e.CreateClaim(claim, kit.On(kit.Node2), kit.Sized("300Mi"), kit.Annotated(wire.AnnMaxPause, "30s"))
	}
	startPostgres(e, bin, "/wal", kit.Mount("wal", "/wal"))
	db := awaitPostgres(e, bin, kit.Node2)
	load := db.startLoad(nil)
	committed, uid, old := db.transactions(), e.Claim("data").UID, kit.DirOf(e.AwaitBound("data"))
	adminWant(e, 0, inNamespace(e, "export", "statefulset/postgres", "--file", file, "--require-consistent"), "its workload was paused for")
	e.Must(load.Process.Kill())
	db.run("psql", "-c", "drop table pgbench_accounts")
	e.WriteFile(kit.Node2, old+"/after", "the export")

	adminWant(e, 1, []string{"import", "--file", file, "--replace"}, `Type "yes"`, "nothing was replaced")
	adminWant(e, 0, []string{"import", "--file", file, "--replace", "--yes"}, "is retired, and kept")
	awaitPostgres(e, bin, kit.Node2).wantSound(committed)
	e.AwaitRemoved(kit.Node2, old)
	e.AwaitNoHelpers()
	copies := allCopies(e, "data")
	if len(copies) != 2 || !copies[0].InUse || copies[1].Role != string(wire.Retired) || e.Claim("data").UID != uid {
		t.Fatalf("the copies are %+v, and the claim was %s", copies, uid)
	}
	wantFile(e, kit.Node2, copies[1].Path+"/after", "the export")

	back := inNamespace(e, "promote", "data", "--node", kit.Node2, "--path", copies[1].Path)
	adminWant(e, 0, append(back, "--dry-run"), "Warning: claim "+e.Namespace+"/wal is used by the same pods")
	adminWant(e, 0, append(back, "wal", "--path", allCopies(e, "wal")[1].Path, "--yes"))
	wantFile(e, kit.Node2, kit.DirOf(e.AwaitBound("data"))+"/after", "the export")
	wantText(e, "the table that was dropped", awaitPostgres(e, bin, kit.Node2).run("psql", "-Atc", "select to_regclass('pgbench_accounts') is null"), "t")
}

func TestEachClaimOfAnInconsistentGroupIsMarkedWhenItReplacesAnother(t *testing.T) {
	e, file := kit.Parallel(t).InstallWithMoves(), t.TempDir()+"/db.tar"
	for _, claim := range []string{"data", "wal"} {
		e.CreateClaim(claim, kit.On(kit.Node2))
	}
	e.CreatePod("db", "data", "trap exit TERM; while :; do echo >>/wal/log; usleep 1000; done", kit.Mount("wal", "/wal"))
	e.AwaitRunning("db")
	adminWant(e, 0, inNamespace(e, "export", "pod/db", "--file", file), "may be inconsistent")
	adminWant(e, 0, []string{"import", "--file", file, "--replace", "--yes"}, "/data: Warning: this export may be inconsistent")
	for _, claim := range []string{"data", "wal"} {
		wantText(e, "the mark of "+claim, e.AwaitBound(claim).Annotations[volume.AnnCopy], string(wire.Changed))
	}
}

func TestReplaceKeepsTheLimitAndWorksWithoutTheOldNode(t *testing.T) {
	e, work := kit.Exclusive(t), t.TempDir()
	for _, node := range []string{kit.Node1, kit.Node2} {
		e.MountDisk(node, e.Base, kit.Btrfs, "200M")
		e.OnNode(node, `btrfs quota enable "$1"`, e.Base)
	}
	e.InstallWithMoves(kit.WithEnv("ALLOW_QUOTAS", "true"))
	old := e.Provision("db", kit.Node2, kit.OfClass(e.CreateClass(map[string]string{"enforceSize": "true"})), kit.Sized("8Mi"))
	e.WriteFile(kit.Node2, kit.DirOf(old)+"/f", "saved")
	adminWant(e, 0, inNamespace(e, "export", "db", "--file", work+"/db.tar"))
	e.WriteFile(kit.Node2, kit.DirOf(old)+"/f", "damaged")
	replace := []string{"import", "db", "-n", e.Namespace, "--replace", "--yes", "--file"}

	e.Run("sh", "-ec", `cd "$1"; head -c 12M /dev/urandom >f; tar -cf large.tar f`, "sh", work)
	adminWant(e, 1, append(replace, work+"/large.tar"), "nothing was replaced")
	wantFile(e, kit.Node2, kit.DirOf(old)+"/f", "damaged")
	if copies := allCopies(e, "db"); len(copies) != 1 {
		t.Errorf("a failed import has left %+v", copies)
	}

	e.DeleteNode(kit.Node2)
	e.PowerOff(kit.Node2)
	adminWant(e, 1, append(replace, work+"/db.tar"), "name another with --node")
	adminWant(e, 0, append(replace, work+"/db.tar", "--node", kit.Node1))
	if now := e.AwaitBound("db"); kit.NodeOf(now) != kit.Node1 || now.Annotations[volume.AnnLimit] == "" {
		t.Fatalf("the PV is on %s, and has %v", kit.NodeOf(now), now.Annotations)
	}
	wantText(e, "the data", e.RunPod("db", "cat /data/f; ! dd if=/dev/urandom of=/data/more bs=1M count=9 conv=fsync 2>/dev/null"), "saved")
}
