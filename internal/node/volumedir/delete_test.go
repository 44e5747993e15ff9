//go:build linux

package volumedir

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestDeleteRemovesTheVolumeAndOnlyItsEmptyParents(t *testing.T) {
	base := tt.New(t, "a/b/c/v/dir/file", "a/b/c/v/link -> ../../../other", "a/other/data", "empty/")
	tt.Must(t, unix.Mkfifo(base+"/a/b/c/v/fifo", 0o600))
	for range 2 {
		tt.Must(t, Delete(at(t, base, "a/b/c/v")))
		tt.Want(t, base, "a/other/data", "empty/")
	}
}

func TestDeletePrunesWhatAKilledHelperLeftAndKeepsTheBase(t *testing.T) {
	root := tt.New(t, "base/a/")
	tt.Must(t, Delete(at(t, root+"/base", "a/b/c/v")))
	tt.Want(t, root, "base/")
}

func TestDeleteGoesDeeperThanPathsAndDescriptorsReach(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base := t.TempDir()
		tt.Disk(t, base, "16m")
		tt.Add(t, base, "v/")
		tt.Deep(t, base+"/v", 1000)
		tt.LimitFiles(t, 64)
		tt.Must(t, Delete(at(t, base, "v")))
		tt.Want(t, base)
	})
}

func TestDeleteOpensDirectoriesThatShutOutTheirOwner(t *testing.T) {
	tt.Unprivileged(t, func(t *testing.T) {
		base := tt.New(t, "v/readonly/file", "v/closed/file", "v/unsearchable/dir/file")
		for name, mode := range map[string]os.FileMode{"readonly": 0o555, "closed": 0, "unsearchable": 0o600} {
			tt.Must(t, os.Chmod(base+"/v/"+name, mode))
		}
		tt.Must(t, os.Chmod(base+"/v", 0o500))
		tt.Must(t, Delete(at(t, base, "v")))
		tt.Want(t, base)
	})
}

func TestDeleteStopsAtAMountOfTheSameFilesystemAndNamesIt(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "base/dir/in/mnt/", "base/file/in/mnt", "outside/data")
		tt.Bind(t, root+"/outside", root+"/base/dir/in/mnt")
		tt.Bind(t, root+"/outside/data", root+"/base/file/in/mnt")
		for _, name := range []string{"dir", "file"} {
			tt.WantError(t, Delete(at(t, root+"/base", name)), "/base/"+name+"/in/mnt", "is a mount point")
		}
		tt.Want(t, root+"/outside", "data")
	})
}

func TestSeveralHelpersDeleteOneVolumeAtOnce(t *testing.T) {
	for range 5 {
		base := t.TempDir()
		for i := range 300 {
			tt.Add(t, base, fmt.Sprintf("ns/v/%d/%d", i%7, i))
		}
		tt.Deep(t, base+"/ns/v", 100)
		var helpers errgroup.Group
		for range 3 {
			helpers.Go(func() error { return Delete(at(t, base, "ns/v")) })
		}
		tt.Must(t, helpers.Wait())
		tt.Want(t, base)
	}
}
