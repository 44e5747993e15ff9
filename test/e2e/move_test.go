//go:build e2e

package e2e

import (
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

func moveArgs(e *kit.Env, args ...string) []string {
	return append([]string{"move", "-n", e.Namespace}, args...)
}

// purgeVacated has the archives of moves purged now, and awaits the end of all but the claims' own PVs.
func purgeVacated(e *kit.Env) {
	e.T.Helper()
	e.Await("the PVs that moves have left to go", func() (err error) {
		for _, pv := range e.PVs() {
			if pv.Annotations[volume.AnnOf] == "" {
				continue
			}
			if err = kit.Expect(false, "%s is there", pv.Name); pv.Annotations[volume.AnnPurgeAfter] > "2001" {
				patchPV(e, pv.Name, `{"metadata":{"annotations":{"`+volume.AnnPurgeAfter+`":"2000-01-01T00:00:00Z"}}}`)
			}
		}
		return err
	})
	e.AwaitNoHelpers()
}

// wantNoFiles also counts archives and metadata files.
func wantNoFiles(e *kit.Env, node, base string) {
	e.T.Helper()
	wantText(e, "what is left on "+node, e.OnNode(node, `[ ! -e "$1" ] || find "$1" -mindepth 1 ! -name .open ! -name .archive ! -name .log`, base), "")
}

func TestMoveKeepsClaimAndDataAndRunsTheScripts(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves(
		kit.WithConfig("setup", `echo "$*" | grep -o 'a create' >>"$VOL_BASE/.log"; mkdir -p "$VOL_DIR/made-by-setup"`),
		kit.WithConfig("teardown", `echo "a delete" >>"$VOL_BASE/.log"; rm -rf "$VOL_DIR"`))
	old := e.Provision("db", kit.Node2, withPattern(e, byClaimName, kit.HostPath))
	dir, uid := kit.DirOf(old), e.Claim("db").UID
	e.Kubectl("label", "pv", old.Name, "kept=yes")
	e.OnNode(kit.Node2, `rmdir "$1/made-by-setup"`, dir)
	fillVolume(e, dir)
	want := describeVolume(e, dir)

	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--dry-run"), "node2:"+e.Base, "node1:"+e.Base)
	adminWant(e, 1, moveArgs(e, "db", "--to-node", kit.Node1), `Type "yes"`, "nothing was moved")
	wantNoFiles(e, kit.Node1, e.Base)
	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--yes"), "is now at "+dir+" on node1")
	pv := e.AwaitBound("db")
	if pv.Name != old.Name || e.Claim("db").UID != uid || kit.NodeOf(pv) != kit.Node1 || pv.Labels["kept"] != "yes" || pv.Spec.HostPath == nil {
		t.Errorf("the PV is now %+v", pv)
	}
	wantSameVolumes(e, describeOn(e, kit.Node1, dir), want)
	wantFile(e, kit.Node1, e.Base+"/.log", "a create")
	e.AwaitEvent("db", "Normal Moved")
	awaitMetric(e, 1, "local_path_operations_total", "action=move", "outcome=success")

	e.AwaitRemoved(kit.Node2, dir)
	archives := e.List(kit.Node2, e.Base+"/.archive")
	wantSameVolumes(e, describeVolume(e, path.Join(e.Base, ".archive", archives[0])), want)
	purgeVacated(e)
	wantFile(e, kit.Node2, e.Base+"/.log", "a create\na delete")
	wantNoFiles(e, kit.Node2, e.Base)
	e.DeleteClaim("db")
	e.AwaitPVGone(pv.Name)
	e.AwaitRemoved(kit.Node1, dir)
}

func TestMoveToAnotherDiskKeepsTheLimitAndHeedsABudget(t *testing.T) {
	e := kit.Parallel(t)
	disks := []string{e.Dir + "/a", e.Dir + "/b"}
	for _, disk := range disks {
		e.MountDisk(kit.Node2, disk, kit.Btrfs, "200M")
		e.OnNode(kit.Node2, `btrfs quota enable "$1"`, disk)
	}
	e.InstallWithMoves(kit.WithEnv("ALLOW_QUOTAS", "true"), kit.WithConfig("config.json", kit.PathsConfig(disks[0]+"/base", disks[1]+"/base")))
	old := e.Provision("db", kit.Node2, kit.Sized("20Mi"), kit.OfClass(e.CreateClass(map[string]string{"enforceSize": "true", "nodePath": disks[0] + "/base"})))
	startCounter(e, "db")
	e.Apply(&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "counter", Namespace: e.Namespace}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: counterLabels},
	}})

	adminWant(e, 0, moveArgs(e, "db", "--to-path", disks[1]+"/base", "--yes", "--no-wait"), "counter-0 will be evicted", "has begun")
	e.AwaitEvent("db", "Warning MoveDelayed", "disruption budget")
	if e.PV(old.Name).UID != old.UID {
		t.Error("the PV was fenced although its pod may not be evicted")
	}
	adminWant(e, 0, []string{"volumes", "-n", e.Namespace}, "Bound,Moving")
	adminWant(e, 1, moveArgs(e, "db", "--to-node", kit.Node1), "being moved already")
	awaitMetric(e, 1, "local_path_moving_volumes", "phase=Copying")
	if found := adminItems(e, "orphans"); len(found) > 0 {
		t.Errorf("a move's directory counts as an orphan: %+v", found)
	}
	request(e, "db", "30Mi")
	e.AwaitEvent("db", "VolumeResizeFailed", "being moved")
	e.Kubectl("delete", "pdb", "counter")
	adminWant(e, 0, moveArgs(e, "db"), "is now at "+disks[1])

	wantCounting(e, kit.Node2, kit.DirOf(e.AwaitBound("db")))
	awaitSize(e, "db", "30Mi")
	if result := e.TryExec("counter-0", "dd if=/dev/urandom of=/data/big bs=1M count=40 conv=fsync"); !strings.Contains(result.Output(), "uota exceeded") {
		t.Errorf("past the limit: %s", result.Output())
	}
	purgeVacated(e)
	wantNoLimits(e, disks[0])
}

