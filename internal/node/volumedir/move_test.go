//go:build linux

package volumedir

import (
	"errors"
	"testing"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestMoveArchivesAndRestoresAndCanBeRepeated(t *testing.T) {
	base := tt.New(t, "ns/v/data")
	live, archived := at(t, base, "ns/v"), at(t, base, ".archive/v")
	for range 2 {
		tt.Must(t, Move(live, archived))
		tt.Want(t, base, ".archive/v/data")
	}
	tt.WantMode(t, base+"/.archive", 0o700)
	tt.Must(t, Move(archived, live))
	tt.Want(t, base, "ns/v/data")
}

func TestMoveReplacesNothing(t *testing.T) {
	for _, target := range []string{"to/", "to/data", "to", "to -> from"} {
		base := tt.New(t, "from/data", target)
		tt.WantError(t, Move(at(t, base, "from"), at(t, base, "to")), "exists already")
		tt.Want(t, base, "from/data", target)
	}
}

func TestMoveOfNothingSaysSoAndMakesNothing(t *testing.T) {
	base := t.TempDir()
	if err := Move(at(t, base, "v"), at(t, base, ".archive/v")); !errors.Is(err, ErrNothingToMove) {
		t.Errorf("got %v, want %v", err, ErrNothingToMove)
	}
	tt.Want(t, base)
}

func TestMoveToAnotherDiskIsRefused(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base := t.TempDir()
		tt.Disk(t, base+"/disk", "1m")
		tt.Add(t, base, "disk/v/data")
		tt.WantError(t, Move(at(t, base, "disk/v"), at(t, base, ".archive/v")), "another mount")
		tt.Want(t, base, "disk/v/data")
	})
}
