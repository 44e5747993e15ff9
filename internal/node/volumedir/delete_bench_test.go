//go:build linux

package volumedir

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

const benchBaseVariable = "BENCH_DELETE_BASE"

// TestMain lets the benchmark delete in a process of its own, which then prints its status.
func TestMain(m *testing.M) {
	base := os.Getenv(benchBaseVariable)
	if base == "" {
		os.Exit(m.Run())
	}
	if err := Delete(Place{base: base, names: []string{"v"}}); err != nil {
		panic(err)
	}
	status, _ := os.ReadFile("/proc/self/status")
	fmt.Printf("%s", status)
}

// BenchmarkDelete removes small files with Delete and with rm -rf, from one directory and from directories of 100.
func BenchmarkDelete(b *testing.B) {
	for _, shape := range []struct{ files, perDirectory int }{{50_000, 50_000}, {200_000, 200_000}, {200_000, 100}} {
		for _, tool := range []string{"volume-delete", "rm-rf"} {
			b.Run(fmt.Sprintf("files=%d/per-directory=%d/%s", shape.files, shape.perDirectory, tool), func(b *testing.B) {
				for b.Loop() {
					b.StopTimer()
					base := fill(b, shape.files, shape.perDirectory)
					b.StartTimer()
					if tool == "rm-rf" {
						tt.Must(b, exec.CommandContext(b.Context(), "rm", "-rf", base+"/v").Run())
					} else {
						b.ReportMetric(deleteInChild(b, base), "peak-MiB")
					}
					tt.Want(b, base)
				}
			})
		}
	}
}

func fill(b *testing.B, files, perDirectory int) string {
	base := b.TempDir()
	for i := range files {
		dir := fmt.Sprintf("%s/v/%d", base, i/perDirectory)
		if i%perDirectory == 0 {
			tt.Must(b, os.MkdirAll(dir, 0o755))
		}
		tt.Must(b, os.WriteFile(fmt.Sprintf("%s/file-%d", dir, i), []byte("small"), 0o600))
	}
	unix.Sync()
	return base
}

// deleteInChild returns the peak of resident memory. The one that wait4 reports would include this process's.
func deleteInChild(b *testing.B, base string) float64 {
	cmd := exec.CommandContext(b.Context(), "/proc/self/exe")
	cmd.Env = []string{benchBaseVariable + "=" + base}
	status, err := cmd.Output()
	tt.Must(b, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	kib, err := strconv.ParseFloat(strings.Fields(peak)[0], 64)
	tt.Must(b, err)
	return kib / 1024
}
