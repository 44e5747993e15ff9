//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

const runPostgres = `export PATH=%s:$PATH
[ -e /data/pg/PG_VERSION ] || { initdb -D /data/pg --waldir /wal/pg -U postgres -A trust --data-checksums --locale C --no-sync
	echo "host all all all trust" >>/data/pg/pg_hba.conf; }
exec postgres -D /data/pg -h '*' -k /tmp`

// startPostgres runs the machine's own build, which the nodes have too, with data and WAL on two claims.
func startPostgres(e *kit.Env, bin string) {
	e.T.Helper()
	options := []kit.PodOption{kit.Mount("wal", "/wal"), func(pod *corev1.Pod) {
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(65534)), RunAsGroup: new(int64(65534))}
	}}
	for host, at := range map[string]string{"/usr": "/usr", "/usr/lib": "/lib", "/lib64": "/lib64", "/etc/passwd": "/etc/passwd", filepath.Dir(bin): filepath.Dir(bin)} {
		if e.Exists(kit.Node2, host) {
			options = append(options, kit.MountHost(host, at, corev1.HostPathUnset))
		}
	}
	applyStatefulSet(e, map[string]string{"app": "postgres"}, e.NewPod("postgres", "data", fmt.Sprintf(runPostgres, bin), options...))
}

func awaitPostgres(e *kit.Env, bin, node string) (connect []string) {
	e.T.Helper()
	e.Await("PostgreSQL on "+node, func() error {
		pod := e.AwaitRunning("postgres-0")
		connect = []string{"-h", pod.Status.PodIP, "-U", "postgres"}
		return kit.Expect(pod.Spec.NodeName == node && e.Try("", bin+"/pg_isready", connect...).ExitCode == 0, "it is on %s, and may not be ready", pod.Spec.NodeName)
	})
	return connect
}

func TestEvacuationKeepsEveryTransactionOfPostgreSQL(t *testing.T) {
	bin, err := filepath.EvalSymlinks(kit.Tool("postgresql"))
	if err != nil {
		t.Skipf("PostgreSQL is not installed, and there is no micromamba to fetch it: %v", err)
	}
	t.Setenv("PGDATABASE", "postgres")
	e := kit.Exclusive(t).InstallWithMoves()
	uids := map[string]string{}
	for _, claim := range []string{"data", "wal"} {
		uids[claim] = string(e.CreateClaim(claim, kit.On(kit.Node2), kit.Sized("1Gi")).UID)
	}
	retained := e.Provision("retained", kit.Node2, kit.OfClass(e.CreateClass(nil, kit.Retain)))
	e.DeleteClaim("retained")
	startPostgres(e, bin)
	connect := awaitPostgres(e, bin, kit.Node2)
	query := func(sql string) string { return strings.TrimSpace(e.Run(bin+"/psql", append(connect, "-Atc", sql)...)) }
	e.Run(bin+"/pgbench", append(connect, "--initialize", "--scale=2")...)

	var report bytes.Buffer
	load := e.Command(bin+"/pgbench", append(connect, "--no-vacuum", "--client=2", "--rate=100", "--time=600")...)
	load.Stdout, load.Stderr = &report, &report
	e.Must(load.Start())
	defer load.Process.Kill() //nolint:errcheck // It has ended, unless the test has failed.
	e.Await("transactions", func() error {
		return kit.Expect(query("select count(*) > 50 from pgbench_history") == "t", "there are few")
	})
	adminWant(e, 0, []string{"evacuate", kit.Node2, "--yes"}, "is cordoned", "/data ", "/wal ", "postgres-0 will be evicted",
		"Left behind: the retained volume "+retained.Name, "No claim has a volume on node2")
	if load.Wait() == nil {
		t.Fatal("the load ended before the server did")
	}

	connect = awaitPostgres(e, bin, kit.Node1)
	acknowledged := regexp.MustCompile(`actually processed: (\d+)`).FindStringSubmatch(report.String())
	if acknowledged == nil {
		t.Fatalf("pgbench said:\n%s", &report)
	}
	wanted, _ := strconv.Atoi(acknowledged[1])
	found, _ := strconv.Atoi(query("select count(*) from pgbench_history"))
	if t.Logf("%d transactions were acknowledged, and %d are there", wanted, found); found < wanted {
		t.Error("transactions are lost")
	}
	wantText(e, "whether the balances add up", query("select (select sum(delta) from pgbench_history) = (select sum(abalance) from pgbench_accounts)"), "t")
	e.Run(bin+"/pg_amcheck", append(connect, "--install-missing", "--heapallindexed", "postgres")...)
	for claim, uid := range uids {
		wantText(e, "the UID of claim "+claim, string(e.Claim(claim).UID), uid)
	}
}
