//go:build linux

package transfer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func copyOnce(source, target *fstree.Dir, count *Counters) error {
	mirror, err := NewMirror(Tree{Dir: source, AtRest: true}, target, fstree.Size{}, nil, count)
	if err == nil {
		_, err = mirror.Pass()
	}
	return err
}

func copyPaths(t *testing.T, from, to string) (int64, error) {
	t.Helper()
	source, err := fstree.Open(from)
	tt.Must(t, err)
	defer source.Close()
	target, err := fstree.Open(to)
	tt.Must(t, err)
	defer target.Close()
	var progress Counters
	err = copyOnce(source, target, &progress)
	return progress.Read.Load(), err
}

// describe returns a line for each file, with all that a copy must keep.
func describe(t *testing.T, root string) []string {
	t.Helper()
	var lines []string
	tt.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		tt.Must(t, err)
		name, _ := filepath.Rel(root, path)
		stat := tt.Stat(t, path)
		line := fmt.Sprintf("%s %o %d:%d links=%d device=%d %v", name, stat.Mode, stat.Uid, stat.Gid, stat.Nlink, stat.Rdev, stat.Mtim)
		if entry.Type().IsRegular() {
			file, err := os.Open(path)
			tt.Must(t, err)
			hash := sha256.New()
			_, err = io.Copy(hash, file)
			tt.Must(t, errors.Join(err, file.Close()))
			line += fmt.Sprintf(" %x", hash.Sum(nil))
		}
		for _, attribute := range []string{"user.note", "security.capability", "system.posix_acl_access", "system.posix_acl_default"} {
			value := make([]byte, 256)
			if n, err := unix.Lgetxattr(path, attribute, value); err == nil {
				line += fmt.Sprintf(" %s=%x", attribute, value[:n])
			}
		}
		target, _ := os.Readlink(path)
		lines = append(lines, line+" "+target)
		return nil
	}))
	return lines
}

func wantExactCopy(t *testing.T, root string) {
	t.Helper()
	want := describe(t, root+"/from")
	_, err := copyPaths(t, root+"/from", root+"/to")
	tt.Must(t, err)
	if got := describe(t, root+"/to"); !slices.Equal(got, want) {
		t.Errorf("the copy is\n%s\nthe source is\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func setAttribute(t *testing.T, path, name, value string) {
	t.Helper()
	err := unix.Setxattr(path, name, []byte(value), 0)
	if errors.Is(err, unix.ENOTSUP) {
		t.Skipf("the temporary directory's filesystem lacks %s", name)
	}
	tt.Must(t, err)
}

func TestCopyKeepsContentLinksModesAndTimesAndDiscardsAnEarlierTry(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "from/a/file", "from/b/c/", "from/empty/", "from/out -> ../outside", "from/dangling -> /nowhere",
			"outside/secret", "to/stale/file", "to/a")
		outside := describe(t, root+"/outside")
		tt.Must(t, errors.Join(
			os.Link(root+"/from/a/file", root+"/from/b/c/link"), os.Link(root+"/from/a/file", root+"/from/link"),
			unix.Mkfifo(root+"/from/fifo", 0o640), unix.Mknod(root+"/from/socket", unix.S_IFSOCK|0o755, 0),
			unix.Chmod(root+"/from/a", 0o1777), unix.Chmod(root+"/from", 0o2750),
			unix.Lutimes(root+"/from/out", []unix.Timeval{{Sec: 1}, {Sec: 2}}),
		))
		wantExactCopy(t, root)
		if !slices.Equal(describe(t, root+"/outside"), outside) {
			t.Error("the target of a symlink was changed")
		}
	})
}

// An ACL that also lets user 1000 read, and the capability CAP_NET_BIND_SERVICE.
const (
	acl = "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x05\x00\xe8\x03\x00\x00" +
		"\x04\x00\x05\x00\xff\xff\xff\xff" + "\x10\x00\x05\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	capability = "\x01\x00\x00\x02" + "\x00\x04\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
)

