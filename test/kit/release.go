package kit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// releaseVariable names the variable that holds the folder of a built commit, for the process that runs inside the cluster's network.
func releaseVariable(commit string) string { return "E2E_RELEASE_" + commit }

// ErrNoHistory means that git cannot supply a commit, as in a source archive or a shallow clone.
var ErrNoHistory = errors.New("the git history is missing")

// Release is an earlier commit of the product, built.
type Release struct {
	// Tree is the folder that holds the commit's files.
	Tree string
}

// Tag returns the tag of the release's image.
func (r Release) Tag() string { return filepath.Base(r.Tree) }

// Image returns the name of the release's image.
func (r Release) Image() string { return product + ":" + r.Tag() }

// Binary returns the path of the release's program.
func (r Release) Binary() string { return filepath.Join(r.Tree, "bin", product) }

// BuildRelease takes a commit from git history and builds it, unless the cache folder has it already.
// Call it before Main, so that git and Go run as the caller and can reach the network.
func BuildRelease(commit string) (Release, error) {
	if tree := os.Getenv(releaseVariable(commit)); tree != "" {
		return Release{Tree: tree}, nil
	}
	if _, err := output(exec.Command("git", "-C", Path(), "cat-file", "-e", commit+"^{commit}")); err != nil {
		return Release{}, fmt.Errorf("%w: %w", ErrNoHistory, err)
	}
	cache, err := cacheFolder()
	if err != nil {
		return Release{}, err
	}
	release := Release{Tree: filepath.Join(cache, fmt.Sprintf("release-%.12s", commit))}
	if !release.built() {
		// Another run may have put the same release in place first.
		if err := release.build(commit); err != nil && !release.built() {
			return Release{}, err
		}
	}
	return release, os.Setenv(releaseVariable(commit), release.Tree)
}

func (r Release) built() bool {
	_, err := os.Stat(r.Binary())
	return err == nil
}

// build works in another folder and then renames it, so that the cache never holds half a release.
func (r Release) build(commit string) error {
	work, err := os.MkdirTemp(filepath.Dir(r.Tree), "unfinished-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	archive, unfinished := filepath.Join(work, "source.tar"), Release{Tree: filepath.Join(work, r.Tag())}
	if _, err := output(exec.Command("git", "-C", Path(), "archive", "--prefix", r.Tag()+"/", "--output", archive, commit)); err != nil {
		return err
	}
	if _, err := output(exec.Command("tar", "--extract", "--file", archive, "--directory", work)); err != nil {
		return err
	}
	if err := compile(unfinished.Tree, r.Tag(), unfinished.Binary()); err != nil {
		return err
	}
	return os.Rename(unfinished.Tree, r.Tree)
}

// cacheFolder makes and returns the folder that test/cluster/tools also uses.
func cacheFolder() (string, error) {
	folder := os.Getenv("TOOLS_CACHE")
	if folder == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		folder = filepath.Join(cache, product)
	}
	folder, err := filepath.Abs(folder)
	if err != nil {
		return "", err
	}
	return folder, os.MkdirAll(folder, 0o755)
}

// LoadRelease loads a release's image on every node.
func (e *Env) LoadRelease(release Release) {
	e.T.Helper()
	e.Must(loadImage(release.Binary(), release.Tag()))
}
