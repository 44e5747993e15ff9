//go:build movebench

package movebench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// workload leaves a file at its start and at its end. Told to stop, it first waits for the data to be rewritten.
const workload = `touch /out/started
trap 'touch /out/stopping; until [ -e /out/rewritten ]; do sleep 0.1; done; touch /out/ended; exit' TERM
sleep 86400 & wait`

// rewrite changes one page in a hundred, all over each file, as a database does.
func rewrite(e *kit.Env, dir string) {
	const pageBytes = 8 << 10
	random, page := rand.New(rand.NewPCG(1, 1)), make([]byte, pageBytes)
	for i := range largeFiles {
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

func TestDowntimeOfAMove(t *testing.T) {
	e := kit.Exclusive(t).InstallWithMoves()
	dir := kit.DirOf(e.Provision("db", kit.Node2, kit.Sized("6Gi")))
	fill(e, kit.DiskPath(kit.Node2, dir), largeFiles, largeFiles, largeBytes)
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
	when("stopping", began)
	rewrite(e, kit.DiskPath(kit.Node2, dir))
	e.WriteFile(kit.Node2, e.Shared+"/rewritten", "")
	ended := when("ended", began)
	downtime := when("started", ended).Sub(ended)
	e.Must(command.Wait())

	share := e.Metrics().Sum("local_path_move_sent_bytes_total", "step=last-pass") / (largeFiles * largeBytes)
	if t.Logf("the last pass sent %.1f%%, and the workload was down for %.1f s", 100*share, downtime.Seconds()); share >= 0.05 || downtime >= 15*time.Second {
		t.Error("the targets are under 5% and under 15 s")
	}
	e.Run("diff", "--recursive", kit.DiskPath(kit.Node1, dir), kit.DiskPath(kit.Node2, e.Base+"/.archive/"+awaitArchive(e)))
}

func awaitArchive(e *kit.Env) string {
	e.Await("the archive", func() error { return kit.Expect(len(e.List(kit.Node2, e.Base+"/.archive")) == 1, "there is none") })
	return e.List(kit.Node2, e.Base+"/.archive")[0]
}
