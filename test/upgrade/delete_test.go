//go:build upgrade

package upgrade

import (
	"path"
	"slices"
	"time"

	"local-path-provisioner/test/kit"
)

const (
	purgeAfter     = "local.path.provisioner/purge-after"
	metadataFolder = ".local-path-metadata"
)

// purge checks that a timed archive has been kept so far, then brings its time forward and awaits its end.
func purge(e *kit.Env, v volume) {
	e.T.Helper()
	wantArchived(e, v)
	patchPV(e, v.archivePV(), `{"metadata": {"annotations": {%q: %q}}}`, purgeAfter, time.Now().UTC().Format(time.RFC3339))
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
	e.AwaitNoHelpers()

	for _, pv := range e.PVs() {
		e.T.Errorf("PV %s is left", pv.Name)
	}
	for _, node := range []string{plainNode, quotaNode} {
		names := slices.Concat(e.List(node, e.Base), e.List(node, path.Join(e.Base, archiveFolder)))
		left := slices.DeleteFunc(names, func(name string) bool { return name == archiveFolder || name == metadataFolder })
		if len(left) > 0 {
			e.T.Errorf("%s still has %q", node, left)
		}
	}
	// The qgroup 0/5 is the filesystem's own.
	if got := e.OnNode(quotaNode, `btrfs qgroup show "$1" | grep -o '^[0-9]*/[0-9]*'`, e.Base); got != "0/5\n" {
		e.T.Errorf("size limits are left; the qgroups are\n%s", got)
	}
}
