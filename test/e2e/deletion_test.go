//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

const byClaimName = "{{ .PVC.Namespace }}/{{ .PVC.Name }}/"

func TestPVDeletedBeforeItsClaimIsStillWiped(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2)
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/f", "data")
	deletePV(e, pv.Name)
	deleteVolume(e, kit.Node2, pv)
}

func TestPVOutlivesItsClassAndConfigEntry(t *testing.T) {
	e := kit.Parallel(t).Install()
	class := e.CreateClass(map[string]string{"pathPattern": byClaimName})
	pv := e.Provision("db", kit.Node2, kit.OfClass(class))
	e.Kubectl("delete", "storageclass", class)
	e.Reconfigure(map[string]string{"config.json": kit.PathsConfig(e.Dir + "/other")})
	deleteVolume(e, kit.Node2, pv)
	wantNoVolumes(e, e.Base)
}

// releasedPV makes a PV by hand that names our provisioner, and whose claim is gone.
func releasedPV(e *kit.Env, like *corev1.PersistentVolume, dir string) string {
	e.T.Helper()
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: e.Unique("pv"), Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": e.Provisioner}},
		Spec:       *like.Spec.DeepCopy(),
	}
	pv.Spec.Local.Path, pv.Spec.ClaimRef.Name = dir, "gone"
	e.Apply(pv)
	return pv.Name
}

func TestHandMadePVsCannotReachOtherData(t *testing.T) {
	e := kit.Parallel(t).Install()
	live := e.Provision("db", kit.Node2, withPattern(e, byClaimName))
	e.WriteFile(kit.Node2, kit.DirOf(live)+"/sub/f", "live")
	e.WriteFile(kit.Node2, e.Dir+"/outside/sub/f", "outside")
	e.OnNode(kit.Node2, `ln -s "$1" "$2"`, e.Dir+"/outside", e.Base+"/link")

	outside := releasedPV(e, live, e.Dir+"/outside")
	e.AwaitEvent(outside, "refusing to wipe", "outside every configured base path")
	e.AwaitEvent(releasedPV(e, live, e.Base), "refusing to wipe", "is or holds the base path")
	e.AwaitEvent(releasedPV(e, live, e.Base+"/link/sub"), "Warning", "symlink")
	inside := releasedPV(e, live, kit.DirOf(live)+"/sub")
	e.AwaitEvent(inside, "DataNotWiped", live.Name)
	e.AwaitPVGone(inside)
	e.AwaitEvent(releasedPV(e, live, e.Base+"/"+e.Namespace), "holds the directory of volume "+live.Name)

	patchPV(e, outside, `{"metadata":{"finalizers":["external-provisioner.volume.kubernetes.io/finalizer"]}}`)
	deletePV(e, outside)
	e.AwaitEvent(outside, "DataNotWiped")
	e.AwaitPVGone(outside)
	wantFile(e, kit.Node2, e.Dir+"/outside/sub/f", "outside")
	wantFile(e, kit.Node2, kit.DirOf(live)+"/sub/f", "live")
}

func TestUnclaimedPVNamesItsWayOut(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2)
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/f", "data")
	e.Reconfigure(map[string]string{"teardown": "exit 1"})
	e.DeleteClaim("db")
	e.AwaitEvent(pv.Name, "teardown failed")
	patchPV(e, pv.Name, `{"spec":{"claimRef":null}}`)
	awaitPhase(e, pv.Name, corev1.VolumeAvailable)
	e.AwaitNoHelpers()
	deletePV(e, pv.Name)
	e.AwaitEvent(pv.Name, "set its reclaim policy to Retain")
	setPolicy(e, pv.Name, corev1.PersistentVolumeReclaimRetain)
	e.AwaitPVGone(pv.Name)
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/f", "data")
}

func TestClaimMadeAgainWaitsForTheOldTeardown(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithConfig("teardown", gateLine+deleteLine))
	class := withPattern(e, byClaimName)
	old := e.Provision("db", kit.Node2, class)
	e.WriteFile(kit.Node2, kit.DirOf(old)+"/old", "old")
	e.DeleteClaim("db")
	e.AwaitClaimGone("db")
	e.CreateClaim("db", kit.On(kit.Node2), class)
	e.AwaitEvent("db", "waiting for volume "+old.Name)
	wantPending(e, "db")

	openGate(e, kit.Node2)
	pv := e.AwaitBound("db")
	wantText(e, "the directory", kit.DirOf(pv), kit.DirOf(old))
	wantText(e, "what the new volume holds", e.RunPod("db", "ls -A /data; echo new >/data/new"), "")
	e.AwaitPVGone(old.Name)
	e.AwaitNoHelpers()
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/new", "new")
}

