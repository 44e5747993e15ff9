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
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// workload leaves a file at its start and at its end. Told to stop, it first waits for the data to be rewritten.
const workload = `touch /out/started
trap 'touch /out/stopping; until [ -e /out/rewritten ]; do sleep 0.1; done; touch /out/ended; exit' TERM
sleep 86400 & wait`

// rewrite changes one page in a hundred, all over each file, as a database does.
func rewrite(e *kit.Env, dir string, files int) {
	const pageBytes = 8 << 10
	random, page := rand.New(rand.NewPCG(1, 1)), make([]byte, pageBytes)
	for i := range files {
		file, err := os.OpenFile(fmt.Sprintf("%s/0/file-%012d", dir, i), os.O_WRONLY, 0)
		e.Must(err)
		for _, number := range random.Perm(largeBytes / pageBytes)[:largeBytes/pageBytes/100] {
			_, _ = rand.NewChaCha8([32]byte{1, byte(number), byte(number >> 8)}).Read(page)
			_, err = file.WriteAt(page, int64(number)*pageBytes)
			e.Must(err)
		}
		e.Must(errors.Join(file.Sync(), file.Close()))
	}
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
	var empty []time.Duration
	for range 3 {
		t.Run("empty", func(t *testing.T) { empty = append(empty, downtimeOf(t, moved{})) })
	}
	slices.Sort(empty)
	for _, c := range []moved{{"10 GiB that are idle", 10, false}, {"10 GiB on XFS with a hundredth rewritten", 10, true}} {
		t.Run(c.name, func(t *testing.T) {
			if more := downtimeOf(t, c) - empty[len(empty)/2]; more > allowed {
				t.Errorf("that is %s more than for an empty volume, and the target is %s", more, allowed)
			}
		})
	}
}

// downtimeOf has neither copy in the page cache when the workload ends.
func downtimeOf(t *testing.T, c moved) time.Duration {
	t.Helper()
	e := kit.Exclusive(t).InstallWithMoves()
	if c.rewritten {
		e.OnNode(kit.Node2, `mkdir -p "$1"; truncate -s 24G "$2"; mkfs.xfs -q "$2"; device=$(losetup --find --show --direct-io=on "$2"); rm "$2"
			mount "$device" "$1"; losetup --detach "$device"`, e.Base, e.Dir+"/image")
	}
	dir := kit.DirOf(e.Provision("db", kit.Node2, kit.Sized("11Gi")))
	source, target := e.NodePath(kit.Node2, dir), e.NodePath(kit.Node1, dir)
	fill(e, source, c.files, max(1, c.files), largeBytes)
	labels, pod := map[string]string{"app": "db"}, e.NewPod("db", "db", workload, kit.AsRoot, kit.MountHost(e.Shared, "/out", corev1.HostPathDirectoryOrCreate))
	pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
	e.Apply(e.NewStatefulSet(labels, pod))
	when := func(name string, after time.Time) (at time.Time) {
		e.Await("the workload's file "+name, func() error {
			info, err := os.Stat(kit.SharedPath(e.Shared + "/" + name))
			if err != nil {
				return err
			}
			at = info.ModTime()
			return kit.Expect(at.After(after), "it is from before")
		})
		return at
	}
	began := when("started", time.Time{})
	command := e.Command(kit.Binary(), "move", "db", "-n", e.Namespace, "--to-node", kit.Node1, "--yes", "--provisioner-name", e.Provisioner)
	command.Stdout, command.Stderr = t.Output(), t.Output()
	e.Must(command.Start())
	for stopping := kit.SharedPath(e.Shared + "/stopping"); ; time.Sleep(100 * time.Millisecond) {
		// The pre-copy can take longer than a test usually waits.
		if _, err := os.Stat(stopping); err == nil || time.Since(began) > 20*time.Minute {
			break
		}
	}
	when("stopping", began)
	if c.rewritten {
		rewrite(e, source, c.files)
	}
	uncache(e, source)
	uncache(e, target)
	e.WriteFile(kit.Node2, e.Shared+"/rewritten", "")
	ended := when("ended", began)
	downtime := when("started", ended).Sub(ended)
	e.Must(command.Wait())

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
