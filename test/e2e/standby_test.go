//go:build e2e

package e2e

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// provisionPair makes the claims of startTally. Only the first asks for a standby, which gives both one.
func provisionPair(e *kit.Env, options ...kit.ClaimOption) {
	e.T.Helper()
	e.CreateClaim("data", append(options, kit.On(kit.Node2), kit.WithStandby("1s"), kit.Annotated(wire.AnnMaxPause, "30s"))...)
	e.CreateClaim("wal", kit.On(kit.Node2), kit.OfClass(e.CreateClass(nil, kit.HostPath)), kit.Annotated(wire.AnnMaxPause, "30s"))
	e.AwaitBound("data")
	e.AwaitBound("wal")
}

func TestDeadNodeIsFailedOverWithOneCommandAndReturnsAsTheStandby(t *testing.T) {
	e := withStandbys(t)
	provisionPair(e)
	old, uid := kit.DirOf(e.AwaitBound("data")), e.Claim("data").UID
	e.OnNode(kit.Node2, `head -c 20M /dev/urandom >"$1/large"`, old)
	startTally(e)
	e.AwaitStandby("wal")
	reached := tallyAt(e, kit.Node2, kit.DirOf(e.AwaitBound("wal")))
	e.AwaitSynced("wal")
	e.AwaitEvent("data", "Normal StandbyReady", kit.Node1)
	adminWant(e, 0, inNamespace(e, "volumes"), "STANDBY")

	e.PowerOff(kit.Node2)
	e.Must(os.WriteFile(kit.DiskPath(kit.Node2, old+"/late"), []byte("written last"), 0o644))
	adminWant(e, 0, inNamespace(e, "failover", kit.Node2, "--dry-run"), e.Namespace+"/data", e.Namespace+"/wal", kit.Node1)
	adminWant(e, 0, []string{"failover", kit.Node2, "--yes"})
	awaitTallyOn(e, kit.Node1)
	if began, _ := tallyBegan(e); began < reached {
		t.Errorf("the standby had %d lines, and had been synced after line %d", began, reached)
	}
	wantText(e, "the claim's UID", string(e.Claim("data").UID), string(uid))
	e.AwaitEvent("data", "Warning FailedOver", "seconds of writes are lost")

	e.PowerOn(kit.Node2)
	again := e.AwaitSynced("data")
	wantText(e, "the new standby", again.Copy.Where(), old+" on "+kit.Node2)
	all := allCopies(e, "data")
	retired := slices.IndexFunc(all, func(c listedCopy) bool { return c.Role == string(wire.Retired) })
	if len(all) != 3 || retired < 0 {
		t.Fatalf("want the volume, its standby and the old copy, got %+v", all)
	}
	wantFile(e, kit.Node2, all[retired].Path+"/late", "written last")
	if e.Exists(kit.Node1, kit.DirOf(e.AwaitBound("data"))+"/late") || e.Exists(kit.Node2, old+"/late") {
		t.Error("the old copy has been merged into the volume, or is its standby as it was")
	}
	if sent := sentBy(e, kit.Node1); sent > 1<<20 {
		t.Errorf("%d bytes were sent to a node that had nearly all of them", sent)
	}
}

// sentBy adds up what a node's resident helper says that its syncs have sent.
func sentBy(e *kit.Env, node string) (bytes int) {
	e.T.Helper()
	helper := e.AwaitResident(node)
	for _, found := range regexp.MustCompile(`sent (\d+) bytes`).FindAllStringSubmatch(e.Run("kubectl", "logs", "-n", e.System, helper.Name), -1) {
		sent, err := strconv.Atoi(found[1])
		e.Must(err)
		bytes += sent
	}
	if bytes == 0 {
		e.T.Error("the helper tells of no sync")
	}
	return bytes
}

