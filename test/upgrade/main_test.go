//go:build upgrade

// Package upgrade tests that an install of each released commit keeps its volumes through an upgrade. See docs/development/testing.md.
package upgrade

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"local-path-provisioner/test/kit"
)

// The commits that users run. Moves, exports and resident helpers came with the second.
const (
	firstRelease  = "15417ae573495fb8c953025163eae6bd92a9dc42"
	secondRelease = "8788e2077d99e9734a91bf2cde8a0f280c680b45"
)

var (
	// releases has each of them, built.
	releases = map[string]kit.Release{}
	// errReleases says why one could not be built.
	errReleases error
)

func TestMain(m *testing.M) {
	errReleases = buildReleases(firstRelease, secondRelease)
	switch {
	case errors.Is(errReleases, kit.ErrNoHistory):
		m.Run()
	case errReleases != nil:
		fmt.Fprintln(os.Stderr, "building a released commit:", errReleases)
		os.Exit(1)
	default:
		kit.Main(m)
	}
}

func buildReleases(commits ...string) error {
	for _, commit := range commits {
		release, err := kit.BuildRelease(commit)
		if err != nil {
			return err
		}
		releases[commit] = release
	}
	return nil
}

func requireReleases(t *testing.T) {
	t.Helper()
	if errReleases != nil {
		t.Skipf("The upgrade test was skipped. It builds the released commits, so it needs a full clone "+
			"(in a shallow one, run `git fetch --unshallow`), but %v", errReleases)
	}
}
