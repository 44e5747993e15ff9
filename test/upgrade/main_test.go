//go:build upgrade

// Package upgrade tests that an install of the released commit keeps its volumes through an upgrade. See docs/testing.md.
package upgrade

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"local-path-provisioner/test/kit"
)

// releasedCommit is the version that users run.
const releasedCommit = "15417ae573495fb8c953025163eae6bd92a9dc42"

var (
	release kit.Release
	// errRelease says why the release could not be built.
	errRelease error
)

func TestMain(m *testing.M) {
	release, errRelease = kit.BuildRelease(releasedCommit)
	switch {
	case errors.Is(errRelease, kit.ErrNoHistory):
		m.Run()
	case errRelease != nil:
		fmt.Fprintln(os.Stderr, "building the released commit:", errRelease)
		os.Exit(1)
	default:
		kit.Main(m)
	}
}

func requireRelease(t *testing.T) {
	t.Helper()
	if errRelease != nil {
		t.Skipf("The upgrade test was skipped. It builds the released commit, so it needs a full clone "+
			"(in a shallow one, run `git fetch --unshallow`), but %v", errRelease)
	}
}
