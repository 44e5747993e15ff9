//go:build e2e

package e2e

import (
	"os"
	"path"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

func TestArchiveIsKeptAndPurgedOnTime(t *testing.T) {
	const period = 15 * time.Second
	// The gate keeps the purge from overtaking the test's look at the archive.
	e := kit.Parallel(t).Install(kit.WithoutLeaderElection(), kit.WithConfig("teardown", `echo "$VOL_DIR" >>"$VOL_BASE/.teardowns"`+"\n"+gateLine+deleteLine))
	timed := e.CreateClass(map[string]string{"onDelete": "archive", "archiveFor": period.String(), "pathPattern": byClaimName})
	e.CreateClaim("forever", kit.On(kit.Node2), kit.OfClass(e.CreateClass(map[string]string{"onDelete": "archive"})))
	pv, forever := e.Provision("db", kit.Node2, kit.OfClass(timed)), e.AwaitBound("forever")
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/f", "timed")
	e.WriteFile(kit.Node2, kit.DirOf(forever)+"/f", "forever")
	e.Kubectl("delete", "storageclass", timed)
	archive := e.Base + "/.archive/" + pv.Name + "_" + e.Namespace + "_db"

	deleteVolume(e, kit.Node2, forever)
	deleted := time.Now()
	deleteVolume(e, kit.Node2, pv)
	wantFile(e, kit.Node2, archive+"/f", "timed")
	openGate(e, kit.Node2)
	e.AwaitEvent(pv.Name, "VolumeArchived", archive)
	wantNoVolumes(e, e.Base)

	e.KillController()
	e.StartController()
	e.AwaitRemoved(kit.Node2, archive)
	begun, err := os.Stat(e.NodePath(kit.Node2, e.Base+"/.teardowns"))
	e.Must(err)
	if kept := begun.ModTime().Sub(deleted); kept < period {
		t.Errorf("the archive was purged after only %s", kept)
	}
	e.AwaitPVGone("archive-" + pv.Name)
	wantFile(e, kit.Node2, e.Base+"/.teardowns", archive)
	wantFile(e, kit.Node2, e.Base+"/.archive/"+path.Base(kit.DirOf(forever))+"/f", "forever")
}

func TestArchiveIsFoundAfterItsBaseHasLeftTheConfig(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2, kit.OfClass(e.CreateClass(map[string]string{"onDelete": "archive"})))
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/f", "data")
	e.Reconfigure(map[string]string{"config.json": kit.PathsConfig(e.Dir + "/other")})
	deleteVolume(e, kit.Node2, pv)
	archive := e.Base + "/.archive/" + path.Base(kit.DirOf(pv))

	adminWant(e, 0, []string{"restore", archive, "--class", e.Class, "--dry-run"})
	adminWant(e, 0, []string{"orphans", "--base", e.Base}, archive)
	adminWant(e, 0, []string{"restore", archive, "--class", e.Class})
	restored := e.AwaitBound("db")
	wantFile(e, kit.Node2, kit.DirOf(restored)+"/f", "data")
	awaitFile(e, metadataFile(e.Base, restored))
	setPolicy(e, restored.Name, corev1.PersistentVolumeReclaimDelete)
	deleteVolume(e, kit.Node2, restored)
	if left := e.List(kit.Node2, e.Base); len(left) > 0 {
		t.Errorf("the base holds %q", left)
	}
}
