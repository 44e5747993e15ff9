//go:build instant

package instant

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/freezer/freezertest"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/instant"
	"local-path-provisioner/internal/node/transfer"
)

var (
	scale       = flag.Int("scale", 685, "pgbench's scale for the pause of PostgreSQL; the default gives 10 GiB")
	generations = flag.Int("generations", 100, "how many copies of it are made")
)

func newBench(b *testing.B, claims ...string) (r *rig, signs changes.Signs) {
	b.Helper()
	layouts := freezertest.Layouts()
	r = newRig(b, layouts[len(layouts)-1], claims...)
	r.limit = time.Minute
	base := r.open(r.base)
	defer base.Close()
	return r, changes.Test(base)
}

// stage makes a generation, and keeps it for a time.
func (r *rig) stage(keep time.Duration) (pause time.Duration) {
	r.withVolumes(func(volumes []*instant.Volume) {
		view, err := instant.Stage(volumes, r.pauser())
		tt.Must(r, err)
		if view.Moment.Consistency != wire.Paused {
			r.Fatal("the copy " + view.Moment.Explain())
		}
		pause = view.Moment.PausedFor
		time.Sleep(keep)
		tt.Must(r, view.Close())
	})
	return pause
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func report(b *testing.B, unit string, got, target time.Duration) {
	b.Helper()
	b.ReportMetric(float64(got.Microseconds())/1000, unit)
	if got > target {
		b.Errorf("%s: %s misses the target of %s", unit, got, target)
	}
}

func BenchmarkPauseOfPostgres(b *testing.B) {
	r, signs := newBench(b, "data", "wal")
	if !signs.Extents {
		b.Skip("it is for XFS and btrfs")
	}
	db := startPostgres(r, database{scale: *scale, transactionsPerSecond: 500})
	r.await("the load", func() bool { return db.committed() > 1000 })
	begun, before := time.Now(), db.committed()
	var pauses []time.Duration
	for range *generations {
		// Only what is written while a generation exists splits the files' extents.
		pauses = append(pauses, r.stage(time.Second))
	}
	b.Logf("%s of data, and %.0f transactions a second; the pauses: %v", r.run("du", "-sh", "data"), float64(db.committed()-before)/time.Since(begun).Seconds(), pauses)
	some := min(9, len(pauses))
	report(b, "ms-at-first", median(pauses[:some]), 100*time.Millisecond)
	report(b, "ms-at-last", median(pauses[len(pauses)-some:]), 100*time.Millisecond)
}

func BenchmarkPauseForEachChangedGibibyte(b *testing.B) {
	const files = 2
	r, signs := newBench(b, "data")
	if signs.Extents {
		b.Skip("it is for ext4")
	}
	for i := range files {
		file, err := os.Create(fmt.Sprint(r.root, "/data/", i))
		tt.Must(b, err)
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{byte(i)}), 1<<30)
		tt.Must(b, err)
		tt.Must(b, file.Close())
	}
	r.start(r.pod.Command("bash", "-c", `while :; do for file in data/*; do
		dd if=/dev/urandom of=$file bs=8K count=1 seek=$((RANDOM * 4)) conv=notrunc status=none; done; sleep 0.02; done`))
	var pauses []time.Duration
	for range 3 {
		pauses = append(pauses, r.stage(0)/files)
	}
	b.Logf("the pauses for each GiB: %v", pauses)
	report(b, "ms/GiB", median(pauses), 250*time.Millisecond)
}

func BenchmarkPassOverUnchangedFiles(b *testing.B) {
	const files, perDirectory = 200_000, 1000
	r, signs := newBench(b, "data")
	if signs.Extents {
		b.Skip("it is for ext4")
	}
	for i := range files {
		if i%perDirectory == 0 {
			tt.Add(b, r.root, fmt.Sprint("data/", i/perDirectory, "/"))
		}
		tt.Must(b, os.WriteFile(fmt.Sprint(r.root, "/data/", i/perDirectory, "/file-", i), []byte("unchanged"), 0o644))
	}
	r.withVolumes(func(volumes []*instant.Volume) {
		v := volumes[0]
		time.Sleep(v.Signs.SettlesIn(v.Size.Changed))
		source, end := r.connect(r.root+"/copy", new(transfer.Counters))
		defer end()
		remote := instant.NewRemote(v, source, source.Pass)
		_, err := remote.CatchUp()
		tt.Must(b, err)
		opened := watchOpens(b, r.root+"/data/0", r.root+"/copy/0")
		var ours, theirs []time.Duration
		for range 5 {
			begun := time.Now()
			_, err := source.Pass(v.Tree, fstree.Size{})
			tt.Must(b, err)
			ours = append(ours, time.Since(begun))
			if opened() {
				b.Fatal("a file was opened")
			}
			begun = time.Now()
			r.run("rsync", "-a", "data/", "copy")
			theirs = append(theirs, time.Since(begun))
		}
		b.Logf("ours: %v; rsync: %v", ours, theirs)
		b.ReportMetric(float64(median(theirs).Milliseconds()), "ms-for-rsync")
		report(b, "ms", median(ours), median(theirs))
	})
}

// watchOpens returns a function that reports whether a file in the folders has been opened since it was last called.
func watchOpens(t testing.TB, folders ...string) func() bool {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	tt.Must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	for _, folder := range folders {
		_, err := unix.InotifyAddWatch(fd, folder, unix.IN_OPEN)
		tt.Must(t, err)
	}
	return func() (opened bool) {
		for buffer := make([]byte, 64<<10); ; {
			n, _ := unix.Read(fd, buffer)
			if n <= 0 {
				return opened
			}
			opened = opened || bytes.Contains(buffer[:n], []byte("file-"))
		}
	}
}
