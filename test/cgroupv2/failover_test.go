//go:build cgroupv2

package cgroupv2

import (
	"testing"

	"local-path-provisioner/test/kit"
)

func TestFailoverFromTheGuestAfterItsPowerIsCut(t *testing.T) {
	e := withGuest(t).InstallWithStandby()
	startCounter(e, guest, kit.WithStandby("1s"))
	synced := awaitSync(e, guest, other)

	e.PowerOff(guest)
	failOver(e, guest, other, synced)

	e.PowerOn(guest)
	awaitSync(e, other, guest)
}

// The standby loses its power too, so it has only what it had written to its disk.
func TestFailoverOntoTheGuestAfterBothLostPower(t *testing.T) {
	e := withGuest(t).InstallWithStandby(kit.ControllerOn(guest), kit.WithoutLeaderElection())
	startCounter(e, other, kit.WithStandby("1s"))
	synced := awaitSync(e, other, guest)

	e.PowerOff(guest)
	e.PowerOff(other)
	e.PowerOn(guest)
	e.AwaitController()
	failOver(e, other, guest, synced)
}

// awaitSync awaits a whole standby, and then a further sync. It returns a number that the standby has.
func awaitSync(e *kit.Env, from, to string) int {
	e.T.Helper()
	e.AwaitEvent(claim, "Normal StandbyReady", " on "+to)
	count := countAt(e, from, volumeDir(e)) + 1
	awaitCount(e, to, e.AwaitStandby(claim).Copy.Path, count)
	return count
}

// failOver checks that the pod goes on with the same claim, from one instant that is no earlier than the number that was synced.
func failOver(e *kit.Env, from, to string, synced int) {
	e.T.Helper()
	uid := e.Claim(claim).UID
	e.AwaitNotReady(from)
	admin(e, "failover", claim, "--yes")
	e.T.Log(e.AwaitEvent(claim, "Warning FailedOver").Message)
	awaitCountingOn(e, to)
	found := wantOneInstantAt(e, to, volumeDir(e)+"/found")
	e.T.Logf("the pod found %d numbers, and the test had seen %d synced", found, synced)
	if found < synced || e.Claim(claim).UID != uid {
		e.T.Errorf("numbers are missing, or the claim's UID is %s, want %s", e.Claim(claim).UID, uid)
	}
}
