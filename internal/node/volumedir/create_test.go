//go:build linux

package volumedir

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestCreateSetsTheModeWhateverTheUmaskAndCanBeRepeated(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	base := t.TempDir() + "/missing"
	for range 2 {
		tt.Must(t, Create(at(t, base, "ns/v"), DefaultAccess()))
		tt.WantMode(t, base+"/ns/v", 0o777)
	}
}

func TestCreateGivesOwnerAndModeToTheVolumeAndItsSubpaths(t *testing.T) {
	tt.NeedRoot(t)
	base := t.TempDir()
	deep := strings.Repeat("d/", 500)
	tt.Must(t, Create(at(t, base, "v"), Access{User: 70, Group: 71, Perm: 0o3750}))
	tt.Must(t, MakeSubpaths(at(t, base, "v"), []string{"a/b", "a/c", deep}))
	for _, name := range []string{"", "a", "a/b", "a/c", deep} {
		tt.WantMode(t, base+"/v/"+name, 0o3750)
		if stat := tt.Stat(t, base+"/v/"+name); stat.Uid != 70 || stat.Gid != 71 {
			t.Errorf("%.20q belongs to %d:%d", name, stat.Uid, stat.Gid)
		}
	}
}

func TestCreateKeepsTheModesOfDirectoriesThatHoldData(t *testing.T) {
	base := tt.New(t, "v/pgdata/PG_VERSION", "v/empty/")
	tt.Must(t, errors.Join(os.Chmod(base+"/v", 0o750), os.Chmod(base+"/v/pgdata", 0o700), os.Chmod(base+"/v/empty", 0o711)))
	tt.Must(t, Create(at(t, base, "v"), DefaultAccess()))
	tt.Must(t, MakeSubpaths(at(t, base, "v"), []string{"pgdata", "empty", "new"}))
	for name, mode := range map[string]uint32{"": 0o750, "pgdata": 0o700, "empty": 0o711, "new": 0o750} {
		tt.WantMode(t, base+"/v/"+name, mode)
	}
}

func TestSubpathsFinishWhatAKilledHelperBegan(t *testing.T) {
	base := t.TempDir()
	tt.Must(t, Create(at(t, base, "v"), DefaultAccess()))
	tt.Must(t, os.Mkdir(base+"/v/a", privateMode))
	tt.Must(t, MakeSubpaths(at(t, base, "v"), []string{"a/b"}))
	tt.WantMode(t, base+"/v/a", 0o777)
}

func TestSubpathsStayInTheVolume(t *testing.T) {
	entries := []string{"v/link -> ../other", "other/"}
	base := tt.New(t, entries...)
	tt.WantError(t, MakeSubpaths(at(t, base, "v"), []string{"link/a"}), "symlink")
	tt.WantError(t, MakeSubpaths(at(t, base, "v"), []string{"fine", "../other/a"}), `".."`)
	tt.Want(t, base, entries...)
}

func TestOnlyAnEmptyBaseOfRootsIsTightened(t *testing.T) {
	tt.NeedRoot(t)
	root := tt.New(t, "empty/", "used/other/", "theirs/")
	tt.Must(t, os.Chown(root+"/theirs", 1000, 1000))
	for name, mode := range map[string]uint32{"empty": 0o700, "used": 0o755, "theirs": 0o755} {
		tt.Must(t, os.Chmod(root+"/"+name, 0o755))
		tt.Must(t, Create(at(t, root+"/"+name, "v"), DefaultAccess()))
		tt.WantMode(t, root+"/"+name, mode)
	}
}

func TestCreateStartsOverWhenItsParentIsPruned(t *testing.T) {
	base := t.TempDir()
	pruned := false
	tt.Must(t, at(t, base, "a/b/v").WithParent(func(parent *fstree.Dir) error {
		if !pruned {
			pruned = true
			tt.Must(t, Delete(at(t, base, "a/b/other")))
		}
		return mkdir(parent, "v", 0o755)
	}))
	tt.Want(t, base, "a/b/v/")
}

func TestHelpersMakeAndPruneTheSameParentsAtOnce(t *testing.T) {
	base := t.TempDir()
	var helpers errgroup.Group
	for i := range 4 {
		place := at(t, base, fmt.Sprint("a/b/c/", i))
		helpers.Go(func() (err error) {
			for round := 0; round < 30 && err == nil; round++ {
				err = errors.Join(Create(place, DefaultAccess()), os.WriteFile(place.String()+"/data", nil, 0o600), Delete(place))
			}
			return err
		})
	}
	tt.Must(t, helpers.Wait())
	tt.Want(t, base)
}

func TestPrepareMakesOnlyParentsAndCanInsistOnEmptiness(t *testing.T) {
	base := tt.New(t, "full/data", "empty/")
	tt.Must(t, Prepare(at(t, base, "ns/v"), true))
	tt.Must(t, Prepare(at(t, base, "empty"), true))
	tt.Must(t, Prepare(at(t, base, "full"), false))
	tt.WantError(t, Prepare(at(t, base, "full"), true), "already holds data")
	tt.Want(t, base, "full/data", "empty/", "ns/")
}
