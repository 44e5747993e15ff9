//go:build linux

package volumedir

import (
	"errors"
	"testing"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

var subpaths = []string{"a/b", "./c/", "never/made"}

func TestRollbackRemovesAVolumeWithOnlyItsEmptySubpaths(t *testing.T) {
	base := tt.New(t, "ns/v/a/b/", "ns/v/c/")
	for range 2 {
		tt.Must(t, Rollback(at(t, base, "ns/v"), subpaths))
		tt.Want(t, base)
	}
}

func TestRollbackKeepsAllOfAVolumeThatAWorkloadTouched(t *testing.T) {
	for _, entries := range [][]string{
		{"v/a/b/", "v/c/", "v/file"},
		{"v/a/b/", "v/c/file"},
		{"v/a/b/file", "v/c/"},
		{"v/a/b/", "v/c/their-directory/"},
		{"v/a/b/", "v/c -> a"},
	} {
		base := tt.New(t, entries...)
		if err := Rollback(at(t, base, "v"), subpaths); !errors.Is(err, ErrHoldsData) {
			t.Errorf("%q: got %v, want %v", entries, err, ErrHoldsData)
		}
		tt.Want(t, base, entries...)
	}
}
