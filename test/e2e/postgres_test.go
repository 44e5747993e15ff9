//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

const runPostgres = `export PATH=%s:$PATH
[ -e /data/pg/PG_VERSION ] || { initdb -D /data/pg --waldir %s/log -U postgres -A trust --data-checksums --locale C --no-sync
	sync -f /data; echo "host all all all trust" >>/data/pg/pg_hba.conf; }
exec postgres -D /data/pg -h '*' -k /tmp`

// postgres returns the folder of the machine's own build, which the nodes have too.
func postgres(t *testing.T) (bin string) {
	t.Helper()
	bin, err := filepath.EvalSymlinks(kit.Tool("postgresql"))
	if err != nil {
		t.Skipf("PostgreSQL is not installed, and there is no micromamba to fetch it: %v", err)
	}
	return bin
}

// startPostgres keeps the data on the claim "data", and the WAL below wal.
func startPostgres(e *kit.Env, bin, wal string, options ...kit.PodOption) {
	e.T.Helper()
	options = append(options, func(pod *corev1.Pod) {
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(65534)), RunAsGroup: new(int64(65534))}
	})
	for host, at := range map[string]string{"/usr": "/usr", "/usr/lib": "/lib", "/lib64": "/lib64", "/etc/passwd": "/etc/passwd", filepath.Dir(bin): filepath.Dir(bin)} {
		if e.Exists(kit.Node1, host) {
			options = append(options, kit.MountHost(host, at, corev1.HostPathUnset))
		}
	}
	e.Apply(e.NewStatefulSet(map[string]string{"app": "postgres"}, e.NewPod("postgres", "data", fmt.Sprintf(runPostgres, bin, wal), options...)))
}

type database struct {
	*kit.Env
	bin     string
	connect []string
}

func awaitPostgres(e *kit.Env, bin, node string) database {
	e.T.Helper()
	db := database{Env: e, bin: bin}
	e.Await("PostgreSQL on "+node, func() error {
		pod := e.AwaitRunning("postgres-0")
		db.connect = []string{"-h", pod.Status.PodIP, "-U", "postgres"}
		return kit.Expect(pod.Spec.NodeName == node && e.Try("", bin+"/pg_isready", db.connect...).ExitCode == 0, "it is on %s, and may not be ready", pod.Spec.NodeName)
	})
	return db
}

func (db database) run(program string, args ...string) string {
	return strings.TrimSpace(db.Run(db.bin+"/"+program, append(db.connect, args...)...))
}

func (db database) transactions() int {
	count, err := strconv.Atoi(db.run("psql", "-Atc", "select count(*) from pgbench_history"))
	db.Must(err)
	return count
}

// startLoad returns once pgbench has made some transactions.
func (db database) startLoad(report io.Writer) *exec.Cmd {
	db.run("pgbench", "--initialize", "--scale=2", "postgres")
	load := db.Command(db.bin+"/pgbench", append(db.connect, "--no-vacuum", "--client=2", "--rate=100", "--time=600", "postgres")...)
	load.Stdout, load.Stderr = report, report
	db.Must(load.Start())
	db.Await("transactions", func() error { return kit.Expect(db.transactions() > 50, "there are few") })
	return load
}

func (db database) wantSound(acknowledged int) {
	db.T.Helper()
	found := db.transactions()
	if db.T.Logf("%d transactions were acknowledged, and %d are there", acknowledged, found); found < acknowledged {
		db.T.Error("transactions are lost")
	}
	balanced := db.run("psql", "-Atc", "select (select sum(delta) from pgbench_history) = (select sum(abalance) from pgbench_accounts)")
	wantText(db.Env, "whether the balances add up", balanced, "t")
	db.run("pg_amcheck", "--install-missing", "--heapallindexed", "postgres")
}
