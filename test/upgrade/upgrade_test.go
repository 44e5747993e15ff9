//go:build upgrade

package upgrade

import (
	"slices"
	"testing"

	"local-path-provisioner/test/kit"
)

func TestVolumesOutliveAnUpgrade(t *testing.T) {
	requireRelease(t)
	for name, c := range map[string]struct {
		install func(*kit.Env, scripts)
		upgrade func(*kit.Env)
	}{
		"manifest to image":    {installManifest, upgradeManifestImage},
		"manifest to manifest": {installManifest, upgradeManifest},
		"chart to image":       {installChart, upgradeChartImage},
		"chart to chart":       {installChart, upgradeChart},
	} {
		t.Run(name, func(t *testing.T) {
			e := kit.Parallel(t)
			e.LoadRelease(release)
			mountQuotaDisk(e)
			c.install(e, nil)
			awaitLeader(e, release.Image())
			old := makeVolumes(e)

			c.install(e, holdingScripts)
			e.AwaitLog("Config reloaded")
			work := startWork(e, old.unwanted)
			// The helpers keep the scripts that they started with, and the upgrade meets the release's own.
			c.install(e, nil)

			c.upgrade(e)
			awaitLeader(e, kit.Image())
			t.Log("The new controller has taken over.")

			created := work.finish(e)
			restored := restore(e, old)
			volumes := slices.Concat(old.bound, restored, []volume{created, clone(e, old.bound[0], "cloned-later")})
			startPods(e, volumes)
			wantData(e, volumes)
			expand(e, volumes)
			stopPods(e)
			purge(e, old.expiring)
			deleteAll(e, volumes)
		})
	}
}
