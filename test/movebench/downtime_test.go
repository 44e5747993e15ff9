//go:build movebench

package movebench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/test/kit"
)

// rewrite changes one page in so many, all over each file, as a database does. It returns the bytes that it wrote.
func rewrite(e *kit.Env, dir string, files, oneIn int, seed uint64) (bytes int64) {
	const pageBytes = 8 << 10
	random, page := rand.New(rand.NewPCG(1, seed)), make([]byte, pageBytes)
	for i := range files {
		file, err := os.OpenFile(fmt.Sprintf("%s/0/file-%012d", dir, i), os.O_WRONLY, 0)
		e.Must(err)
		for _, number := range random.Perm(largeBytes / pageBytes)[:largeBytes/pageBytes/oneIn] {
			_, _ = rand.NewChaCha8([32]byte{1, byte(seed), byte(number), byte(number >> 8)}).Read(page)
			_, err = file.WriteAt(page, int64(number)*pageBytes)
			e.Must(err)
			bytes += pageBytes
		}
		e.Must(errors.Join(file.Sync(), file.Close()))
	}
	return bytes
}

// mountLargeDisk gives node2 a base path whose data is not cached twice.
func mountLargeDisk(e *kit.Env, filesystem kit.Filesystem) {
	e.OnNode(kit.Node2, `mkdir -p "$1"; truncate -s 24G "$2"; "mkfs.$3" -q "$2"; device=$(losetup --find --show --direct-io=on "$2"); rm "$2"
		mount "$device" "$1"; losetup --detach "$device"`, e.Base, e.Dir+"/image", string(filesystem))
}

// uncache has the kernel forget the content of a directory's files.
func uncache(e *kit.Env, dir string) {
	files, _ := filepath.Glob(dir + "/*/*")
	for _, name := range files {
		file, err := os.Open(name)
		e.Must(err)
		e.Must(errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()))
	}
}

type moved struct {
	name string
	// files are a GiB each. They are on XFS if a hundredth of them is to be rewritten, and else on the node's root disk.
	files     int
	rewritten bool
}

func TestDowntimeOfAMove(t *testing.T) {
	const allowed = 2 * time.Second
	empty := downtimeWhenEmpty(t)
	for _, c := range []moved{{"10 GiB that are idle", 10, false}, {"10 GiB on XFS with a hundredth rewritten", 10, true}} {
		t.Run(c.name, func(t *testing.T) {
			if more := downtimeOf(t, c) - empty; more > allowed {
				t.Errorf("that is %s more than for an empty volume, and the target is %s", more, allowed)
			}
		})
	}
}

func downtimeWhenEmpty(t *testing.T) time.Duration {
	t.Helper()
	var times []time.Duration
	for range 3 {
		t.Run("empty", func(t *testing.T) { times = append(times, downtimeOf(t, moved{})) })
	}
	if len(times) == 0 {
		t.Fatal("the subtest empty has failed, or is not selected")
	}
	return median(times)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// downtimeOf has neither copy in the page cache when the workload ends.
func downtimeOf(t *testing.T, c moved) time.Duration {
	t.Helper()
	e := kit.Exclusive(t).InstallWithMoves()
	if c.rewritten {
		mountLargeDisk(e, kit.XFS)
	}
	dir := kit.DirOf(e.Provision("db", kit.Node2, kit.Sized("11Gi")))
	source, target := e.NodePath(kit.Node2, dir), e.NodePath(kit.Node1, dir)
	fill(e, source, c.files, max(1, c.files), largeBytes)
	downtime := startWorkload(e, "").downtimeOf(func() {
		if c.rewritten {
			rewrite(e, source, c.files, 100, 1)
		}
		uncache(e, source)
		uncache(e, target)
	}, "move", "db", "--to-node", kit.Node1)

	sent := e.Metrics().Sum("local_path_move_sent_bytes_total", "step=last-pass")
	t.Logf("the last pass sent %.0f MiB, and the workload was down for %.1f s", sent/(1<<20), downtime.Seconds())
	if sent > 0.05*float64(c.files)*largeBytes {
		t.Error("the target is to send under 5%")
	}
	e.Run("diff", "--recursive", target, e.NodePath(kit.Node2, e.Base+"/.archive/"+awaitArchive(e)))
	return downtime
}

func awaitArchive(e *kit.Env) string {
	e.Await("the archive", func() error { return kit.Expect(len(e.List(kit.Node2, e.Base+"/.archive")) == 1, "there is none") })
	return e.List(kit.Node2, e.Base+"/.archive")[0]
}
