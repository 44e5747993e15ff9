//go:build quotavm

// Package quotavm tests size limits on XFS, ext4 and btrfs in an emulated guest, since few machines' own
// kernels and disks have all three.
package quotavm

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestLimitsInAGuest(t *testing.T) {
	if _, err := exec.LookPath("apt-get"); err != nil || runtime.GOARCH != "amd64" {
		t.Skip("the guest is made from the machine's own Debian packages, so it needs apt-get and amd64")
	}
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-tags", "quotavm", "-o", dir+"/", "./guest", "../../internal/node/quota")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	boot := exec.CommandContext(t.Context(), "./boot", filepath.Join(dir, "guest.test"), filepath.Join(dir, "quota.test"))
	out, err := boot.CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Fatal(err)
	}
	if strings.Contains(string(out), "--- SKIP") {
		t.Error("the guest skipped a test")
	}
}
