//go:build e2e

package e2e

import (
	"testing"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

func TestPostgreSQLOnTwoClaimsIsRolledBackWithOneCommand(t *testing.T) {
	t.Parallel()
	for _, filesystem := range []kit.Filesystem{kit.Ext4, kit.XFS, kit.Btrfs} {
		t.Run(string(filesystem), func(t *testing.T) {
			if testing.Short() && filesystem != kit.XFS {
				t.Skip("not a short test")
			}
			bin, e := postgres(t), withPauses(t).InstallWithSnapshots()
			e.MountDisk(kit.Node2, e.Base, filesystem, "1G")
			class := kit.OfClass(e.Class)
			if filesystem == kit.Btrfs {
				class = subvolumeClass(e)
			}
			for _, claim := range []string{"data", "wal"} {
				e.CreateClaim(claim, kit.On(kit.Node2), class, kit.Sized("200Mi"), kit.Annotated(wire.AnnMaxPause, "30s"))
			}
			startPostgres(e, bin, "/wal", kit.Mount("wal", "/wal"))
			db := awaitPostgres(e, bin, kit.Node2)
			load := db.startLoad(nil)
			defer load.Process.Kill() //nolint:errcheck // It has ended, unless the test has failed.
			committed, uid := db.transactions(), e.Claim("data").UID
			adminWant(e, 0, inNamespace(e, "snapshot", "statefulset/postgres", "--name", "before", "--keep", "48h"), "as VolumeSnapshot before-wal")
			e.AwaitEvent("before-data", "Normal SnapshotTaken", "paused")
			e.Must(load.Process.Kill())
			db.run("psql", "-c", "drop table pgbench_accounts")

			adminWant(e, 0, inNamespace(e, "snapshots"), "before")
			adminWant(e, 0, inNamespace(e, "rollback", "statefulset/postgres", "--to", "before", "--yes"), "is kept for a day")
			awaitPostgres(e, bin, kit.Node2).wantSound(committed)
			wantText(e, "the claim's UID", string(e.Claim("data").UID), string(uid))
			if filesystem == kit.XFS {
				adminWant(e, 0, inNamespace(e, "rollback", "statefulset/postgres", "--undo", "--yes"))
				dropped := awaitPostgres(e, bin, kit.Node2).run("psql", "-Atc", "select to_regclass('pgbench_accounts') is null")
				wantText(e, "whether the table is gone again", dropped, "t")
			}
		})
	}
}

func TestRollbackKeepsARaisedLimitThatSnapshotsDoNotCountAgainst(t *testing.T) {
	e := withPauses(t)
	e.MountDisk(kit.Node2, e.Base, kit.Btrfs, "400M")
	e.OnNode(kit.Node2, `btrfs quota enable "$1"`, e.Base)
	e.InstallWithSnapshots(kit.WithEnv("ALLOW_QUOTAS", "true"))
	class := e.CreateClass(map[string]string{"enforceSize": "true", "onDelete": "archive", "archiveFor": "1s"})
	pv := e.Provision("db", kit.Node2, kit.OfClass(class), kit.Sized("12Mi"))
	const write = `head -c 8M /dev/urandom >"$1/large"; sync -f "$1"`
	e.OnNode(kit.Node2, write+`; echo saved >"$1/f"`, kit.DirOf(pv))
	tree := e.TakeSnapshot("before", "db")
	e.OnNode(kit.Node2, `rm "$1/large" "$1/f"; sync -f "$1"; `+write, kit.DirOf(pv))
	request(e, "db", "24Mi")
	awaitSize(e, "db", "24Mi")

	adminWant(e, 0, inNamespace(e, "rollback", "db", "--to", "before", "--yes"))
	e.AwaitEvent("db", "Normal RolledBack")
	awaitSize(e, "db", "24Mi")
	const fill = "cat /data/f; dd if=/dev/zero of=/data/a bs=1M count=10 conv=fsync 2>/dev/null; ! dd if=/dev/zero of=/data/b bs=1M count=10 conv=fsync 2>/dev/null"
	wantText(e, "the data", e.RunPod("db", fill, kit.AsRoot), "saved")

	e.DeleteClaim("db")
	e.AwaitPVGone(pv.Name)
	e.AwaitPVGone(volume.ArchivePVName(pv.Name))
	wantFile(e, kit.Node2, tree+"/f", "saved")
	wantRestored(e, "before", kit.Node2, "saved", kit.OfClass(class))
}

func TestSnapshotsStayBehindAMoveAndGoWithTheirNode(t *testing.T) {
	e := kit.Exclusive(t).InstallWithSnapshots(kit.WithEnv("NODE_GONE_GRACE", "1s"))
	dirs := provisionFilled(e, map[string]kit.ClaimOption{"data": kit.OfClass(e.Class), "wal": kit.OfClass(e.CreateClass(nil, kit.HostPath))})
	applyIdleDeployment(e, "db", 1, "data", "wal")
	awaitAppRunning(e, "db")
	for _, claim := range []string{"data", "wal"} {
		e.CreateSnapshot("old-"+claim, claim, inGroup("old", "old-data, old-wal"))
	}
	for claim, dir := range dirs {
		e.AwaitSnapshot("old-" + claim)
		e.WriteFile(kit.Node2, dir+"/f", "damaged")
	}
	adminWant(e, 0, []string{"evacuate", kit.Node2, "--yes"}, "Left behind: the snapshots of claim "+e.Namespace+"/data")
	adminWant(e, 0, inNamespace(e, "rollback", "deployment/db", "--to", "old", "--yes"))
	pod := awaitAppRunning(e, "db")
	for claim := range dirs {
		wantFile(e, pod.Spec.NodeName, kit.DirOf(e.AwaitBound(claim))+"/f", claim)
	}

	e.LoseNode(kit.Node2)
	e.AwaitEvent("old-data", "Warning SnapshotFailed", "cannot be read")
	adminWant(e, 1, inNamespace(e, "rollback", "deployment/db", "--to", "old", "--yes"), "Missing")
	e.DeleteSnapshot("old-wal")
	e.AwaitSnapshotGone("old-wal")
	e.AwaitEvent("old-wal", "Warning DataNotWiped")

	e.PowerOn(kit.Node2)
	e.AwaitSnapshot("old-data")
	wantText(e, "the state of the one that was given up", listSnapshots(e)["old-wal"].State, "OnDiskOnly")
}

func TestEtcdRestoreLosesNoSnapshotAndNothingWrittenAfterARollback(t *testing.T) {
	e := kit.Exclusive(t).InstallWithSnapshots(kit.WithoutLeaderElection())
	dir := provisionFilled(e, map[string]kit.ClaimOption{"db": kit.OfClass(e.Class)})["db"]
	e.TakeSnapshot("known", "db")
	e.TakeSnapshot("deleted", "db")
	e.SaveEtcd()

	e.WriteFile(kit.Node2, dir+"/f", "later")
	e.TakeSnapshot("later", "db")
	e.DeleteSnapshot("deleted")
	adminWant(e, 0, inNamespace(e, "rollback", "db", "--to", "known", "--yes"))
	e.WriteFile(kit.Node2, kit.DirOf(e.AwaitBound("db"))+"/f", "newest")
	e.AwaitSnapshotGone("deleted")
	e.AwaitNoHelpers()
	e.RestoreEtcd()
	e.InstallSnapshotCRDs()

	promoteAsAdvised(e, e.AwaitEvent("db", "Warning DisksAhead").Message)
	listed := listSnapshots(e)
	wantText(e, "the states", listed["known"].State+" "+listed["deleted"].State+" "+listed["later"].State, "Ready Missing OnDiskOnly")
	adminWant(e, 1, inNamespace(e, "rollback", "db", "--to", "deleted", "--yes"), "there is no snapshot at")
	wantServed(e, "db", kit.Node2, "newest")
	adminWant(e, 0, []string{"restore", "--snapshots"}, "restored as VolumeSnapshot "+e.Namespace+"/later")
	wantRestored(e, "later", kit.Node1, "later")
}
