//go:build linux

package transfer

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// BenchmarkPassWithHardLinks gives the CPU time of both ends for each file, which should not depend on their number.
func BenchmarkPassWithHardLinks(b *testing.B) {
	cpuNanoseconds := func() int64 {
		var usage unix.Rusage
		tt.Must(b, unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	for _, files := range []int{10_000, 50_000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			from := tt.New(b, "first/", "second/")
			for i := range files {
				first := fmt.Sprint(from, "/first/", i)
				tt.Must(b, errors.Join(os.WriteFile(first, nil, 0o600), os.Link(first, fmt.Sprint(from, "/second/", i))))
			}
			before := cpuNanoseconds()
			for b.Loop() {
				_, err := update(open(b, from), open(b, b.TempDir()))
				tt.Must(b, err)
			}
			b.ReportMetric(float64(cpuNanoseconds()-before)/float64(b.N*files), "cpu-ns/file")
		})
	}
}
