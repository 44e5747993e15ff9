//go:build instant

package instant

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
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

// generation makes one as an export would, and drops it at once.
func (r *rig) generation() (pause time.Duration) {
	viewOf := instant.Stage
	if r.subvolumes {
		viewOf = instant.Snapshot
	}
	r.withVolumes(func(volumes []*instant.Volume) {
		view, err := viewOf(volumes, r.pauser())
		tt.Must(r, err)
		if view.Moment.Consistency != wire.Paused {
			r.Fatal("the copy " + view.Moment.Explain())
		}
		pause = view.Moment.PausedFor
		tt.Must(r, view.Close())
	})
	return pause
}

// extents counts those of the files of a database's tables.
func (r *rig) extents() (count int) {
	names, _ := filepath.Glob(r.root + "/data/pg/base/*/*")
	for _, name := range names {
		file, err := os.Open(name)
		tt.Must(r, err)
		for extents, more := changes.ExtentsOf(int(file.Fd()), changes.Range{Length: 1 << 40}, false), true; more; {
			if _, more, _ = extents.Next(); more {
				count++
			}
		}
		tt.Must(r, file.Close())
	}
	return count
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
	const target, hopeless = 100 * time.Millisecond, time.Second
	r, signs := newBench(b, "data", "wal")
	if !signs.Extents {
		b.Skip("it is for XFS and btrfs")
	}
	// Without a log of the first load it is made sooner, and with few buffers its files are written to from the start.
	settings := []string{"-c", "wal_level=minimal", "-c", "max_wal_senders=0", "-c", "shared_buffers=32MB", "-c", "maintenance_work_mem=1GB"}
	db := startPostgres(r, database{scale: *scale, transactionsPerSecond: 500, settings: settings})
	r.await("the load", func() bool { return db.committed() > 5000 })
	begun, before, extents := time.Now(), db.committed(), r.extents()
	var pauses []time.Duration
	for range *generations {
		pause := r.generation().Round(time.Millisecond)
		// On XFS each generation makes the next one slower, so a target that is missed by this much stays missed.
		if pauses = append(pauses, pause); pause > hopeless {
			break
		}
	}
	b.Logf("%s, and %.0f transactions a second for %s", db.query(r.root, "select pg_size_pretty(pg_database_size('postgres'))"), float64(db.committed()-before)/time.Since(begun).Seconds(), time.Since(begun).Round(time.Second))
	b.Logf("the files went from %d to %d extents; the pauses: %v", extents, r.extents(), pauses)
	some := min(5, len(pauses))
	report(b, "ms-at-first", median(pauses[:some]), target)
	report(b, "ms-at-last", median(pauses[len(pauses)-some:]), target)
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
		pauses = append(pauses, r.generation()/files)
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
