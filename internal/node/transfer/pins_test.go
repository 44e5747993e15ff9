//go:build linux

package transfer

import (
	"testing"

	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestDroppingThePinsLeavesTheManifest(t *testing.T) {
	root := tt.New(t, "manifest", pinID(7).name(), pinID(9).name())
	folder, err := fstree.Open(root)
	tt.Must(t, err)
	defer folder.Close()
	pins := NewPins(folder, 0)
	tt.Must(t, pins.Drop())
	tt.Want(t, root, "manifest")
	if pins.take(7) != nil {
		t.Error("the next pass still finds a pin")
	}
}
