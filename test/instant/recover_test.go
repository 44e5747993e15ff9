//go:build instant

package instant

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/freezer/freezertest"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/instant"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == storeCommand {
		storeForEver(os.Args[2], os.Args[3])
	}
	os.Exit(m.Run())
}

// workload runs in a rig's pod.
type workload interface {
	// committed counts the changes that it has made so far.
	committed() int64
	// recover starts it on a copy, fails the test unless that is sound, and counts the changes in it.
	recover(copied string) int64
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	if wait.PollUntilContextTimeout(r.Context(), 10*time.Millisecond, 5*time.Minute, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
		r.Fatalf("waited in vain for %s", what)
	}
}

func TestEveryCopyOfABusyWorkloadRecovers(t *testing.T) {
	copies, err := strconv.Atoi(cmp.Or(os.Getenv("COPIES"), "4"))
	tt.Must(t, err)
	layouts := freezertest.Layouts()
	for i, test := range []struct {
		name   string
		claims []string
		start  func(*rig) workload
	}{
		{"PostgreSQL on two claims", []string{"data", "wal"}, func(r *rig) workload { return startPostgres(r, smallDatabase) }},
		{"SQLite in WAL mode", []string{"data"}, startSQLite},
		{"two mapped files", []string{"first", "second"}, startStorer},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newRig(t, layouts[len(layouts)-1-i%len(layouts)], test.claims...)
			// The machine may be busy with other tests, and how long a pause takes is for the benchmarks to say.
			r.limit = time.Minute
			load := test.start(r)
			var pauses []time.Duration
			for n, last := 0, int64(0); n < copies; n++ {
				var before int64
				r.await("the workload to go on", func() bool { before = load.committed(); return before > last })
				way, to := r.ways()[n%len(r.ways())], r.root+"/copy"
				r.withVolumes(func(volumes []*instant.Volume) {
					moment := way.copy(r, volumes, to)
					if moment.Consistency == wire.Changed {
						t.Fatalf("copy %d, %s, %s", n, way.name, moment.Explain())
					}
					pauses = append(pauses, moment.PausedFor)
				})
				if last = load.recover(to); last < before {
					t.Fatalf("copy %d, %s, has %d changes, and %d were made before it began", n, way.name, last, before)
				}
				tt.Must(t, os.RemoveAll(to))
			}
			if slices.Sort(pauses); pauses[len(pauses)-1] == 0 {
				t.Error("no copy took a pause, so the workload was not busy")
			}
			t.Logf("%d copies recovered; the median pause was %s, and the longest %s", copies, pauses[len(pauses)/2], pauses[len(pauses)-1])
		})
	}
}
