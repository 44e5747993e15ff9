//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

func TestAWorkloadsClaimsComeBackTogetherAsTheyWere(t *testing.T) {
	e, work := kit.Parallel(t).Install(), t.TempDir()
	const owner = "meta.helm.sh/release-name"
	archiving := e.CreateClass(map[string]string{"onDelete": "archive"})
	e.CreateClaim("wal", kit.On(kit.Node2), kit.Annotated(owner, "shop"), kit.OfClass(archiving))
	data, wal := e.Provision("data", kit.Node2, kit.Sized("1Mi")), e.AwaitBound("wal")
	e.Kubectl("annotate", "pvc", "data", owner+"=later")
	e.WriteFile(kit.Node2, kit.DirOf(data)+"/f", strings.Repeat("x", 2<<20))
	set := e.NewStatefulSet(map[string]string{"app": "db"}, e.NewPod("db", "data", kit.Idle, kit.Mount("wal", "/wal")))
	set.Spec.Replicas = new(int32(0))
	e.Apply(set)
	adminWant(e, 0, inNamespace(e, "export", "data", "--file", work+"/data.tar"))
	e.Kubectl("delete", "statefulset", set.Name)
	e.DeleteClaim("wal")
	deleteVolume(e, kit.Node2, data)
	e.AwaitPVGone(wal.Name)
	e.AwaitNoHelpers()

	adminWant(e, 0, inNamespace(e, "undelete", "wal", "--node", kit.Node2))
	if got := e.Claim("wal").Annotations; got[owner] != "shop" || got[kit.SelectedNode] != "" {
		t.Errorf("the undeleted claim has the annotations %q", got)
	}
	// By itself, the claim would go to the node with more space.
	e.Provision("large", kit.Node2, kit.Sized("100Gi"))
	result := admin(e, "", "import", "data", "--file", work+"/data.tar")
	if result.ExitCode != 0 || !strings.Contains(result.Stderr, "more than the claim's request of 1Mi") {
		t.Errorf("importing more than the request: %+v", result)
	}
	if result.ExitCode != 0 {
		adminWant(e, 0, []string{"import", "data", "--file", work + "/data.tar", "--size", "4Mi"})
	}
	pv, claim := e.AwaitBound("data"), e.Claim("data")
	got := fmt.Sprint(kit.NodeOf(pv), " ", claim.Spec.Resources.Requests.Storage(), " ", claim.Annotations[owner], " ", len(e.ReadFile(kit.NodeOf(pv), kit.DirOf(pv)+"/f")))
	wantText(e, "the imported claim", got, "node2 1Mi later 2097152")
}

func TestAClaimMadeDuringItsImportGetsTheDataAndItsPolicy(t *testing.T) {
	e, work := kit.Parallel(t).Install(), t.TempDir()
	archive := e.Run("sh", "-ec", `cd "$1"; head -c 3M /dev/urandom >f; tar -c f`, "sh", work)
	command := e.Command(kit.Binary(), inNamespace(e, "import", "db", "--file", "-", "--size", "16Mi", "--node", kit.Node2, "--provisioner-name", e.Provisioner)...)
	command.Stderr = t.Output()
	in, err := command.StdinPipe()
	e.Must(err)
	e.Must(command.Start())
	defer in.Close()
	_, err = io.WriteString(in, archive[:2<<20])
	e.Must(err)
	e.AwaitHelper("import", corev1.PodRunning)
	// As for a StatefulSet's pod that the scheduler has sent to the other node.
	e.CreateClaim("db", kit.On(kit.Node1))
	e.Await("the controller to answer the claim", func() error {
		told := strings.Contains(fmt.Sprint(e.Events("db")), "is importing this claim's data")
		return kit.Expect(told || e.Claim("db").Spec.VolumeName != "", "it has not")
	})
	_, err = io.WriteString(in, archive[2<<20:])
	e.Must(err)
	e.Must(in.Close())
	e.Must(command.Wait())
	pv := e.AwaitBound("db")
	if len(e.ReadFile(kit.Node2, kit.DirOf(pv)+"/f")) != 3<<20 || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		t.Errorf("the claim has the PV %+v", pv.Spec)
	}
}

func TestAnImportedClaimThatNoControllerSawIsDeleted(t *testing.T) {
	e, work := kit.Parallel(t).Install(kit.WithoutLeaderElection()), t.TempDir()
	// The API server records a program's name as the maker of an object.
	plugin := filepath.Join(work, "kubectl-local_path")
	e.Must(os.Symlink(kit.Binary(), plugin))
	e.Run("sh", "-ec", `cd "$1"; echo data >f; tar -cf f.tar f`, "sh", work)
	e.KillController()
	e.Run(plugin, inNamespace(e, "import", "db", "--file", work+"/f.tar", "--size", "16Mi", "--node", kit.Node2, "--provisioner-name", e.Provisioner)...)
	pv := e.AwaitBound("db")
	e.DeleteClaim("db")
	e.Await("the PV to be released", func() error {
		return kit.Expect(e.PV(pv.Name).Status.Phase == corev1.VolumeReleased, "it is not")
	})
	e.StartController()
	e.AwaitPVGone(pv.Name)
	wantNoFiles(e, kit.Node2, e.Base)
}

func TestAnImportKeepsNOCOWAndSaysWhatItDrops(t *testing.T) {
	e, file := kit.Parallel(t).Install(), t.TempDir()+"/db.tar"
	e.MountDisk(kit.Node2, e.Base, kit.Btrfs, "200M")
	e.MountDisk(kit.Node1, e.Base, kit.Ext4, "32M")
	source := kit.DirOf(e.Provision("db", kit.Node2))
	e.OnNode(kit.Node2, `cd "$1" && mkdir dir && echo data >dir/cow && chattr +C dir && echo data >dir/nocow && touch dir/empty &&
		fallocate --keep-size --length 4M dir/nocow && echo data >locked && chattr +i locked`, source)
	exported := admin(e, "", inNamespace(e, "export", "db", "--file", file)...)
	e.OnNode(kit.Node2, `chattr -i "$1/locked"`, source)
	if exported.ExitCode != 0 || !strings.Contains(exported.Stderr, "immutable flag (chattr +i) of 1 file") {
		t.Errorf("the export: %+v", exported)
	}
	const describe = `cd "$1" && lsattr -d dir dir/* && echo "$(($(stat -c %b dir/nocow) >= 8000))"`
	adminWant(e, 0, []string{"import", "same", "--file", file, "--node", kit.Node2}, "lacks the immutable flag (chattr +i) of 1 file.")
	adminWant(e, 0, []string{"import", "other", "--file", file, "--node", kit.Node1}, "NOCOW flag (chattr +C) of 3 files")
	wantText(e, "the flags and the space", e.OnNode(kit.Node2, describe, kit.DirOf(e.AwaitBound("same"))), strings.TrimSpace(e.OnNode(kit.Node2, describe, source)))
}