func TestDrainWaitsForASwitchOverThatLosesNothing(t *testing.T) {
	e := withStandbys(t)
	e.MountDisk(kit.Node2, e.Base, kit.XFS, "400M")
	provisionPair(e)
	old := kit.DirOf(e.AwaitBound("data"))
	startTally(e)
	e.AwaitSynced("wal")
	e.Await("the drain to be held", func() error {
		return kit.Expect(e.Run("kubectl", "get", "pdb", "-n", e.System, "-o", "name") != "", "there is no disruption budget")
	})

	e.Run("kubectl", "drain", kit.Node2, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=3m")
	// A tool that reboots the node would do so now.
	wantText(e, "the volume's node once the drain has ended", kit.NodeOf(e.AwaitBound("data")), kit.Node1)
	wantTallyGoesOnAt(e, kit.Node1)
	e.AwaitEvent("data", "Normal Moved", "the old directory is the standby now")
	wantText(e, "the new standby", e.AwaitSynced("data").Copy.Where(), old+" on "+kit.Node2)

	e.Run("kubectl", "uncordon", kit.Node2)
	// The node is well, so this is a move too.
	adminWant(e, 0, inNamespace(e, "failover", "data", "--yes"), "the standby now")
	wantTallyGoesOnAt(e, kit.Node2)
	e.AwaitSynced("data")
	adminWant(e, 0, []string{"evacuate", kit.Node2, "--yes"})
	wantTallyGoesOnAt(e, kit.Node1)
	listCopies(e, "wal", kit.Node1, kit.Node2)
}

func TestFencedClaimFailsOverAlthoughItsNodeHadTheLeader(t *testing.T) {
	e := withStandbys(t, kit.ControllerOn(""), kit.WithReplicas(2))
	leader, source, other := leaderNode(e), "", ""
	for _, node := range kit.Nodes() {
		if node == leader {
			source = node
		} else {
			other = node
		}
	}
	for claim, failover := range map[string]string{"fenced": "fenced", "manual": "manual", "silent": "10s"} {
		pv := e.Provision(claim, source, kit.WithStandby("1s"), kit.Annotated(standby.AnnFailover, failover))
		e.WriteFile(source, kit.DirOf(pv)+"/f", claim)
	}
	for _, claim := range []string{"fenced", "manual", "silent"} {
		e.AwaitSynced(claim)
	}

	e.PowerOff(source)
	e.AwaitEvent("silent", "Warning FailedOver")
	wantServed(e, "silent", other, "silent")
	wantText(e, "the node of the claim that waits for the taint", kit.NodeOf(e.AwaitBound("fenced")), source)
	e.TaintNode(source, kit.OutOfService)
	e.AwaitEvent("fenced", "Warning FailedOver")
	wantServed(e, "fenced", other, "fenced")
	wantText(e, "the node of the claim that waits for an admin", kit.NodeOf(e.AwaitBound("manual")), source)
}

func leaderNode(e *kit.Env) (node string) {
	e.T.Helper()
	e.Await("a leader", func() error {
		for _, pod := range e.Controllers() {
			if e.MetricsOf(pod).Sum("local_path_leader") == 1 {
				node = pod.Spec.NodeName
			}
		}
		return kit.Expect(node != "", "there is none")
	})
	return node
}

func TestStandbyFollowsItsVolumeAndGoesWithItsAnnotation(t *testing.T) {
	e := withStandbys(t, kit.WithEnv("ALLOW_QUOTAS", "true"), kit.WithoutLeaderElection())
	for _, node := range kit.Nodes() {
		e.MountDisk(node, e.Base, kit.Btrfs, "400M")
		e.OnNode(node, `btrfs quota enable "$1"`, e.Base)
	}
	class := e.CreateClass(map[string]string{"enforceSize": "true"})
	dir := kit.DirOf(e.Provision("db", kit.Node2, kit.OfClass(class), kit.Sized("12Mi")))
	fillVolume(e, dir)
	annotateClaim(e, "db", standby.AnnInterval, "soon")
	e.AwaitEvent("db", "Warning StandbyFailed", `"soon"`)

	e.Kubectl("annotate", "pvc", "db", standby.AnnInterval+"-")
	e.Kubectl("annotate", "storageclass", class, standby.AnnInterval+"=1s")
	first := e.AwaitSynced("db")
	wantText(e, "the standby", describeOn(e, kit.Node1, first.Copy.Path), strings.TrimSpace(describeVolume(e, dir)))
	if found := adminItems(e, "orphans"); len(found) > 0 || first.Copy.LimitID == "" {
		t.Errorf("the standby has the limit %q, and the orphans are %+v", first.Copy.LimitID, found)
	}
	adminWant(e, 0, []string{"doctor"}, "standby")

	request(e, "db", "40Mi")
	awaitSize(e, "db", "40Mi")
	e.Await("the standby's limit", func() error { return kit.Expect(e.AwaitStandby("db").Copy.Bytes == 40<<20, "it is the old one") })
	e.Await("an age in the metrics", func() error {
		ages := e.Metrics().Series("local_path_standby_age_seconds")
		return kit.Expect(len(ages) == 1 && ages[0].GetGauge().GetValue() < 60, "they have %v", ages)
	})
	e.KillController()
	e.OnNode(kit.Node2, `head -c 20M /dev/urandom >"$1/grown"`, dir)
	e.AwaitSynced("db")
	wantText(e, "the standby without a controller", describeOn(e, kit.Node1, first.Copy.Path), strings.TrimSpace(describeVolume(e, dir)))
	e.StartController()
	e.AwaitSynced("db")
	before := e.AwaitBound("db")
	e.AwaitSynced("db")
	if after := e.AwaitBound("db"); after.ResourceVersion != before.ResourceVersion {
		t.Errorf("a sync has changed the PV from\n%v\nto\n%v", before, after)
	}

	annotateClaim(e, "db", standby.AnnInterval, "off")
	awaitNoStandby(e, "db", first)
	annotateClaim(e, "db", standby.AnnInterval, "1s")
	second := e.AwaitSynced("db")
	e.DeleteClaim("db")
	e.AwaitRemoved(kit.Node1, second.Copy.Path)
	e.AwaitPVGone(second.RemovalPVName())
	e.AwaitNoHelpers()
	for _, node := range kit.Nodes() {
		e.Await("an empty disk on "+node, func() error {
			left := e.OnNode(node, `find "$1" -mindepth 1`, e.Base)
			return kit.Expect(left == "", "it has %s", left)
		})
	}
	if !kit.Resident() {
		e.Await("the resident helpers to go", func() error { return kit.Expect(len(e.Residents()) == 0, "some are left") })
	}
}

func TestFullOrLostStandbyDisturbsNoWorkloadAndIsMadeAgain(t *testing.T) {
	e := withStandbys(t, kit.WithEnv("NODE_GONE_GRACE", "5s"))
	disk := e.AttachDisk(kit.Node1, e.Base, kit.Ext4, "64M")
	provisionPair(e)
	dir := kit.DirOf(e.AwaitBound("data"))
	startTally(e)
	first := e.AwaitSynced("data")
	e.AwaitSynced("wal")

	e.OnNode(kit.Node2, `head -c 45M /dev/urandom >"$1/large.part"; mv "$1/large.part" "$1/large"`, dir)
	e.AwaitEvent("data", "Warning StandbyStale", "out of space")
	awaitTallyOn(e, kit.Node2)
	if e.StandbyInstant(first).IsZero() || e.Exists(kit.Node1, first.Copy.Path+"/large") {
		t.Error("the full standby does not hold its last instant")
	}
	e.OnNode(kit.Node2, `rm "$1/large"`, dir)
	e.AwaitSynced("data")

	disk.Destroy()
	e.AwaitEvent("data", "Normal StandbyRemoved")
	if second := e.AwaitSynced("data"); second.ID == first.ID {
		t.Errorf("the standby is still %+v", second)
	}
	e.AwaitSynced("wal")
	awaitTallyOn(e, kit.Node2)
}

func TestEtcdRestoreAfterAFailoverLosesNothing(t *testing.T) {
	e := withStandbys(t, kit.WithoutLeaderElection())
	local, hostPath := localAndHostPath(e)
	claims := []string{"local", "host"}
	provisionFilled(e, map[string]kit.ClaimOption{"local": local, "host": hostPath})
	for _, claim := range claims {
		annotateClaim(e, claim, standby.AnnInterval, "1s")
		annotateClaim(e, claim, standby.AnnFailover, "fenced")
	}
	for _, claim := range claims {
		e.AwaitSynced(claim)
	}
	e.SaveEtcd()

	e.LoseNode(kit.Node2)
	dirs := map[string]string{}
	for _, claim := range claims {
		e.AwaitEvent(claim, "Warning FailedOver")
		dirs[claim] = kit.DirOf(e.AwaitBound(claim))
		e.WriteFile(kit.Node1, dirs[claim]+"/f", "after the failover")
	}
	// The old copies are still marked as current, and the restored PVs name them.
	e.RestoreEtcd()
	e.PowerOn(kit.Node2)
	for _, claim := range claims {
		promoteAsAdvised(e, awaitWarningKeeping(e, claim, "DisksAhead", dirs[claim]+"/f", "after the failover"))
	}
	for _, claim := range claims {
		wantFile(e, kit.Node2, e.AwaitSynced(claim).Copy.Path+"/f", "after the failover")
		wantServed(e, claim, kit.Node1, "after the failover")
	}
}

func TestStandbyIsRecoveredFromItsDiskAlone(t *testing.T) {
	e := withStandbys(t, kit.WithEnv("NODE_GONE_GRACE", "1s"), kit.WithEnv("ALLOW_RECREATE", "true"), mayRecreate())
	class := kit.OfClass(e.CreateClass(map[string]string{"onNodeLoss": "recreate"}))
	provisionFilled(e, map[string]kit.ClaimOption{"promoted": class, "restored": class})
	standbys := map[string]volume.Standby{}
	for _, claim := range []string{"promoted", "restored"} {
		annotateClaim(e, claim, standby.AnnInterval, "1s")
		standbys[claim] = e.AwaitSynced(claim)
	}
	uid := e.Claim("promoted").UID

	e.LoseNode(kit.Node2)
	e.CreatePod("waiting", "promoted", "cat /data/f")
	e.AwaitEvent("promoted", "Warning NodeLost", "It has a standby on "+kit.Node1)
	adminWant(e, 0, inNamespace(e, "promote", "promoted", "--node", kit.Node1, "--yes"), "standby")
	wantText(e, "what the waiting pod reads", strings.TrimSpace(e.AwaitExit("waiting").Stdout), "promoted")
	wantText(e, "the UID of a claim whose class would have it made again", string(e.Claim("promoted").UID), string(uid))

	adminLose(e, e.AwaitBound("restored"))
	adminWant(e, 0, []string{"restore", standbys["restored"].Copy.Path, "--node", kit.Node1}, "restored as claim "+e.Namespace+"/restored")
	wantServed(e, "restored", kit.Node1, "restored")
}

func TestExampleOfAStandbyFailsOverAtTheTaint(t *testing.T) {
	x := exampleRun{Env: withStandbys(t), folder: "examples/standby"}
	x.Run("kubectl", "cordon", kit.Node1)
	x.apply()
	x.AwaitRunning("standby-0")
	x.Run("kubectl", "uncordon", kit.Node1)
	at := x.AwaitSynced("standby").Copy
	log := x.ReadFile(kit.Node1, at.Path+"/log")

	x.PowerOff(kit.Node2)
	x.TaintNode(kit.Node2, kit.OutOfService)
	x.AwaitEvent("standby", "Warning FailedOver")
	x.Await("the log to go on", func() error {
		now := x.ReadFile(kit.Node1, at.Path+"/log")
		return kit.Expect(strings.HasPrefix(now, log) && kit.DirOf(x.AwaitBound("standby")) == at.Path && x.TryExec("standby-0", "true").ExitCode == 0, "it is %q", now)
	})
}
