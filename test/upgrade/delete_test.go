//go:build upgrade

package upgrade

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

const (
	purgeAfter     = "local.path.provisioner/purge-after"
	metadataFolder = ".local-path-metadata"
	longAgo        = "2000-01-01T00:00:00Z"
)

func purgeNow(e *kit.Env, pv string) {
	e.T.Helper()
	patchPV(e, pv, `{"metadata": {"annotations": {%q: %q}}}`, purgeAfter, longAgo)
}

// purge checks that a timed archive has been kept so far, then brings its time forward and awaits its end.
func purge(e *kit.Env, v volume) {
	e.T.Helper()
	wantArchived(e, v)
	purgeNow(e, v.archivePV())
	e.AwaitPVGone(v.archivePV())
	if e.Exists(v.node(), v.archiveDir(e)) {
		e.T.Errorf("the purge left %s", v.archiveDir(e))
	}
}

func wantArchived(e *kit.Env, v volume) {
	e.T.Helper()
	if got := e.ReadFile(v.node(), path.Join(v.archiveDir(e), dataFile)); got != v.data {
		e.T.Errorf("the archive of claim %s holds %q, want %q", v.claim, got, v.data)
	}
}

// deleteAll deletes the volumes, and checks that nothing of the test is left in the cluster or on the disks.
func deleteAll(e *kit.Env, volumes []volume) {
	e.T.Helper()
	deleteClaims(e, volumes...)
	purge(e, volumes[slices.IndexFunc(volumes, func(v volume) bool { return v.claim == archivingClaim })])
	wantNothingLeft(e)
	// The qgroup 0/5 is the filesystem's own.
	if got := e.OnNode(quotaNode, `btrfs qgroup show "$1" | grep -o '^[0-9]*/[0-9]*'`, e.Base); got != "0/5\n" {
		e.T.Errorf("size limits are left; the qgroups are\n%s", got)
	}
}

// purgeAll brings the time of every archive forward, and awaits the end of all PVs but those of claims.
func purgeAll(e *kit.Env) {
	e.T.Helper()
	e.Await("the PVs without a claim to go", func() error {
		var left []string
		for _, pv := range e.PVs() {
			if pv.Status.Phase == corev1.VolumeBound {
				continue
			}
			left = append(left, pv.Name)
			if pv.Annotations[purgeAfter] > longAgo {
				purgeNow(e, pv.Name)
			}
		}
		return kit.Expect(len(left) == 0, "there are %q", left)
	})
}

func wantNothingLeft(e *kit.Env) {
	e.T.Helper()
	e.AwaitNoHelpers()
	for _, pv := range e.PVs() {
		e.T.Errorf("PV %s is left", pv.Name)
	}
	for _, node := range []string{plainNode, quotaNode} {
		if left := e.OnNode(node, `[ ! -e "$1" ] || find "$1" -mindepth 1 ! -path "$1/$2" ! -path "$1/$3"`, e.Base, archiveFolder, metadataFolder); left != "" {
			e.T.Errorf("%s still has\n%s", node, left)
		}
	}
}
