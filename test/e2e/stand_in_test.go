//go:build e2e

package e2e

import (
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

func awaitStandInLabels(e *kit.Env, pv string) {
	e.T.Helper()
	e.Await("the labels of "+pv, func() error {
		labels := e.PV(pv).Labels
		return kit.Expect(labels["local.path.provisioner/stand-in"] != "" && labels["velero.io/exclude-from-backup"] == "true", "it has %v", labels)
	})
}

func TestRecordOfAMoveIsNeverReclaimed(t *testing.T) {
	m := beginHeldMove(kit.Parallel(t), kit.Node2, kit.Node1)
	for _, phase := range heldPhases {
		m.reach(phase)
	}
	for _, pv := range m.PVs() {
		setPolicy(m.Env, pv.Name, corev1.PersistentVolumeReclaimDelete)
	}
	m.WriteFile(m.from, kit.DirOf(m.pv)+"/f", "precious")
	record := volume.MovePVName(m.pv.Name)
	m.Part("the record", func() {
		m.Await("the record's policy to be put back", func() error {
			policy := m.PV(record).Spec.PersistentVolumeReclaimPolicy
			return kit.Expect(policy == corev1.PersistentVolumeReclaimRetain, "it is %s", policy)
		})
		awaitStandInLabels(m.Env, record)
	})
	m.releaseAll()
	m.AwaitEvent("db", "Normal Moved")
	m.wantOnly(m.to, m.from)
	wantKept(m.Env, kit.DirOf(m.pv)+"/f", "precious")
}

func TestSavedRecordOfAMoveThatIsOverGoes(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	dir := provisionFilled(e, map[string]kit.ClaimOption{"db": kit.OfClass(e.Class)})["db"]
	beginFencedMove(e, "db")
	record := recordName(e, "db")
	saved := e.Kubectl("get", "pv", record, "-o", "yaml")
	e.DeletePod("db")
	e.AwaitEvent("db", "Normal Moved")
	applyAgain := func(node string) {
		t.Helper()
		e.AwaitPVGone(record)
		e.WriteFile(node, dir+"/f", "newest on "+node)
		pv := e.AwaitBound("db")
		create(e, saved)
		e.AwaitPVGone(record)
		wantServed(e, "db", node, "newest on "+node)
		if e.AwaitBound("db").UID != pv.UID {
			t.Error("the volume's PV was replaced")
		}
	}
	applyAgain(kit.Node1)
	// Now the record is right again about where the volume is. The old path is free once no PV stands for it.
	e.Await("the old directory to be given up", func() error {
		held := slices.ContainsFunc(e.PVs(), func(pv corev1.PersistentVolume) bool { return kit.NodeOf(&pv) == kit.Node2 && kit.DirOf(&pv) == dir })
		return kit.Expect(!held, "a PV has it")
	})
	e.AwaitNoHelpers()
	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node2, "--yes"))
	applyAgain(kit.Node2)
	deleteVolume(e, kit.Node2, e.AwaitBound("db"))
}

// releasedArchivePV returns the PV that the first release with moves stored for the archive of a volume.
func releasedArchivePV(of *corev1.PersistentVolume, dir string) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "archive-" + of.Name, Annotations: maps.Clone(of.Annotations)}, Spec: *of.Spec.DeepCopy()}
	delete(pv.Annotations, volume.AnnOnDelete)
	pv.Annotations[volume.AnnPurgeAfter] = time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	pv.Spec.Local.Path, pv.Spec.PersistentVolumeReclaimPolicy = dir, corev1.PersistentVolumeReclaimRetain
	return pv
}

// Velero restores a PV with the policy Retain without its claim's UID, and a claim without its volume's name.
func TestNoClaimBindsToThePVOfAnArchive(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithoutLeaderElection())
	timed := kit.OfClass(e.CreateClass(map[string]string{"onDelete": "archive", "archiveFor": "1h"}))
	untimed := kit.OfClass(e.CreateClass(map[string]string{"onDelete": "archive"}))
	classes := map[string]kit.ClaimOption{"new": timed, "released": untimed, "released-and-restored": untimed}
	provisionFilled(e, classes)
	pvs := map[string]*corev1.PersistentVolume{}
	for claim := range classes {
		pvs[claim] = e.AwaitBound(claim)
	}
	e.Kubectl("delete", "pvc", "--all")
	for _, pv := range pvs {
		e.AwaitPVGone(pv.Name)
	}
	archiveOf := func(claim string) string {
		return e.Base + "/.archive/" + pvs[claim].Name + "_" + e.Namespace + "_" + claim
	}
	e.KillController()
	restored := releasedArchivePV(pvs["released-and-restored"], archiveOf("released-and-restored"))
	restored.Spec.ClaimRef.UID, restored.Spec.ClaimRef.ResourceVersion = "", ""
	e.Apply(releasedArchivePV(pvs["released"], archiveOf("released")), restored)
	e.StartController()

	for claim, class := range classes {
		standIn := "archive-" + pvs[claim].Name
		e.Part(claim+" is labelled", func() { awaitStandInLabels(e, standIn) })
		e.Part(claim+" is not bound", func() {
			patchPV(e, standIn, `{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}`)
			if pv := e.Provision(claim, kit.Node2, class); pv.Name == standIn {
				e.T.Fatalf("the claim is bound to %s", pv.Name)
			}
			// Nor does any other claim of the class get it once it refers to none.
			patchPV(e, standIn, `{"spec":{"claimRef":null}}`)
			e.CreateClaim(claim+"-other", class)
			e.RunPod(claim+"-other", "test ! -e /data/f", kit.ScheduledOn(kit.Node2))
		})
		e.Part(claim+" is purged", func() {
			wantFile(e, kit.Node2, archiveOf(claim)+"/f", claim)
			e.Kubectl("annotate", "--overwrite", "pv", standIn, volume.AnnPurgeAfter+"=2000-01-01T00:00:00Z")
			e.AwaitRemoved(kit.Node2, archiveOf(claim))
		})
	}
}
