//go:build e2e

package e2e

import (
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

// wantPurgeRows runs a purge, and checks the claim, the kind and the possible loss in each row of its table.
func wantPurgeRows(e *kit.Env, args []string, want ...string) {
	e.T.Helper()
	var got []string
	for line := range strings.Lines(adminWant(e, 0, args).Stdout) {
		if row, ours := strings.CutPrefix(line, e.Namespace+"/"); ours {
			cells := strings.Fields(row)
			got = append(got, cells[0]+" "+cells[1]+" "+cells[5])
		}
	}
	if !slices.Equal(got, want) {
		e.T.Fatalf("the rows are %q, want %q", got, want)
	}
}

// awaitRetired returns the PV for the purge of what a claim has left on node2, once nothing else has that directory.
func awaitRetired(e *kit.Env, claim string) *corev1.PersistentVolume {
	e.T.Helper()
	pv := awaitArchivePV(e, e.Claim(claim).Spec.VolumeName)
	e.AwaitPVGone(strings.TrimPrefix(pv.Name, volume.ArchivePVName("")))
	e.AwaitPVGone(recordName(e, claim))
	e.AwaitNoHelpers()
	return pv
}

func TestPurgeRemovesWhatItShowsAndKeepsALastCopy(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves(kit.WithConfig("teardown", `echo "$VOL_DIR" >>"$VOL_BASE/.log"`+"\n"+deleteLine))
	dirs := provisionFilled(e, map[string]kit.ClaimOption{
		"moved":   kit.OfClass(e.Class),
		"timed":   kit.OfClass(e.CreateClass(map[string]string{"onDelete": "archive", "archiveFor": "168h"})),
		"untimed": kit.OfClass(e.CreateClass(map[string]string{"onDelete": "archive"})),
	})
	deleted := []*corev1.PersistentVolume{e.AwaitBound("timed"), e.AwaitBound("untimed")}
	e.DeleteClaim("timed")
	e.DeleteClaim("untimed")
	adminWant(e, 0, moveArgs(e, "moved", "--to-node", "auto", "--yes"), "is now at "+dirs["moved"]+" on "+kit.Node1)
	for _, pv := range deleted {
		e.AwaitPVGone(pv.Name)
	}
	retired := awaitRetired(e, "moved")

	wantPurgeRows(e, inNamespace(e, "purge", "--all", "--dry-run"), "moved retired-copy nothing", "timed archive claim", "untimed archive claim")

	// While the volume cannot be seen, its old copy stays and the archives go.
	e.OnNode(kit.Node1, `mv "$1" "$2"`, dirs["moved"], e.Dir+"/away")
	adminWant(e, 1, inNamespace(e, "purge", "--node", kit.Node2, "--yes"), kit.DirOf(retired)+" on node2 is kept", "may be all that is left of its volume")
	wantFile(e, kit.Node2, kit.DirOf(retired)+"/f", "moved")
	if left := e.List(kit.Node2, e.Base+"/.archive"); len(left) != 1 || len(e.PVs()) != 2 {
		t.Fatalf("the archive holds %q, and there are %d PVs", left, len(e.PVs()))
	}

	e.OnNode(kit.Node1, `mv "$2" "$1"`, dirs["moved"], e.Dir+"/away")
	if result := admin(e, "yes\n", inNamespace(e, "purge", "moved")...); result.ExitCode != 0 {
		t.Fatalf("%+v", result)
	}
	wantNoFiles(e, kit.Node2, e.Base)
	wantKept(e, dirs["moved"]+"/f", "moved")
	if teardowns := strings.Fields(e.ReadFile(kit.Node2, e.Base+"/.log")); len(teardowns) != 3 || len(e.PVs()) != 1 {
		t.Errorf("the teardown ran on %q, and there are %d PVs", teardowns, len(e.PVs()))
	}
}

func TestPurgeFreesAFullDiskAndGivesUpAGoneNode(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves(kit.WithEnv("NODE_GONE_GRACE", "1s"))
	e.AttachDisk(kit.Node2, e.Base, kit.Ext4, "16M")
	dir := provisionFilled(e, map[string]kit.ClaimOption{"db": kit.OfClass(e.Class)})["db"]
	// Writes stop a little short of the end, and directories take the last blocks.
	e.OnNode(kit.Node2, `cd "$1/lost+found"; ! cat /dev/zero >>filler; sync -f .; while mktemp -d -p . >/dev/null; do :; done`, e.Base)
	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--yes"))
	retired := awaitRetired(e, "db")
	wantText(e, "the old copy's place", kit.DirOf(retired), dir)

	// This is what an earlier move would have left on a node that has been deleted since.
	earlier, gone := volume.RetiredPVName(e.Claim("db").Spec.VolumeName, "gone"), e.Unique("gone")
	lost := &corev1.PersistentVolume{Spec: *retired.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Name: volume.ArchivePVName(earlier), Labels: retired.Labels, Annotations: retired.DeepCopy().Annotations,
	}}
	lost.Annotations[volume.AnnNode], lost.Spec.Local.Path = gone, path.Join(e.Base, ".archive", earlier)
	lost.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values = []string{gone}
	e.Apply(lost)

	adminWant(e, 0, inNamespace(e, "purge", "db", "--yes"), dir+" on node2 removed", "<node-gone>", "PV "+lost.Name+" goes once")
	e.AwaitEvent(lost.Name, "DataNotWiped")
	e.AwaitPVGone(lost.Name)
	if e.Exists(kit.Node2, dir) || len(e.PVs()) != 1 {
		t.Errorf("the old copy is still there, or there are %d PVs", len(e.PVs()))
	}
	wantKept(e, dir+"/f", "db")
}

func TestDoctorEndsWithWhatIsOffAndWhichClaimsLackACopy(t *testing.T) {
	e := kit.Parallel(t).InstallWithSnapshots()
	provisionFilled(e, map[string]kit.ClaimOption{"saved": kit.OfClass(e.Class), "bare": kit.OfClass(e.Class)})
	e.TakeSnapshot("first", "saved")
	bare, saved := e.Namespace+"/bare", e.Namespace+"/saved"

	out := adminWant(e, 0, []string{"doctor", "--node", kit.Node2}, "component deploy/standby", "archives ("+e.Class+")",
		"Claims with no snapshot (1 of 2): "+bare+"\n").Stdout
	if strings.Contains(out, "deploy/snapshots") || !strings.HasSuffix(out, "Claims with no backup (2 of 2): "+bare+", "+saved+"\n") {
		t.Error("it takes snapshots for switched off, or does not end with the claims that have no backup")
	}
	for want, words := range map[string][]string{"bare\nsaved\n:": {"purge", ""}, "first\n:": {"rollback", "saved", "--to", ""}} {
		line := slices.Concat([]string{"__complete", words[0], "-n", e.Namespace}, words[1:])
		if got := e.Run(kit.Binary(), line...); !strings.HasPrefix(got, want) {
			t.Errorf("%q offers %q, want %q", words, got, want)
		}
	}
}