func TestMoveIsRefusedByNameBeforeAnythingChanges(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	e.MountDisk(kit.Node1, e.Base, kit.Tmpfs, "4M")
	sharing := kit.OfClass(e.CreateClass(map[string]string{"pathPattern": "common", "allowUnsafePathPattern": "true"}))
	for _, claim := range []string{"large", "pinned", "taken"} {
		e.CreateClaim(claim, kit.On(kit.Node2))
	}
	e.Provision("one", kit.Node2, sharing)
	e.Provision("two", kit.Node2, sharing)
	large := e.AwaitBound("large")
	e.OnNode(kit.Node2, `head -c 8M /dev/zero >"$1/f"`, kit.DirOf(large))
	e.WriteFile(kit.Node1, kit.DirOf(e.AwaitBound("taken"))+"/f", "someone's")
	startCounter(e, "pinned", kit.ScheduledOn(kit.Node2))

	for _, c := range [][]string{
		{"no room: it needs 8.0 MiB", "large", "--to-node", kit.Node1},
		{"is shared with PV", "one", "--to-node", kit.Node1},
		{"its nodeSelector", "pinned", "--to-node", kit.Node1},
		{"exists already", "taken", "--to-node", kit.Node1},
		{"not among the paths", "large", "--to-path", "/elsewhere"},
		{"already", "large", "--to-node", kit.Node2},
		{`no node "nobody"`, "large", "--to-node", "nobody"},
		{"--bandwidth", "large", "--to-node", kit.Node1, "--bandwidth", "50m"},
	} {
		adminWant(e, 1, moveArgs(e, append(c[1:], "--yes")...), c[0])
	}
	for request, cause := range map[string]string{"node: node1": "no room", `{"nod": "node1"}`: `unknown field "nod"`} {
		e.Kubectl("annotate", "pv", large.Name, move.AnnRequest+"="+request)
		e.AwaitEvent("large", "Warning MoveRefused", cause)
		e.Await("the request to go", func() error { return kit.Expect(e.PV(large.Name).Annotations[move.AnnRequest] == "", "it is there") })
	}
	annotateClaim(e, "taken", move.AnnRequest, "node: node1")
	e.AwaitEvent("taken", "Warning", e.Claim("taken").Spec.VolumeName)
	if len(e.PVs()) != 5 || e.PV(large.Name).UID != large.UID || len(e.List(kit.Node1, e.Base)) != 1 {
		t.Errorf("there are %d PVs, and node1 has %q", len(e.PVs()), e.List(kit.Node1, e.Base))
	}
}

func TestMoveIsOffByDefault(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2)
	adminWant(e, 1, moveArgs(e, "db", "--to-node", kit.Node1), "allowMove")
	e.Kubectl("annotate", "pv", pv.Name, move.AnnRequest+"=node: node1")
	e.AwaitEvent("db", "Warning MoveRefused", "allowMove")
}

func TestCarriedDiskIsCheckedAndRepointed(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	dir := kit.DirOf(e.Provision("db", kit.Node2))
	e.WriteFile(kit.Node2, dir+"/f", "carried")
	args := moveArgs(e, "db", "--to-node", kit.Node1, "--data-is-there", "--yes")
	adminWant(e, 1, args, "does not exist")
	e.WriteFile(kit.Node1, dir+"/f", "carried")
	adminWant(e, 1, args, "lacks the volume's metadata file")
	e.Run("mv", kit.DiskPath(kit.Node2, e.Base+"/"+metadataDir), kit.DiskPath(kit.Node1, e.Base))
	adminWant(e, 0, args, "is now at "+dir+" on node1")
	wantText(e, "the data", e.RunPod("db", "cat /data/f", kit.ScheduledOn(kit.Node1)), "carried")
	wantFile(e, kit.Node2, dir+"/f", "carried")
	deleteVolume(e, kit.Node1, e.AwaitBound("db"))
}

func TestRancherVolumeMovesOnceItsPodEnds(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	old := earlierVolume(e, "db", func(*corev1.PersistentVolume) {})
	e.StartPod("user", "db", kit.AsRoot)
	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--no-evict", "--no-wait"), "ends when pod "+e.Namespace+"/user does")
	e.AwaitEvent("db", "MoveDelayed", "/user has not ended")
	e.CreatePod("next", "db", "cat /data/last-words", kit.AsRoot)
	e.Exec("user", "echo goodbye >/data/last-words")
	e.DeletePod("user")
	wantText(e, "what the next pod read", e.AwaitExit("next").Stdout, "goodbye")
	wantText(e, "the volume's node", kit.NodeOf(e.AwaitBound("db")), kit.Node1)
	e.AwaitEvent("db", "Normal Moved")
	purgeVacated(e)
	e.AwaitRemoved(kit.Node2, kit.DirOf(old))
}
