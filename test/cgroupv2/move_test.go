//go:build cgroupv2

package cgroupv2

import (
	"testing"

	"local-path-provisioner/test/kit"
)

func TestMoveOffTheGuestAndBackLosesNothing(t *testing.T) {
	e := withGuest(t).InstallWithMoves()
	startCounter(e, guest)
	uid := e.Claim(claim).UID
	for _, node := range []string{other, guest} {
		// The way back is free only once the old directory has gone.
		e.Await("the claim's PV to be the only one", func() error {
			pvs := e.PVs()
			return kit.Expect(len(pvs) == 1, "there are %d", len(pvs))
		})
		admin(e, "move", claim, "--to-node", node, "--purge-source", "--yes")
		awaitCountingOn(e, node)
		found := volumeDir(e) + "/found"
		count, ended := wantOneInstantAt(e, node, found), unbroken(e, read(e, node, found+"/ended"))
		if count != ended || e.Claim(claim).UID != uid {
			t.Errorf("on %s the pod found %d numbers of %d, and the claim's UID is %s, want %s", node, count, ended, e.Claim(claim).UID, uid)
		}
	}
}
