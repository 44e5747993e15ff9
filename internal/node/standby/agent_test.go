//go:build linux

package standby

import (
	"os"
	"testing"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestAStandbyIsFilledAndThenFollowsItsGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, "data", "wal")
	tt.Add(t, r.from.base, "data/base/1", "data/empty/", "data/link -> base/1", "wal/0001")
	writeAt(t, r.from.path("data/table"), 0, noise(1, 2*mib))
	r.start()
	r.awaitSync()
	r.wantEqual()

	writeAt(t, r.from.path("data/table"), mib, []byte("changed"))
	tt.Must(t, os.Rename(r.from.path("wal/0001"), r.from.path("wal/0002")))
	r.awaitSync()
	r.wantEqual()
}
