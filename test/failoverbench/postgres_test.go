//go:build failover

package failoverbench

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// mebibytesPerScale is what each step of pgbench's scale adds to a database.
const mebibytesPerScale = 15

// Without a log of the first load it is made sooner.
const buildDatabase = `initdb -D "$1/pg" -U postgres -A trust --locale=C --no-sync
echo "host all all all trust" >>"$1/pg/pg_hba.conf"
pg_ctl start -D "$1/pg" --wait -l "$1/log" -o "-h '' -k $1 -c fsync=off -c wal_level=minimal -c max_wal_senders=0 -c maintenance_work_mem=1GB"
trap 'pg_ctl stop -D "$1/pg" --timeout=600' EXIT
pgbench -h "$1" -U postgres --initialize --init-steps=dtGvp --scale="$2" postgres`

// templates are databases that have been built, by their MiB, and that are copied into volumes.
type templates struct {
	// owner is the test at whose end they go.
	owner *testing.T
	built map[int]string
}

func newTemplates(t *testing.T) templates {
	t.Helper()
	return templates{owner: t, built: map[int]string{}}
}

func (ts templates) of(e *kit.Env, bin string, mebibytes int) string {
	e.T.Helper()
	if ts.built[mebibytes] == "" {
		// Nobody could not enter a test's own temporary folder, and /tmp may be in memory.
		dir, err := os.MkdirTemp("/var/tmp", "failoverbench-")
		e.Must(err)
		ts.owner.Cleanup(func() { os.RemoveAll(dir) })
		e.Must(os.Chown(dir, kit.Nobody, kit.Nobody))
		nobody := strconv.Itoa(kit.Nobody)
		e.Run("setpriv", "--reuid="+nobody, "--regid="+nobody, "--clear-groups", "env", "--chdir="+dir, "PATH="+bin+":"+os.Getenv("PATH"),
			"sh", "-ec", buildDatabase, "sh", dir, strconv.Itoa(max(1, mebibytes/mebibytesPerScale)))
		ts.built[mebibytes] = dir + "/pg"
	}
	return ts.built[mebibytes]
}

// postgres runs with its default settings, and has its WAL on the same claim.
type postgres struct {
	*site
	bin string
	pod *corev1.Pod
}

func startPostgres(s *site, from templates, mebibytes int) *postgres {
	s.T.Helper()
	p := &postgres{site: s, bin: s.Installed("postgresql")}
	template := from.of(s.Env, p.bin, mebibytes)
	dir := s.NodePath(s.source, kit.DirOf(s.Provision(claim, s.source, kit.Sized(fmt.Sprint(mebibytes+2048, "Mi")))))
	s.Run("cp", "--archive", template, dir)
	s.Run("sync", "--file-system", dir)
	s.runMarking("INT", []string{"sh", "-c", `rm -f /data/pg/postmaster.pid; exec "$0" -D /data/pg -h '*' -k /tmp`, p.bin + "/postgres"}, s.Borrow(p.bin))
	p.awaitReady()
	return p
}

func (p *postgres) awaitReady() {
	p.T.Helper()
	p.AwaitWithin(patience, "PostgreSQL on "+p.source, func() (err error) {
		if p.pod, err = p.Client.CoreV1().Pods(p.Namespace).Get(p.Ctx, claim+"-0", metav1.GetOptions{}); err != nil {
			return err
		}
		if p.pod.Spec.NodeName != p.source || p.pod.Status.PodIP == "" {
			return fmt.Errorf("its pod is %s on %q", p.pod.Status.Phase, p.pod.Spec.NodeName)
		}
		return p.client("pg_isready").Run()
	})
}

func (p *postgres) client(program string, args ...string) *exec.Cmd {
	return p.Command(p.bin+"/"+program, append([]string{"-h", p.pod.Status.PodIP, "-U", "postgres"}, args...)...)
}

func (p *postgres) query(statement string) string {
	p.T.Helper()
	output, err := p.client("psql", "-Atc", statement).CombinedOutput()
	if err != nil {
		p.T.Fatalf("%s: %v: %s", statement, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (p *postgres) pgbench(period time.Duration) *exec.Cmd {
	args := []string{"--no-vacuum", fmt.Sprint("--client=", *clients), fmt.Sprintf("--time=%.0f", max(1, period.Seconds()))}
	if *rate > 0 {
		args = append(args, fmt.Sprint("--rate=", *rate))
	}
	return p.client("pgbench", append(args, "postgres")...)
}

// startLoad runs pgbench until the server goes, or until stop is called.
func (p *postgres) startLoad() (stop func()) {
	p.T.Helper()
	load := p.pgbench(time.Hour)
	p.Must(load.Start())
	stop = sync.OnceFunc(func() { _, _ = load.Process.Kill(), load.Wait() })
	p.T.Cleanup(stop)
	return stop
}

var throughputInReport = regexp.MustCompile(`(?m)^tps = ([\d.]+)`)

// throughput returns the transactions a second.
func (p *postgres) throughput(period time.Duration) float64 {
	p.T.Helper()
	report, err := p.pgbench(period).CombinedOutput()
	found := throughputInReport.FindSubmatch(report)
	if err != nil || found == nil {
		p.T.Fatalf("pgbench: %v: %s", err, report)
	}
	perSecond, err := strconv.ParseFloat(string(found[1]), 64)
	p.Must(err)
	return perSecond
}
