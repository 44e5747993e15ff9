//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

func create(e *kit.Env, saved string) {
	e.T.Helper()
	if result := e.Try(saved, "kubectl", "create", "--filename", "-"); result.ExitCode != 0 {
		e.T.Fatal(result.Output())
	}
}

func TestSavedPVAndClaimAreBoundAgainInEitherOrder(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"claim", "PV"} {
		t.Run(first+" first", func(t *testing.T) {
			e := kit.Parallel(t).Install()
			pv := e.Provision("db", kit.Node2)
			e.WriteFile(kit.Node2, kit.DirOf(pv)+"/f", "data")
			savedPV, savedClaim := e.Kubectl("get", "pv", pv.Name, "-o", "yaml"), e.Kubectl("get", "pvc", "db", "-o", "yaml")
			adminLose(e, pv)

			if first == "claim" {
				create(e, savedClaim)
				adminWant(e, 1, []string{"orphans", "remove", kit.DirOf(pv), "--yes"}, "names PV "+pv.Name)
				create(e, savedPV)
			} else {
				create(e, savedPV)
				e.AwaitEvent(pv.Name, "Warning", "created from a saved copy")
				create(e, savedClaim)
			}
			_, command, _ := strings.Cut(e.AwaitEvent(pv.Name, "Warning", "is kept", "run: kubectl patch").Message, "run: ")
			e.AwaitEvent("db", command)
			e.Run("sh", "-c", command)
			e.AwaitBound("db")
			wantText(e, "the data", e.RunPod("db", "cat /data/f"), "data")
			deleteVolume(e, kit.Node2, pv)
		})
	}
}

func TestLostClaimIsNotProvisioned(t *testing.T) {
	e := kit.Parallel(t).Install()
	old := e.Base + "/" + e.Namespace + "/db/f"
	e.WriteFile(kit.Node2, old, "data")
	claim := e.CreateClaim("db", kit.On(kit.Node2), withPattern(e, byClaimName), kit.Annotated("pv.kubernetes.io/bind-completed", "yes"),
		kit.Annotated("volume.kubernetes.io/storage-provisioner", e.Provisioner))
	e.AwaitEvent("db", "Warning", "it is Lost and gets no new volume")
	if phase := e.Claim("db").Status.Phase; phase == corev1.ClaimBound || len(e.PVs())+len(e.Helpers()) > 0 {
		t.Fatalf("the claim is %s, with %d PVs", phase, len(e.PVs()))
	}
	e.DeleteClaim(claim.Name)
	e.AwaitClaimGone(claim.Name)
	wantFile(e, kit.Node2, old, "data")
}

func TestClaimThatComesBackDuringItsTeardownIsToldSo(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithConfig("teardown", `rm "$VOL_DIR/first"`+"\n"+gateLine+deleteLine))
	pv := e.Provision("db", kit.Node2)
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/first", "data")
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/rest", "data")
	saved := e.Kubectl("get", "pvc", "db", "-o", "yaml")
	e.DeleteClaim("db")
	e.AwaitHelper("delete", corev1.PodRunning)
	create(e, saved)
	e.AwaitEvent("db", "Warning", "its deletion had begun")
	e.AwaitHelper("delete", corev1.PodFailed)
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/rest", "data")
	openGate(e, kit.Node2)
	deleteVolume(e, kit.Node2, pv)
}
