//go:build linux

package transfer

import (
	"errors"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// copiers each make root/to equal to root/from, and return what was dropped.
var copiers = map[string]func(t *testing.T, root string) string{
	"on one node": func(t *testing.T, root string) string {
		var count Counters
		tt.Must(t, copyOnce(open(t, root+"/from"), open(t, root+"/to"), &count))
		return count.Dropped()
	},
	"over a connection": func(t *testing.T, root string) string {
		received, err := update(open(t, root+"/from"), open(t, root+"/to"))
		tt.Must(t, err)
		return received.Dropped
	},
	"in a second pass, by the manifest": func(t *testing.T, root string) string {
		from := Tree{Dir: open(t, root+"/from"), Signs: changes.Signs{Times: true}}
		manifest := NewManifest(open(t, t.TempDir()), nil)
		defer manifest.Forget()
		mirror, err := NewMirror(from, open(t, root+"/to"), fstree.Size{}, manifest, new(Counters))
		tt.Must(t, err)
		for range 2 {
			_, err = mirror.Pass()
			tt.Must(t, err)
		}
		return mirror.Dropped()
	},
}

func flagsAt(t *testing.T, path string) inodeFlags {
	t.Helper()
	file, err := os.Open(path)
	tt.Must(t, err)
	defer file.Close()
	return readFlags(int(file.Fd()))
}

// chattr adds flags until the test ends.
func chattr(t *testing.T, path string, flags inodeFlags) {
	t.Helper()
	file, err := os.Open(path)
	tt.Must(t, err)
	t.Cleanup(func() { file.Close() })
	before, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS)
	if err != nil || unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(before|uint32(flags))) != nil {
		t.Skipf("this user or filesystem cannot set the flags %#x", flags)
	}
	t.Cleanup(func() { tt.Must(t, unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(before))) })
}

func TestFlagsAreKeptAndNotInheritedWhereTheSourceLacksThem(t *testing.T) {
	for name, copyTree := range copiers {
		t.Run(name, func(t *testing.T) {
			root := tt.New(t, "from/dir/plain", "from/dir/marked", "to/")
			tt.Must(t, os.WriteFile(root+"/from/empty", nil, 0o600))
			want := map[string]inodeFlags{"": flagNoAtime, "/dir": flagNoDump, "/dir/marked": flagNoDump | flagNoAtime, "/dir/plain": 0, "/empty": flagNoDump}
			for path, flags := range want {
				chattr(t, root+"/from"+path, flags)
			}
			if lacks := copyTree(t, root); lacks != "" {
				t.Error(lacks)
			}
			for path, flags := range want {
				if got := flagsAt(t, root+"/to"+path); got != flags {
					t.Errorf("%q has the flags %#x, want %#x", path, got, flags)
				}
			}
		})
	}
}

func TestLockingFlagsAreReportedByEveryPass(t *testing.T) {
	for name, copyTree := range copiers {
		t.Run(name, func(t *testing.T) {
			root := tt.New(t, "from/dir/fixed", "from/log", "to/")
			chattr(t, root+"/from/dir/fixed", flagImmutable)
			chattr(t, root+"/from/dir", flagImmutable)
			chattr(t, root+"/from/log", flagAppend)
			const want = "the copy lacks the immutable flag (chattr +i) of 2 files and the append-only flag (chattr +a) of 1 file"
			for range 2 {
				if got := copyTree(t, root); got != want {
					t.Errorf("got %q", got)
				}
			}
			tt.Must(t, fstree.Clear(open(t, root+"/to")))
		})
	}
}

func fallocate(t *testing.T, path string, mode uint32, offset, length int64) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	tt.Must(t, err)
	defer file.Close()
	err = unix.Fallocate(int(file.Fd()), mode, offset, length)
	if errors.Is(err, unix.EOPNOTSUPP) {
		t.Skip("the temporary directory's filesystem cannot preallocate")
	}
	tt.Must(t, err)
}

func TestPreallocatedSpaceIsKeptAndGivenUpWithTheSources(t *testing.T) {
	const mib = 1 << 20
	for name, copyTree := range copiers {
		t.Run(name, func(t *testing.T) {
			root := tt.New(t, "from/past-the-end", "from/between-holes", "to/")
			if fstree.FilesystemType(open(t, root).FD()) == unix.TMPFS_MAGIC {
				t.Skip("tmpfs does not show where a sparse file has preallocated space")
			}
			wantMiB := func(want map[string]int64) {
				t.Helper()
				if lacks := copyTree(t, root); lacks != "" {
					t.Error(lacks)
				}
				for file, size := range want {
					if got := tt.Stat(t, root+"/to/"+file).Blocks * 512 / mib; got != size {
						t.Errorf("%s takes %d MiB, want %d", file, got, size)
					}
				}
			}
			fallocate(t, root+"/from/whole", 0, 0, 4*mib)
			fallocate(t, root+"/from/empty", unix.FALLOC_FL_KEEP_SIZE, 0, 2*mib)
			fallocate(t, root+"/from/past-the-end", unix.FALLOC_FL_KEEP_SIZE, 0, 3*mib)
			fallocate(t, root+"/from/between-holes", 0, 8*mib, 2*mib)
			tt.Must(t, os.Truncate(root+"/from/between-holes", 16*mib))
			for range 2 {
				wantMiB(map[string]int64{"whole": 4, "empty": 2, "past-the-end": 3, "between-holes": 2})
			}

			fallocate(t, root+"/from/whole", unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, mib, 3*mib)
			tt.Must(t, os.Truncate(root+"/from/past-the-end", 1))
			tt.Must(t, os.Truncate(root+"/from/empty", 0))
			wantMiB(map[string]int64{"whole": 1, "empty": 0, "past-the-end": 0})
			if got, want := describe(t, root+"/to"), describe(t, root+"/from"); !slices.Equal(got, want) {
				t.Errorf("the copy is\n%q\nthe source is\n%q", got, want)
			}
		})
	}
}

func TestWhatATargetCannotKeepIsReported(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "from/marked", "to/")
		chattr(t, root+"/from/marked", flagNoDump)
		fallocate(t, root+"/from/reserved", 0, 0, 1<<20)
		if err := unix.Mount("ramfs", root+"/to", "ramfs", 0, ""); err != nil {
			t.Skipf("no permission to mount: %v", err)
		}
		t.Cleanup(func() { tt.Must(t, unix.Unmount(root+"/to", unix.MNT_DETACH)) })
		for name, copyTree := range copiers {
			if got := copyTree(t, root); got != "the copy lacks the no-dump flag (chattr +d) of 1 file and the preallocated space of 1 file" {
				t.Errorf("%s: %q", name, got)
			}
		}
	})
}
