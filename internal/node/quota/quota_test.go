//go:build linux

package quota

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/volumedir"
)

func TestParseIDTakesOnlyIDsThatWeGiveOut(t *testing.T) {
	for _, text := range []string{"project-1073741824", "qgroup-256"} {
		if id, err := ParseID(text); err != nil || id.String() != text {
			t.Errorf("ParseID(%q) = %v, %v", text, id, err)
		}
	}
	// Project 0 holds XFS's default limits, and qgroup 5 is the whole of a btrfs.
	for _, text := range []string{"", "256", "project-0", "project-42", "project-4294967296", "qgroup-5", "qgroup--256", "zfs-300"} {
		if id, err := ParseID(text); err == nil {
			t.Errorf("ParseID(%q) = %v, want an error", text, id)
		}
	}
}

func TestStructsHaveTheKernelsSizes(t *testing.T) {
	for name, size := range map[string][2]uintptr{
		"fsxattr":                        {unsafe.Sizeof(fsxattr{}), 28},
		"if_dqblk":                       {unsafe.Sizeof(dqblk{}), 72},
		"fs_quota_statv":                 {unsafe.Sizeof(quotaStatV{}), 160},
		"btrfs_ioctl_vol_args":           {unsafe.Sizeof(volumeArgs{}), 4096},
		"btrfs_ioctl_search_args":        {unsafe.Sizeof(searchArgs{}), 4096},
		"btrfs_ioctl_ino_lookup_args":    {unsafe.Sizeof(inodeLookupArgs{}), 4096},
		"btrfs_ioctl_fs_info_args":       {unsafe.Sizeof(filesystemInfoArgs{}), 1024},
		"btrfs_ioctl_qgroup_create_args": {unsafe.Sizeof(qgroupCreateArgs{}), 16},
		"btrfs_ioctl_qgroup_limit_args":  {unsafe.Sizeof(qgroupLimitArgs{}), 48},
	} {
		if size[0] != size[1] {
			t.Errorf("%s has %d bytes, want %d", name, size[0], size[1])
		}
	}
}

// withProjects runs test in a new directory of each filesystem that has project quotas.
func withProjects(t *testing.T, test func(t *testing.T, base *fstree.Dir)) {
	disks := os.Getenv("QUOTA_TEST_DISKS")
	if disks == "" {
		t.Skip("needs project quotas; `make test-quota` runs this in a guest that has them")
	}
	for _, disk := range []string{"xfs", "ext4"} {
		t.Run(disk, func(t *testing.T) {
			path, err := os.MkdirTemp(disks+"/"+disk, "base")
			tt.Must(t, err)
			base, err := fstree.Open(path)
			tt.Must(t, err)
			defer base.Close()
			test(t, base)
		})
	}
}

func child(t *testing.T, parent *fstree.Dir, name string) *fstree.Dir {
	t.Helper()
	dir, err := volumedir.MakeChild(parent, name)
	tt.Must(t, err)
	t.Cleanup(dir.Close)
	return dir
}

// countFrom offers the same ids to every helper. They lie outside the range of the other tests' random ones.
func countFrom(first uint64) func() uint64 {
	return func() uint64 {
		first++
		return first - 1
	}
}

func TestAProjectThatHasFilesOrALimitIsNotTaken(t *testing.T) {
	withProjects(t, func(t *testing.T, base *fstree.Dir) {
		tt.Must(t, setProject(child(t, base, "theirs"), 100, 0))
		tt.Must(t, projects{}.setLimit(base, 101, 1<<20))
		if number, err := takeAny(child(t, base, "ours"), countFrom(100)); number != 102 || err != nil {
			t.Errorf("took %d, want 102: %v", number, err)
		}
	})
}

func TestHelpersThatWantTheSameProjectsNeverShareOne(t *testing.T) {
	withProjects(t, func(t *testing.T, base *fstree.Dir) {
		numbers := make([]uint64, 100)
		var helpers errgroup.Group
		start := make(chan struct{})
		for i := range numbers {
			dir := child(t, base, string(rune('A'+i)))
			helpers.Go(func() (err error) {
				<-start
				numbers[i], err = takeAny(dir, countFrom(1000))
				return err
			})
		}
		close(start)
		tt.Must(t, helpers.Wait())
		seen := map[uint64]bool{}
		for _, number := range numbers {
			if seen[number] {
				t.Fatalf("project %d was taken twice", number)
			}
			seen[number] = true
		}
	})
}

func TestAnInheritedOrHalfTakenProjectIsNotADirectorysOwn(t *testing.T) {
	withProjects(t, func(t *testing.T, base *fstree.Dir) {
		outer, err := projects{}.claim(base, "outer")
		tt.Must(t, err)
		if inner, err := (projects{}).claim(child(t, base, "outer"), "inner"); inner == outer || err != nil {
			t.Errorf("a new directory kept its parent's project %d: %v", inner, err)
		}
		tt.Must(t, setProject(child(t, base, "killed"), outer, 0))
		if number, err := (projects{}).claim(base, "killed"); number == outer || err != nil {
			t.Errorf("a helper went on with project %d, which it had not won: %v", number, err)
		}
	})
}
