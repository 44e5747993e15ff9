//go:build upgrade

package upgrade

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// restore brings back the release's archives and lost volumes with the command under test, and returns them.
func restore(e *kit.Env, old oldVolumes) []volume {
	e.T.Helper()
	run := func(like volume, args ...string) {
		e.T.Helper()
		e.Run(kit.Binary(), slices.Concat([]string{
			"restore", "--provisioner-name", e.Provisioner, "--node", like.node(), "--class", like.pv.Spec.StorageClassName, "--size", oldSize,
		}, args)...)
	}
	// The archives go to the plain class, so that deleting them later wipes them.
	run(old.lostPlain, old.lostPlain.dir(), old.timed.archiveDir(e), old.untimed.archiveDir(e))
	run(old.lostPatterned, old.lostPatterned.dir(), "--namespace", e.Namespace, "--claim", old.lostPatterned.claim)
	run(old.lostLimited, old.lostLimited.dir())
	// Its purge must be called off.
	e.AwaitPVGone(old.timed.archivePV())

	restored := []volume{old.lostPlain, old.lostPatterned, old.lostLimited, old.timed, old.untimed}
	for i, v := range restored {
		restored[i].pv = e.AwaitBound(v.claim)
		setPolicy(e, restored[i], corev1.PersistentVolumeReclaimDelete)
	}
	return restored
}