func TestCopyKeepsOwnersSetuidDevicesAndAttributes(t *testing.T) {
	tt.NeedRoot(t)
	root := tt.New(t, "from/dir/program", "from/plain", "from/link -> plain", "to/")
	tt.Must(t, errors.Join(
		os.Chown(root+"/from", 5, 6), os.Lchown(root+"/from/link", 7, 8), os.Chown(root+"/from/dir/program", 70, 71),
		unix.Chmod(root+"/from/dir/program", 0o6755), unix.Mknod(root+"/from/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))),
	))
	setAttribute(t, root+"/from", "user.note", "")
	setAttribute(t, root+"/from/dir/program", "user.note", "kept")
	setAttribute(t, root+"/from/dir/program", "security.capability", capability)
	setAttribute(t, root+"/from/dir", "system.posix_acl_access", acl)
	setAttribute(t, root+"/from/dir", "system.posix_acl_default", acl)
	setAttribute(t, root+"/to", "system.posix_acl_default", acl)
	wantExactCopy(t, root)
}

func TestCopyKeepsHolesAndCountsWhatItCopies(t *testing.T) {
	root := tt.New(t, "from/", "to/")
	file, err := os.Create(root + "/from/sparse")
	tt.Must(t, err)
	data := []byte(strings.Repeat("0123456789abcdef", (localChunkBytes+1<<20)/16))
	_, err = file.WriteAt(data, 8<<20)
	tt.Must(t, errors.Join(err, file.Truncate(64<<20), file.Close()))
	wantExactCopy(t, root)
	if onDisk := tt.Stat(t, root+"/to/sparse").Blocks * 512; onDisk > int64(len(data))+1<<20 {
		t.Errorf("%d bytes of data take %d", len(data), onDisk)
	}
	if copied, err := copyPaths(t, root+"/from", root+"/to"); err != nil || copied < int64(len(data)) {
		t.Errorf("counted %d of %d bytes: %v", copied, len(data), err)
	}
}

func TestCopyGoesDeeperThanPathsAndDescriptorsReach(t *testing.T) {
	root := tt.New(t, "from/", "to/")
	tt.Deep(t, root+"/from", 400)
	t.Run("with few descriptors", func(t *testing.T) {
		tt.LimitFiles(t, 64)
		if copied, err := copyPaths(t, root+"/from", root+"/to"); err != nil || copied != 400*int64(len("deep")) {
			t.Errorf("copied %d bytes: %v", copied, err)
		}
	})
}

func TestCopyFailsRatherThanLeaveOutOrTakeInAMount(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "dir/mnt/", "file/mnt", "outside/secret", "to/")
		tt.Bind(t, root+"/outside", root+"/dir/mnt")
		tt.Bind(t, root+"/outside/secret", root+"/file/mnt")
		for _, from := range []string{"/dir", "/file"} {
			_, err := copyPaths(t, root+from, root+"/to")
			tt.WantError(t, err, from+"/mnt", "is a mount point")
			tt.Want(t, root+"/to")
		}
	})
}

func TestCopyReportsAFullDisk(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "from/")
		tt.Must(t, os.WriteFile(root+"/from/big", make([]byte, 2<<20), 0o600))
		tt.Disk(t, root+"/to", "1m")
		if _, err := copyPaths(t, root+"/from", root+"/to"); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("got %v, want %v", err, unix.ENOSPC)
		}
	})
}

func TestCopyNeverClearsItsOwnSource(t *testing.T) {
	root := tt.New(t, "a/b/data")
	for _, c := range [][2]string{{"/a", "/a"}, {"/a/b", "/a"}, {"/a", "/a/b"}} {
		_, err := copyPaths(t, root+c[0], root+c[1])
		tt.WantError(t, err, "overlaps")
		tt.Want(t, root, "a/b/data")
	}
}

func TestCopyOfASourceInUseHoldsWhatStayed(t *testing.T) {
	root := tt.New(t, "from/stays", "to/", "outside/secret")
	ctx, stop := context.WithCancel(t.Context())
	var workload sync.WaitGroup
	defer workload.Wait()
	defer stop()
	workload.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			dir := fmt.Sprintf("%s/from/dir%d", root, i%20)
			_ = os.RemoveAll(dir)
			if i%3 == 0 {
				_ = os.Symlink("../outside", dir)
			} else if os.Mkdir(dir, 0o755) == nil {
				_ = os.WriteFile(dir+"/file", []byte("x"), 0o600)
			}
		}
	})
	for range 20 {
		_, err := copyPaths(t, root+"/from", root+"/to")
		tt.Must(t, err)
		copied := strings.Join(describe(t, root+"/to"), "\n")
		if !strings.Contains(copied, "\nstays ") || strings.Contains(copied, "secret") {
			t.Fatalf("the copy holds\n%s", copied)
		}
	}
}
