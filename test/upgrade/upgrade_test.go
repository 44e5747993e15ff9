//go:build upgrade

package upgrade

import (
	"fmt"
	"slices"
	"testing"

	"local-path-provisioner/test/kit"
)

// upgradeCase is an install of a release, and the route that it takes.
type upgradeCase struct {
	settings
	route
}

// runCases runs a test for each case, side by side.
func runCases(t *testing.T, cases []upgradeCase, test func(*kit.Env, upgradeCase)) {
	t.Helper()
	requireReleases(t)
	t.Cleanup(func() { kit.RepeatReasons(t) })
	for _, c := range cases {
		t.Run(fmt.Sprintf("%.7s %s", c.commit, c.name), func(t *testing.T) {
			e := kit.Parallel(t)
			e.LoadRelease(c.release())
			if c.snapshots {
				e.InstallSnapshotCRDs()
			}
			test(e, c)
		})
	}
}

// The second release takes its other two routes in TestMovesOutliveAnUpgrade.
func TestVolumesOutliveAnUpgrade(t *testing.T) {
	t.Parallel()
	runCases(t, []upgradeCase{
		{settings{commit: firstRelease}, manifestToImage},
		{settings{commit: firstRelease}, manifestToManifest},
		{settings{commit: firstRelease}, chartToImage},
		{settings{commit: firstRelease, snapshots: true}, chartToChart},
		{settings{commit: secondRelease, snapshots: true}, manifestToManifest},
		{settings{commit: secondRelease, resident: true}, chartToImage},
	}, upgradeVolumes)
}

func upgradeVolumes(e *kit.Env, c upgradeCase) {
	mountQuotaDisk(e)
	c.install(e, c.settings, nil)
	awaitLeader(e, c.release().Image())
	old := makeVolumes(e)

	changeScripts(e, c, holdingScripts)
	work := startWork(e, old.unwanted)
	if pods := e.Helpers(kit.ActionLabel + " in (create, delete)"); c.resident && len(pods) > 0 {
		e.T.Fatalf("the work in flight was to be a resident helper's, but it has the pod %s", pods[0].Name)
	}
	// The helpers keep the scripts that they started with, and the upgrade meets the release's own.
	c.install(e, c.settings, nil)

	c.upgrade(e, c.settings)
	awaitLeader(e, kit.Image())
	e.T.Log("The new controller has taken over.")

	created := work.finish(e)
	if c.resident {
		awaitResidents(e, kit.Image())
	}
	var rolledBack []volume
	if c.snapshots {
		rolledBack = snapshotAndRollBack(e, old.bound[:snapshottedCount])
		copy(old.bound, rolledBack)
	}
	restored := restore(e, old)
	volumes := slices.Concat(old.bound, restored, []volume{created, clone(e, old.bound[0], "cloned-later")})
	startPods(e, volumes)
	wantData(e, volumes)
	expand(e, volumes)
	stopPods(e)
	wantNoFalseAlarm(e, volumes)
	purge(e, old.expiring)
	awaitRollbacksForgotten(e, rolledBack)
	deleteAll(e, volumes)
}

// changeScripts returns once the next task on plainNode gets the scripts. A resident helper is replaced for that.
func changeScripts(e *kit.Env, c upgradeCase, custom scripts) {
	e.T.Helper()
	if c.resident {
		earlier := e.AwaitResident(plainNode)
		c.install(e, c.settings, custom)
		e.AwaitResident(plainNode, earlier)
		return
	}
	c.install(e, c.settings, custom)
	e.AwaitLog("Config reloaded")
}