func TestRetainedDirectoryIsTakenOverAndNotWipedUnderItsPV(t *testing.T) {
	e := kit.Parallel(t).Install()
	old := e.Provision("db", kit.Node2, withPattern(e, byClaimName, kit.Retain))
	e.WriteFile(kit.Node2, kit.DirOf(old)+"/f", "data")
	e.OnNode(kit.Node2, `chmod 0750 "$1"`, kit.DirOf(old))
	e.DeleteClaim("db")
	e.AwaitClaimGone("db")
	// The new path has the more room.
	e.Reconfigure(map[string]string{"config.json": kit.PathsConfig(e.Dir+"/first", e.Base)})

	pv := e.Provision("db", kit.Node2, withPattern(e, byClaimName))
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/f", "data")
	if perm := e.Stat(kit.Node2, kit.DirOf(pv)).Perm; perm != 0o750 {
		t.Errorf("the mode became %o", perm)
	}
	e.DeleteClaim("db")
	e.AwaitEvent(pv.Name, "DataNotWiped", old.Name)
	e.AwaitPVGone(pv.Name)
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/f", "data")
}

func TestSharedDirectoryIsWipedByTheLastToGo(t *testing.T) {
	e := kit.Parallel(t).Install()
	victim := e.Provision("victim", kit.Node2, withPattern(e, byClaimName))
	class := kit.OfClass(e.CreateClass(map[string]string{"pathPattern": "{{ .PVC.Annotations.dir }}", "allowUnsafePathPattern": "true"}))
	for name, dir := range map[string]string{"equal": e.Namespace + "/victim", "inside": e.Namespace + "/victim/x", "around": e.Namespace} {
		e.CreateClaim(name, kit.On(kit.Node2), class, kit.Annotated("dir", dir))
		e.AwaitEvent(name, "would overlap the directory of volume "+victim.Name)
	}

	var pvs []*corev1.PersistentVolume
	for _, name := range []string{"a", "b", "c"} {
		pvs = append(pvs, e.Provision(name, kit.Node2, class, kit.Annotated("dir", "common")))
	}
	e.WriteFile(kit.Node2, e.Base+"/common/f", "data")
	e.DeleteClaim("a")
	e.AwaitEvent(pvs[0].Name, "DataNotWiped")
	e.AwaitPVGone(pvs[0].Name)
	wantFile(e, kit.Node2, e.Base+"/common/f", "data")

	e.DeleteClaim("b")
	e.DeleteClaim("c")
	e.AwaitPVGone(pvs[1].Name)
	e.AwaitPVGone(pvs[2].Name)
	if e.Exists(kit.Node2, e.Base+"/common") {
		t.Error("two PVs that went together each left the directory to the other")
	}
}

func TestSymlinkOnTheWayIsRefusedUnderAnyScript(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithConfig("setup", `mkdir -p "$VOL_DIR"`), kit.WithConfig("teardown", `rm -rf "$VOL_DIR"`))
	class := withPattern(e, byClaimName)
	pv := e.Provision("db", kit.Node2, class)
	e.WriteFile(kit.Node2, e.Base+"/target/db/f", "data")
	e.OnNode(kit.Node2, `rm -r "$1" && ln -s target "$1"`, e.Base+"/"+e.Namespace)

	e.CreateClaim("new", kit.On(kit.Node2), class)
	e.DeleteClaim("db")
	e.AwaitEvent("new", "Warning", "symlink")
	e.AwaitEvent(pv.Name, "Warning", "symlink")
	wantFile(e, kit.Node2, e.Base+"/target/db/f", "data")
	if e.Exists(kit.Node2, e.Base+"/target/new") {
		t.Error("setup ran through the link")
	}
}

