//go:build upgrade

package upgrade

import (
	"path"
	"testing"

	"local-path-provisioner/test/kit"
)

// Each of these claims has a snapshot with its own name. They are named for what happens to them under the release.
const (
	deletedClaim = "deleted"
	// Its rollback has filled the new directory, and waits for a pod.
	rollingBackClaim = "rolling-back"
)

func TestSnapshotsOutliveADowngrade(t *testing.T) {
	t.Parallel()
	runCases(t, []upgradeCase{{settings{commit: secondRelease, moves: true, snapshots: true}, manifestToManifest}}, downgrade)
}

func downgrade(e *kit.Env, c upgradeCase) {
	// Only a clone of a subvolume has the release sweep, so the base path is on btrfs.
	e.MountDisk(sourceNode, e.Base, kit.Btrfs, "400M")
	subvolumes := kit.OfClass(e.CreateClass(map[string]string{"subvolume": "true"}))
	c.upgrade(e, c.settings)
	awaitLeader(e, kit.Image())
	e.CreateClaim(deletedClaim, kit.On(sourceNode), subvolumes)
	s := newStock(e, []string{rollingBackClaim})
	s.add(deletedClaim)
	e.CreatePod(rollingBackClaim, rollingBackClaim, kit.Idle)
	taken := s.takeSnapshots(deletedClaim, rollingBackClaim)
	s.expectCopy("from-snapshot", deletedClaim)
	s.write(deletedClaim, sourceNode, "after its snapshot")
	s.write(rollingBackClaim, sourceNode, "after its snapshot")
	e.AwaitRunning(rollingBackClaim)
	s.ask(rollingBackClaim, request{ID: heldID, NoEvict: true, Snapshots: map[string]string{s.pvs[rollingBackClaim]: rollingBackClaim}})
	s.awaitPhase(rollingBackClaim, "Stopping")

	c.install(e, c.settings, nil)
	awaitLeader(e, c.release().Image())
	e.T.Log("The release has taken over.")
	// Nothing acts on this until the upgrade.
	e.DeleteSnapshot(rollingBackClaim)
	e.DeletePod(rollingBackClaim)
	s.sweepAndScan(c.release())
	// The release knows no rollback, and finishes it as a move: the claim keeps its newest data.
	s.awaitEnd(rollingBackClaim, heldID, "Moved", sourceNode)
	for tree, want := range taken {
		if got := e.OnNode(sourceNode, describeTree, tree); got != want {
			e.T.Errorf("the snapshot at %s holds\n%swant\n%s", tree, got, want)
		}
	}

	c.upgrade(e, c.settings)
	awaitLeader(e, kit.Image())
	e.T.Log("The new controller has taken over again.")
	e.CreateClaim("from-snapshot", kit.On(sourceNode), kit.FromSnapshot(deletedClaim))
	// Only a volume's current copy can be read.
	s.wantExport(kit.Binary(), rollingBackClaim)
	volumes := []volume{s.wantWhole("from-snapshot", sourceNode), s.wantWhole(rollingBackClaim, sourceNode)}
	wantNoFalseAlarm(e, volumes)
	e.DeleteSnapshot(deletedClaim)
	purgeAll(e)
	deleteClaims(e, volumes...)
	e.AwaitSnapshotGone(deletedClaim)
	e.AwaitSnapshotGone(rollingBackClaim)
	wantNothingLeft(e)
}

// takeSnapshots returns, by the path of each snapshot's files, what it must hold.
func (s *stock) takeSnapshots(claims ...string) map[string]string {
	s.T.Helper()
	for _, claim := range claims {
		s.CreateSnapshot(claim, claim)
	}
	taken := map[string]string{}
	for _, claim := range claims {
		taken[s.TreeOf(s.AwaitSnapshot(claim))] = s.contents[claim]
	}
	return taken
}

// sweepAndScan has the release clone and delete deletedClaim, and look for orphans.
func (s *stock) sweepAndScan(release kit.Release) {
	s.T.Helper()
	// That the release removes this shows that it has swept.
	abandoned := path.Join(s.Base, ".local-path-snapshots", "abandoned")
	s.OnNode(sourceNode, `mkdir -p "$1"`, abandoned)
	s.CreateClaim("clone", kit.On(sourceNode), copyOf(deletedClaim))
	s.expectCopy("clone", deletedClaim)
	cloned := s.wantWhole("clone", sourceNode)
	s.AwaitRemoved(sourceNode, abandoned)
	deleteClaims(s.Env, cloned, s.wantWhole(deletedClaim, sourceNode))
	s.T.Logf("The release's orphans are\n%s", s.Run(release.Binary(), "orphans", "--provisioner-name", s.Provisioner))
}
