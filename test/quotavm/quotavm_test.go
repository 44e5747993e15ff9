//go:build quotavm

// Package quotavm tests size limits on XFS, ext4 and btrfs in an emulated guest, since few machines' own
// kernels and disks have all three. It also runs the node's tests in Arm guests.
package quotavm

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestLimitsInAGuest(t *testing.T) { runInGuest(t, "amd64", "../../internal/node/quota") }

func TestNodeOnArm(t *testing.T) {
	for name, arch := range map[string]string{"arm64": "arm64", "arm32": "arm"} {
		t.Run(name, func(t *testing.T) { runInGuest(t, arch, "../../internal/node/...") })
	}
}

// runInGuest runs the tests of package guest, and those of the packages that a pattern names.
func runInGuest(t *testing.T, arch, packages string) {
	if _, err := exec.LookPath("apt-get"); err != nil || runtime.GOARCH != "amd64" {
		t.Skip("the guest is made from the machine's own Debian packages, so it needs apt-get and amd64")
	}
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-trimpath", "-vet=off", "-tags", "quotavm", "-o", dir+"/", "./guest", packages)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch, "GOARM=7")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	programs, err := filepath.Glob(dir + "/*.test")
	if err != nil || len(programs) < 2 {
		t.Fatalf("built %q: %v", programs, err)
	}
	out, err := exec.CommandContext(t.Context(), "./boot", append([]string{arch}, programs...)...).CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Fatal(err)
	}
	if strings.Contains(string(out), "--- SKIP") {
		t.Error("the guest skipped a test")
	}
}
