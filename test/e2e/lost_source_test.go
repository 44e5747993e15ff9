//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

// awaitCopyKept awaits the event that says how old and how consistent a move's copy is, and returns it.
func awaitCopyKept(e *kit.Env, claim, dir string) string {
	e.T.Helper()
	message := awaitWarningKeeping(e, claim, "CopyKept", dir+"/f", claim)
	for _, fact := range []string{`\d\d:\d\d| ago`, `consistent|one instant`} {
		if !regexp.MustCompile(fact).MatchString(message) {
			e.T.Errorf("the event has nothing like %q", fact)
		}
	}
	return message
}

// provisionUnrecorded is provisionFilled for a hostPath volume without a metadata file. Only its age tells such a
// volume's directory from one that is made later, so it returns once that is more than clocks may differ by.
func provisionUnrecorded(e *kit.Env, claim string) (dir string) {
	e.T.Helper()
	pv := e.PV(earlierVolume(e, claim, func(*corev1.PersistentVolume) {}).Name)
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/f", claim)
	e.Await("the volume to age", func() error { return kit.Expect(time.Since(pv.CreationTimestamp.Time) > 3*time.Second, "it is new") })
	return kit.DirOf(pv)
}

func TestCopyIsKeptWhenItsSourceNodeIsLost(t *testing.T) {
	e := kit.Exclusive(t).InstallWithMoves(gatedSetup(), kit.WithEnv("NODE_GONE_GRACE", "1s"))
	openGate(e, kit.Node2)
	dir := provisionFilled(e, map[string]kit.ClaimOption{"db": kit.OfClass(e.Class)})["db"]
	beginWaitingMoves(e, "db")
	e.LoseNode(kit.Node2)
	// Kubernetes would do this itself, a minute later.
	e.Kubectl("delete", "pod", "db", "--force", "--wait=false")

	advice := awaitCopyKept(e, "db", dir)
	if result := e.AwaitEvent("db", "Warning MoveFailed").Message; regexp.MustCompile(`stays at \S+ on node2`).MatchString(result) {
		t.Errorf("the volume is said to stay on a node that is gone: %s", result)
	}
	e.Await("the PVs of the move to go", func() error { return kit.Expect(len(e.PVs()) == 1, "there are %d PVs", len(e.PVs())) })
	if kept := listCopies(e, "db", kit.Node1)[kit.Node1]; kept.Role != "incoming" || kept.InUse || kept.ReadAt.IsZero() || kept.Consistency == "" {
		t.Errorf("the copy is listed as %+v", kept)
	}
	promoteAsAdvised(e, advice)
	wantServed(e, "db", kit.Node1, "db")

	e.PowerOn(kit.Node2)
	if copies := listCopies(e, "db", kit.Node1, kit.Node2); copies[kit.Node2].InUse || copies[kit.Node2].Epoch >= copies[kit.Node1].Epoch {
		t.Errorf("with the node back, the copies are %+v", copies)
	}
	wantFile(e, kit.Node2, dir+"/f", "db")
}

func TestCopyIsKeptWhenItsSourceDiskIsUnmounted(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves(gatedSetup())
	disk := e.AttachDisk(kit.Node2, e.Base, kit.Ext4, "32M")
	openGate(e, kit.Node2)
	local, hostPath := localAndHostPath(e)
	dirs := provisionFilled(e, map[string]kit.ClaimOption{"absent": local, "emptied": hostPath, "cancelled": local})
	dirs["unrecorded"] = provisionUnrecorded(e, "unrecorded")
	beginWaitingMoves(e, "absent", "emptied", "unrecorded", "cancelled")

	disk.Detach()
	for _, claim := range []string{"emptied", "unrecorded"} {
		e.CreatePod(claim+"-again", claim, kit.Idle, guardedByBudget)
		awaitFile(e, dirs[claim])
	}
	adminWant(e, 0, moveArgs(e, "cancelled", "--cancel"))
	liftBudget(e)
	for _, claim := range []string{"absent", "emptied", "unrecorded"} {
		e.Part(claim, func() {
			// Each move is tried five times, and the three take turns.
			e.AwaitWithin(10*time.Minute, "the move to fail", func() error {
				return kit.Expect(strings.Contains(fmt.Sprint(e.Events(claim)), "MoveFailed"), "no event says so")
			})
			advice := awaitCopyKept(e, claim, dirs[claim])
			wantNoEvent(e, claim, "Moved")
			promoteAsAdvised(e, advice)
			wantServed(e, claim, kit.Node1, claim)
		})
	}
	e.Part("cancelled", func() {
		awaitCopyKept(e, "cancelled", dirs["cancelled"])
		disk.Attach()
		e.AwaitRemoved(kit.Node1, dirs["cancelled"])
		wantFile(e, kit.Node2, dirs["cancelled"]+"/f", "cancelled")
		for _, claim := range []string{"absent", "emptied", "unrecorded"} {
			// A copy that was passed over may be on its way to the archive.
			e.Await("the old copy of "+claim, func() error {
				old := e.OnNode(kit.Node2, `cat "$1"/*_"$2"/f "$1"/.archive/*_"$2"/f 2>/dev/null || true`, e.Base, claim)
				return kit.Expect(old == claim, "node2 has %q", old)
			})
			wantKept(e, dirs[claim]+"/f", claim)
		}
	})
}