func TestRemovalGoesDeepAndStopsAtMounts(t *testing.T) {
	t.Parallel()
	for name, image := range map[string]string{"our image": "", "busybox": kit.Busybox} {
		t.Run(name, func(t *testing.T) {
			e := kit.Parallel(t).Install(kit.WithEnv("HELPER_IMAGE", image))
			pv := e.Provision("db", kit.Node2, withPattern(e, "a/b/{{ .PVName }}"))
			dir := kit.DirOf(pv)
			e.WriteFile(kit.Node2, e.Dir+"/precious/f", "data")
			e.OnNode(kit.Node2, `cd "$1" && ln -s "$2" link && mkdir -p "$(printf 'long-name/%.0s' $(seq 600))" &&
				mkdir locked && touch locked/f && chmod 0 locked`, dir, e.Dir+"/precious")
			e.BindMount(kit.Node2, e.Dir+"/precious", dir+"/mounted")

			e.DeleteClaim("db")
			e.AwaitEvent(pv.Name, "Warning", dir+"/mounted", "mount")
			wantFile(e, kit.Node2, e.Dir+"/precious/f", "data")
			e.Unmount(kit.Node2, dir+"/mounted")
			e.AwaitPVGone(pv.Name)
			wantNoVolumes(e, e.Base)
			wantFile(e, kit.Node2, e.Dir+"/precious/f", "data")
		})
	}
}

func TestSlowTeardownIsReportedAndLeftToFinish(t *testing.T) {
	const timeout = 3
	e := kit.Parallel(t)
	e.Install(withTimeout(e, timeout), kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", "true"),
		kit.WithConfig("teardown", `echo ran >>"$VOL_BASE/.runs"; echo scrubbing`+"\n"+gateLine+deleteLine),
		// Starting takes longer than the script may run.
		kit.WithConfig("helperPod.yaml", editedTemplate(func(spec *corev1.PodSpec) {
			spec.InitContainers = []corev1.Container{{Name: "slow", Image: kit.Busybox, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"sleep", "5"}}}
		})))
	pv := e.Provision("db", kit.Node2)
	e.DeleteClaim("db")
	reported := e.AwaitEvent(pv.Name, "teardown is still running", "left to finish", "scrubbing").FirstTimestamp
	started := e.AwaitHelper("delete", corev1.PodRunning).Status.ContainerStatuses[0].State.Running.StartedAt
	if ran := reported.Sub(started.Time); ran < timeout*time.Second {
		t.Errorf("the script had run for only %s: the wait for its pod was counted", ran)
	}
	openGate(e, kit.Node2)
	e.AwaitPVGone(pv.Name)
	wantFile(e, kit.Node2, e.Base+"/.runs", "ran")
	wantNoVolumes(e, e.Base)
}

func TestReadOnlySnapshotInAVolumeIsNamed(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.MountDisk(kit.Node2, e.Base, kit.Btrfs, "128M")
	pv := e.Provision("db", kit.Node2)
	snapshot := kit.DirOf(pv) + "/nightly"
	e.OnNode(kit.Node2, `btrfs subvolume snapshot -r "$1" "$2"`, e.Base, snapshot)
	e.DeleteClaim("db")
	e.AwaitEvent(pv.Name, "Warning", snapshot+`": is a read-only btrfs snapshot`, "btrfs subvolume delete")
	e.OnNode(kit.Node2, `btrfs subvolume delete "$1"`, snapshot)
	e.AwaitPVGone(pv.Name)
}

func TestVolumesAreDeletedFromADiskWithNoBytesOrInodesFree(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.MountDisk(kit.Node2, e.Base, kit.Ext4, "4M")
	pv := e.Provision("db", kit.Node2, withPattern(e, byClaimName))
	e.OnNode(kit.Node2, `cd "$1" && ! seq 100000 | xargs touch 2>/dev/null && ! cat /dev/zero >1 && sync -f . &&
		for i in $(seq 2 500); do head -c 1024 /dev/zero >"$i" || break; done`, kit.DirOf(pv))
	wantText(e, "the free blocks and inodes", e.OnNode(kit.Node2, `sync -f "$1" && stat -f -c '%a %d' "$1"`, e.Base), "0 0")
	deleteVolume(e, kit.Node2, pv)
	wantText(e, "what the disk holds", strings.Join(e.List(kit.Node2, e.Base), " "), "lost+found")
}
