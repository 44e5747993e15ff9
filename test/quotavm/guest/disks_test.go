//go:build quotavm && linux

package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// newBase makes a base directory on one of the disks that init mounted.
func newBase(t *testing.T, disk string) string {
	t.Helper()
	disks := os.Getenv("QUOTA_TEST_DISKS")
	if disks == "" {
		t.Skip("runs in the guest that `make test-quota` boots")
	}
	if disk == "btrfs" {
		enableBtrfsQuotas(t, disks+"/btrfs")
	}
	base, err := os.MkdirTemp(disks+"/"+disk, "base")
	tt.Must(t, err)
	return base
}

func onEachFilesystem(t *testing.T, test func(t *testing.T, base string)) {
	for _, disk := range []string{"xfs", "ext4", "btrfs"} {
		t.Run(disk, func(t *testing.T) { test(t, newBase(t, disk)) })
	}
}

// enableBtrfsQuotas does what `btrfs quota enable` and `btrfs quota rescan -W` do.
func enableBtrfsQuotas(t *testing.T, path string) {
	t.Helper()
	const quotaControl, rescanWait, enable = 0xc0109428, 0x942e, 1
	dir, err := os.Open(path)
	tt.Must(t, err)
	defer dir.Close()
	for _, request := range []uintptr{quotaControl, rescanWait} {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), request, uintptr(unsafe.Pointer(&[2]uint64{enable}))); errno != 0 {
			t.Fatal(errno)
		}
	}
	tt.Must(t, unix.Syncfs(int(dir.Fd())))
}

// limitOf asks the kernel, in other ways than the product does, for a limit in bytes. It is 0 if there is none.
func limitOf(t *testing.T, base, id string) int64 {
	t.Helper()
	if number, ok := strings.CutPrefix(id, "qgroup-"); ok {
		files, _ := filepath.Glob(fmt.Sprintf("/sys/fs/btrfs/*/qgroups/0_%s/max_referenced", number))
		if len(files) == 0 {
			return 0
		}
		text, err := os.ReadFile(files[0])
		tt.Must(t, err)
		bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err != nil || bytes == 0 {
			t.Fatalf("%s is there with the limit %q", id, text)
		}
		return bytes
	}
	project, err := strconv.Atoi(strings.TrimPrefix(id, "project-"))
	tt.Must(t, err)
	dir, err := os.Open(base)
	tt.Must(t, err)
	defer dir.Close()
	const getProjectQuota, sectorBytes = ('X'<<8|3)<<8 | 2, 512
	var quota [14]int64 // struct fs_disk_quota, whose second word is the hard limit.
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, dir.Fd(), getProjectQuota, uintptr(project), uintptr(unsafe.Pointer(&quota)), 0, 0)
	if errno != 0 && errno != unix.ENOENT {
		t.Fatal(errno)
	}
	return quota[1] * sectorBytes
}

func wantLimit(t *testing.T, base, id string, bytes int64) {
	t.Helper()
	if got := limitOf(t, base, id); got != bytes {
		t.Errorf("%s has a limit of %d bytes, want %d", id, got, bytes)
	}
}

// sharesBlocks says whether the file's first extent is a reflink.
func sharesBlocks(t *testing.T, path string) bool {
	t.Helper()
	const fiemap, shared = 0xc020660b, 0x2000
	file, err := os.Open(path)
	tt.Must(t, err)
	defer file.Close()
	extents := [11]uint64{1: 1, 3: 1} // struct fiemap for one byte, with room for one extent.
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), fiemap, uintptr(unsafe.Pointer(&extents))); errno != 0 {
		t.Fatal(errno)
	}
	return extents[9]&shared != 0
}