func TestEmptyDirectoryIsNotTakenForItsVolume(t *testing.T) {
	e, work := kit.Parallel(t).InstallWithMoves(), t.TempDir()
	disk := e.AttachDisk(kit.Node2, e.Base, kit.Ext4, "32M")
	_, hostPath := localAndHostPath(e)
	e.CreateClaim("empty", kit.On(kit.Node2), hostPath)
	dirs := provisionFilled(e, map[string]kit.ClaimOption{"recorded": hostPath})
	dirs["unrecorded"] = provisionUnrecorded(e, "unrecorded")
	e.Must(os.Remove(e.NodePath(kit.Node2, kit.DirOf(earlierVolume(e, "empty-unrecorded", func(*corev1.PersistentVolume) {}))+"/file")))
	e.AwaitBound("empty")
	export := func(claim string) []string {
		return inNamespace(e, "export", claim, "--file", work+"/"+claim+".tar", "--require-consistent")
	}
	clones := map[string]string{"near": kit.Node2, "far": kit.Node1}

	disk.Detach()
	for claim := range dirs {
		// A workload that finds its directory empty starts afresh.
		e.RunPod(claim, "echo fresh >/data/f", kit.AsRoot)
		for clone, node := range clones {
			e.CreateClaim(claim+"-"+clone, cloneOf(claim), kit.On(node))
		}
	}
	for claim := range dirs {
		e.Part("export of "+claim, func() {
			adminWant(e, 1, export(claim), "mounted")
			if _, err := os.Stat(work + "/" + claim + ".tar"); err == nil {
				e.T.Error("a file was saved")
			}
		})
		e.Part("clones of "+claim, func() {
			for clone := range clones {
				e.Await("the clone to be refused", func() error {
					wantPending(e, claim+"-"+clone)
					return kit.Expect(strings.Contains(fmt.Sprint(e.Events(claim+"-"+clone)), "is its disk mounted"), "no event says so")
				})
			}
		})
		e.Part("move of "+claim, func() { adminWant(e, 1, moveArgs(e, claim, "--to-node", kit.Node1, "--yes"), "mounted") })
	}

	disk.Attach()
	e.Part("with the disk back", func() {
		for claim := range dirs {
			adminWant(e, 0, export(claim))
			wantText(e, "the exported file", e.Run("tar", "-xOf", work+"/"+claim+".tar", "./f"), claim)
			for clone, node := range clones {
				wantFile(e, node, kit.DirOf(e.AwaitBound(claim+"-"+clone))+"/f", claim)
			}
		}
	})
	for _, claim := range []string{"empty", "empty-unrecorded"} {
		e.Part(claim+" works", func() {
			adminWant(e, 0, export(claim))
			e.Provision(claim+"-clone", kit.Node2, cloneOf(claim))
			adminWant(e, 0, moveArgs(e, claim, "--to-node", kit.Node1, "--yes"), "is now at")
		})
	}
}

func TestOldDirectoryOfALostNodeIsNotLookedForAtTheTarget(t *testing.T) {
	e := kit.Exclusive(t).InstallWithMoves(kit.WithEnv("NODE_GONE_GRACE", "1s"))
	for _, node := range []string{kit.Node1, kit.Node2} {
		e.LabelNode(node, corev1.LabelTopologyZone, "one")
	}
	dir := provisionFilled(e, map[string]kit.ClaimOption{"db": kit.OfClass(e.CreateClass(map[string]string{"nodeAffinityKey": corev1.LabelTopologyZone}))})["db"]
	pv, policy := e.AwaitBound("db"), e.Unique("policy")
	admitPVsOnlyIf(e, policy, fmt.Sprintf("request.dryRun || !object.metadata.name.contains('%s-moved-')", pv.Name), "not yet")
	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--yes", "--no-wait"))
	e.AwaitEvent("db", "MoveDelayed", "not yet")
	metadata := e.ReadFile(kit.Node1, metadataFile(e.Base, pv))

	e.LoseNode(kit.Node2)
	e.Kubectl("delete", "validatingadmissionpolicybinding", policy)
	e.AwaitEvent("db", "Normal Moved")
	e.Await("the PV of the old directory to go", func() error {
		wantKept(e, dir+"/f", "db")
		wantKept(e, metadataFile(e.Base, pv), metadata)
		return kit.Expect(len(e.PVs()) == 1, "there are %d PVs", len(e.PVs()))
	})
	wantKept(e, metadataFile(e.Base, pv), metadata)
	wantServed(e, "db", kit.Node1, "db")
}

// A kubelet that has restarted checks the fence again, so the pod neither runs nor ends.
func TestFenceIsLiftedWhenItsWorkloadCannotRestart(t *testing.T) {
	if testing.Short() {
		t.Skip("not a short test")
	}
	e := kit.Exclusive(t).InstallWithMoves()
	dir := kit.DirOf(e.Provision("db", kit.Node2))
	startCounter(e, "db")
	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--no-evict", "--no-wait"))
	e.AwaitEvent("db", "MoveDelayed", "has not ended")
	e.PowerOff(kit.Node2)
	before := e.ReadFile(kit.Node2, dir+"/lines")
	e.PowerOn(kit.Node2)
	e.Await("the fence to be lifted", func() error {
		pv, err := e.Client.CoreV1().PersistentVolumes().Get(e.Ctx, e.Claim("db").Spec.VolumeName, metav1.GetOptions{})
		return kit.Expect(err == nil && !volume.Fenced(pv), "it stands (%v)", err)
	})
	// The kubelet keeps the fenced PV until it has waited two minutes for the mount, and by then tries only every two minutes.
	e.AwaitWithin(6*time.Minute, "the workload to run again", func() error {
		return kit.Expect(e.ReadFile(kit.Node2, dir+"/lines") != before, "it writes nothing")
	})
	wantCounting(e, kit.Node2, dir)
}
