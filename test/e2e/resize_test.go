//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"local-path-provisioner/test/kit"
)

func request(e *kit.Env, claim, size string) {
	e.T.Helper()
	e.Kubectl("patch", "pvc", claim, "-p", fmt.Sprintf(`{"spec":{"resources":{"requests":{"storage":%q}}}}`, size))
}

func awaitSize(e *kit.Env, name, size string) {
	e.T.Helper()
	e.Await("claim "+name+" to have "+size, func() error {
		status := e.Claim(name).Status
		return kit.Expect(status.Capacity.Storage().String() == size && len(status.Conditions) == 0, "its status is %+v", status)
	})
	wantText(e, "the PV's size", e.PV(e.Claim(name).Spec.VolumeName).Spec.Capacity.Storage().String(), size)
}

func TestExpansionNeedsNoPodAndResumes(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithoutLeaderElection())
	local := e.Provision("local", kit.Node2)
	e.Provision("hostpath", kit.Node2, kit.Annotated("volumeType", "hostPath"))
	e.StartPod("user", "local", kit.Mount("hostpath", "/other"))
	// No helper could start now.
	setPodSecurity(e, "restricted")
	for _, name := range []string{"local", "hostpath"} {
		request(e, name, "1Gi")
		awaitSize(e, name, "1Gi")
	}

	// As if the controller had died between the PV and the claim. Its new pod has to pass `restricted`.
	e.KillController()
	request(e, "local", "2Gi")
	patchPV(e, local.Name, `{"spec":{"capacity":{"storage":"2Gi"}}}`)
	e.StartController()
	awaitSize(e, "local", "2Gi")
	e.Exec("user", "touch /data/f /other/f")
}

// quotaDisk installs with one base on a btrfs of its own, and returns the disk.
func quotaDisk(e *kit.Env, options ...kit.Option) string {
	disk := e.Dir + "/disk"
	e.MountDisk(kit.Node2, disk, kit.Btrfs, "400M")
	e.Install(append(options, kit.WithEnv("ALLOW_QUOTAS", "true"), kit.WithConfig("config.json", kit.PathsConfig(disk+"/base")))...)
	return disk
}

func TestLimitIsEnforcedRaisedAndCleared(t *testing.T) {
	e := kit.Parallel(t)
	disk := quotaDisk(e, kit.WithConfig("setup", createLine+`grep CapEff /proc/self/status >"$VOL_DIR/caps"`))
	class := kit.OfClass(e.CreateClass(map[string]string{"enforceSize": "true"}))
	e.CreateClaim("db", kit.On(kit.Node2), class, kit.Sized("20Mi"))
	e.AwaitEvent("db", "Warning", "btrfs quota enable")
	wantPending(e, "db")
	wantNoVolumes(e, disk+"/base")

	e.OnNode(kit.Node2, `btrfs quota enable "$1"`, disk)
	pv := e.AwaitBound("db")
	const sysAdmin = 1 << 21
	var caps uint64
	if _, err := fmt.Sscanf(e.ReadFile(kit.Node2, kit.DirOf(pv)+"/caps"), "CapEff: %x", &caps); err != nil || caps&sysAdmin != 0 {
		t.Errorf("the script had the capabilities %x: %v", caps, err)
	}
	e.StartPod("user", "db")
	const write = "dd if=/dev/zero of=/data/f bs=1M count=30 conv=fsync"
	if result := e.TryExec("user", write); !strings.Contains(strings.ToLower(result.Output()), "quota exceeded") {
		t.Fatalf("writing past the limit gave: %s", result.Output())
	}

	request(e, "db", "100Mi")
	awaitSize(e, "db", "100Mi")
	e.Exec("user", write)
	request(e, "db", "10Gi")
	e.AwaitEvent("db", "VolumeResizeFailed", "no room")
	wantText(e, "the PV's size", e.PV(pv.Name).Spec.Capacity.Storage().String(), "100Mi")

	e.DeletePod("user")
	deleteVolume(e, kit.Node2, pv)
	wantNoLimits(e, disk)
}

func wantNoLimits(e *kit.Env, disk string) {
	e.T.Helper()
	wantText(e, "the subvolumes", e.OnNode(kit.Node2, `btrfs subvolume list "$1"`, disk), "")
	wantText(e, "the qgroups", e.OnNode(kit.Node2, `btrfs qgroup show "$1" | grep -o '^[0-9]*/[0-9]*'`, disk), "0/5")
}

func TestLimitOfAnOrphanIsRolledBack(t *testing.T) {
	e := kit.Parallel(t)
	disk := quotaDisk(e, kit.WithConfig("setup", "exit 1"))
	e.OnNode(kit.Node2, `btrfs quota enable "$1"`, disk)
	e.CreateClaim("db", kit.On(kit.Node2), kit.OfClass(e.CreateClass(map[string]string{"enforceSize": "true"})))
	e.AwaitEvent("db", "setup failed")
	e.DeleteClaim("db")
	e.AwaitLog("Rolled back")
	wantNoLimits(e, disk)
}

func TestLimitIsRefusedWhereItCannotBeEnforced(t *testing.T) {
	e := kit.Parallel(t)
	e.MountDisk(kit.Node2, e.Base, kit.Ext4, "100M")
	e.Install(kit.WithEnv("ALLOW_QUOTAS", "true"))
	claim := e.CreateClaim("db", kit.On(kit.Node2), kit.OfClass(e.CreateClass(map[string]string{"enforceSize": "true"})))
	e.AwaitEvent("db", "Warning", "limit failed on node2", "prjquota")
	wantPending(e, "db")
	if e.Exists(kit.Node2, usualDir(e, claim)) {
		t.Error("the refused claim has a directory")
	}
}
