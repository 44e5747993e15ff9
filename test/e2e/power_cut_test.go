//go:build e2e

package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

func wantCurrentAtEpoch(e *kit.Env, file string, epoch int64) {
	e.T.Helper()
	var metadata struct {
		Role           string
		Epoch          int64
		UnfinishedCopy bool
	}
	e.Must(json.Unmarshal([]byte(e.ReadFile(kit.Node2, file)), &metadata))
	// A file without a role is that of a current copy.
	if metadata.Epoch != epoch || metadata.UnfinishedCopy || metadata.Role != "current" && metadata.Role != "" {
		e.T.Errorf("want a current copy at epoch %d, got %+v", epoch, metadata)
	}
}

func TestWhatAPVNamesOutlastsAPowerCut(t *testing.T) {
	e := kit.Exclusive(t).InstallWithMoves()
	e.AttachDisk(kit.Node2, e.Base, kit.Ext4, "64M")

	e.Part("after a create", func() {
		pv := e.Provision("new", kit.Node2)
		e.CutPower(kit.Node2)
		e.PowerOn(kit.Node2)
		wantCurrentAtEpoch(e, metadataFile(e.Base, pv), 0)
		e.RunPod("new", "echo works >/data/f")
	})

	e.Part("after a move's switch", func() {
		pv := e.Provision("moved", kit.Node1)
		e.OnNode(kit.Node1, `mkdir "$1/sub"; head -c 8M /dev/urandom >"$1/sub/large"; echo small >"$1/f"; ln -s f "$1/link"`, kit.DirOf(pv))
		const describe = `cd "$1"; find . -printf '%p %M %l\n' | sort; sha256sum f sub/large`
		want := strings.TrimSpace(e.OnNode(kit.Node1, describe, kit.DirOf(pv)))
		adminWant(e, 0, moveArgs(e, "moved", "--to-node", kit.Node2, "--yes", "--no-wait"))
		e.Await("the switch", func() error {
			now, err := e.Client.CoreV1().PersistentVolumes().Get(e.Ctx, pv.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			return kit.Expect(kit.NodeOf(now) == kit.Node2, "the PV names %s", kit.NodeOf(now))
		})
		e.CutPower(kit.Node2)
		e.PowerOn(kit.Node2)
		wantText(e, "the moved volume", e.OnNode(kit.Node2, describe, kit.DirOf(pv)), want)
		wantCurrentAtEpoch(e, metadataFile(e.Base, pv), 1)
		wantServed(e, "moved", kit.Node2, "small")
	})
}
