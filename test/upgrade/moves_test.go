//go:build upgrade

package upgrade

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"local-path-provisioner/test/kit"
)

// Volumes begin on sourceNode.
const sourceNode, targetNode = kit.Node2, kit.Node1

// These claims are named for what happens to them. phases_test.go has the others.
const (
	// The release has moved these two. After the upgrade, the archive of one is purged and that of the other is restored.
	purgedClaim, restoredClaim = "purged", "restored"
	// The release has exported this one.
	exportedClaim = "exported"
)

func TestMovesOutliveAnUpgrade(t *testing.T) {
	t.Parallel()
	runCases(t, []upgradeCase{
		{settings{commit: secondRelease, moves: true}, manifestToImage},
		{settings{commit: secondRelease, moves: true, resident: true}, chartToChart},
	}, upgradeMoves)
}

func upgradeMoves(e *kit.Env, c upgradeCase) {
	e.Needs("ValidatingAdmissionPolicy", "1.30")
	oldPlugin, export := c.release().Binary(), filepath.Join(e.T.TempDir(), "export.tar.zst")
	c.install(e, c.settings, holdingSetup)
	awaitLeader(e, c.release().Image())
	s := newStock(e, slices.Concat(heldClaims, []string{purgedClaim, restoredClaim, exportedClaim}))

	s.ask(purgedClaim, request{ID: "old", Node: targetNode})
	s.ask(restoredClaim, request{ID: "old", Node: targetNode})
	admin(e, oldPlugin, "export", exportedClaim, "--file", export)
	s.expectCopy("imported", exportedClaim)
	s.expectCopy("from-archive", restoredClaim)
	archives := map[string]archive{purgedClaim: s.awaitArchive(purgedClaim, "old"), restoredClaim: s.awaitArchive(restoredClaim, "old")}
	s.write(purgedClaim, targetNode, "after its move")
	s.write(restoredClaim, targetNode, "after its move")
	s.write(exportedClaim, sourceNode, "after its export")
	if c.resident {
		// Moves run in pods of their own. Without other work, their target gets a resident helper only when its Node
		// object next changes, which can take over five minutes.
		deleteClaims(e, volume{claim: "passing", pv: e.Provision("passing", targetNode)})
	}
	s.holdMoves(oldPlugin)
	if c.resident {
		awaitResidents(e, c.release().Image())
	}
	s.awaitHeld()

	e.T.Log("The release has a move in each phase.")
	c.upgrade(e, c.settings)
	awaitLeader(e, kit.Image())
	e.T.Log("The new controller has taken over.")

	s.finishMoves()
	e.T.Log("The release's moves have ended.")
	if c.resident {
		awaitResidents(e, kit.Image())
	}

	// These two moves run beside the commands that follow. The pod of the second keeps it from ending.
	s.ask(exportedClaim, request{ID: "new", Node: targetNode})
	s.ask(undoingClaim, request{ID: "new", Node: targetNode, NoEvict: true})
	s.restoreArchive(archives[restoredClaim], "from-archive")
	s.purgeArchive(archives[purgedClaim])
	admin(e, kit.Binary(), "import", "imported", "--file", export, "--node", sourceNode)
	// A node lets only a volume's current copy be read, so this shows that each move has made its copy that.
	for _, claim := range []string{preparingClaim, copyingClaim, stoppingClaim, lastPassClaim, switchingClaim} {
		s.wantExport(kit.Binary(), claim)
	}
	s.awaitPhase(undoingClaim, "Stopping")
	s.cancel(undoingClaim)
	s.awaitEnd(undoingClaim, "new", "Cancelled", sourceNode)
	// It cannot move back until its old directory is out of the way.
	s.awaitArchive(exportedClaim, "new")

	// The released plugin meets a volume that the new controller has moved.
	s.wantExport(oldPlugin, exportedClaim)
	admin(e, oldPlugin, "move", exportedClaim, "--to-node", sourceNode, "--yes")
	s.wantWhole(exportedClaim, sourceNode)

	e.DeletePod(undoingClaim)
	e.DeletePod(cancelledClaim)
	purgeAll(e)
	volumes := s.wantAllWhole()
	startPods(e, volumes)
	wantData(e, volumes)
	stopPods(e)
	wantNoFalseAlarm(e, volumes)
	deleteClaims(e, volumes...)
	wantNothingLeft(e)
}

// wantExport exports a claim with one of the product's binaries, and checks what tar unpacks.
func (s *stock) wantExport(binary, claim string) {
	s.T.Helper()
	export, unpacked := filepath.Join(s.T.TempDir(), "export.tar"), s.T.TempDir()
	admin(s.Env, binary, "export", claim, "--file", export, "--require-consistent")
	s.Run("tar", "--extract", "--preserve-permissions", "--numeric-owner", "--file", export, "--directory", unpacked)
	if got, want := s.Run("sh", "-ec", describeTree, "sh", unpacked), s.contents[claim]; got != want {
		s.T.Errorf("the export of claim %s by %s holds\n%swant\n%s", claim, binary, got, want)
	}
}

// archive is the directory that a move has left on sourceNode, and the PV that times its purge.
type archive struct{ pv, dir string }

// awaitArchive awaits the end of a move, and of the archiving that follows it.
func (s *stock) awaitArchive(claim, id string) archive {
	s.T.Helper()
	s.awaitEnd(claim, id, "Moved", targetNode)
	vacated := s.pvs[claim] + "-moved-" + id
	s.AwaitPVGone(vacated)
	pv := s.PV("archive-" + vacated)
	if dir := kit.DirOf(pv); !strings.HasPrefix(dir, path.Join(s.Base, archiveFolder)) || !s.Exists(sourceNode, dir) {
		s.T.Fatalf("%s is not an archive on %s", dir, sourceNode)
	}
	return archive{pv: pv.Name, dir: kit.DirOf(pv)}
}

func (s *stock) restoreArchive(a archive, claim string) {
	s.T.Helper()
	admin(s.Env, kit.Binary(), "restore", a.dir, "--node", sourceNode, "--claim", claim, "--reclaim-policy", "Delete")
	// Its purge must be called off.
	s.AwaitPVGone(a.pv)
	s.wantWhole(claim, sourceNode)
}

func (s *stock) purgeArchive(a archive) {
	s.T.Helper()
	if !s.Exists(sourceNode, path.Join(a.dir, dataFile)) {
		s.T.Errorf("the archive %s has gone before its time", a.dir)
	}
	purgeNow(s.Env, a.pv)
	s.AwaitPVGone(a.pv)
	if s.Exists(sourceNode, a.dir) {
		s.T.Errorf("the purge left %s", a.dir)
	}
}
