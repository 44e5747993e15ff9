//go:build instant

package instant

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// database says how large one is, and how it is used.
type database struct {
	scale, transactionsPerSecond int
	initdb, settings             []string
}

// smallDatabase has checkpoints all the time, and recycles its log, so that a copy of two instants would not recover.
var smallDatabase = database{
	scale: 1, transactionsPerSecond: 300,
	initdb:   []string{"--wal-segsize=1", "--data-checksums"},
	settings: []string{"-c", "shared_buffers=2MB", "-c", "min_wal_size=2MB", "-c", "max_wal_size=4MB"},
}

var asNobody = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}

type postgres struct {
	*rig
	bin string
}

func startPostgres(r *rig, db database) postgres {
	p := postgres{rig: r}
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if bin, err := filepath.EvalSymlinks(folder + "/postgresql"); err == nil && p.bin == "" {
			p.bin = bin
		}
	}
	if p.bin == "" {
		r.Skip("PostgreSQL is not installed, and there is no micromamba to fetch it")
	}
	r.run(slices.Concat(asNobody, []string{p.bin + "/initdb", "-D", "data/pg", "--waldir", r.root + "/wal/log", "-U", "postgres", "-A", "trust", "--locale=C", "--no-sync"}, db.initdb)...)
	r.start(r.pod.Command(slices.Concat(asNobody, []string{p.bin + "/postgres", "-D", "data/pg", "-h", "", "-k", r.root}, db.settings)...))
	p.awaitReady(r.root)
	p.query(r.root, "alter database template0 is_template false", "drop database template0", "create extension amcheck")
	r.run(p.client("pgbench", r.root, "--initialize", "--init-steps=dtGp", fmt.Sprint("--scale=", db.scale))...)
	p.query(r.root, "checkpoint")
	load := p.client("pgbench", r.root, "--no-vacuum", "--client=4", fmt.Sprint("--rate=", db.transactionsPerSecond), "--time=86400")
	r.start(exec.CommandContext(r.Context(), load[0], load[1:]...))
	return p
}

func (p postgres) client(program, socket string, args ...string) []string {
	return slices.Concat([]string{p.bin + "/" + program, "-h", socket, "-U", "postgres"}, args, []string{"postgres"})
}

func (p postgres) awaitReady(socket string) {
	p.await("PostgreSQL to start", func() bool {
		status, _ := os.ReadFile(socket + "/data/pg/postmaster.pid")
		return strings.Contains(string(status), "\nready")
	})
}

func (p postgres) query(socket string, statements ...string) string {
	args := []string{"-At", "-v", "ON_ERROR_STOP=1"}
	for _, statement := range statements {
		args = append(args, "-c", statement)
	}
	return p.run(p.client("psql", socket, args...)...)
}

func (p postgres) transactions(socket string) int64 {
	count, err := strconv.ParseInt(p.query(socket, "select count(*) from pgbench_history"), 10, 64)
	tt.Must(p, err)
	return count
}

func (p postgres) committed() int64 { return p.transactions(p.root) }

func (p postgres) recover(copied string) int64 {
	data := copied + "/data/pg"
	tt.Must(p, errors.Join(os.Chmod(copied, 0o777), os.Remove(data+"/postmaster.pid"), os.Remove(data+"/pg_wal"), os.Symlink(copied+"/wal/log", data+"/pg_wal")))
	args := append(slices.Clone(asNobody), p.bin+"/postgres", "-D", data, "-h", "", "-k", copied, "-c", "fsync=off", "-c", "shared_buffers=32MB")
	server, log, ended := exec.CommandContext(p.Context(), args[0], args[1:]...), &strings.Builder{}, make(chan error, 1)
	server.Dir, server.Stderr = copied, log
	tt.Must(p, server.Start())
	go func() { ended <- server.Wait() }()
	p.await("PostgreSQL to recover", func() bool {
		if len(ended) > 0 {
			p.Fatalf("the copy does not start: %v: %s", <-ended, log)
		}
		status, _ := os.ReadFile(data + "/postmaster.pid")
		return strings.Contains(string(status), "\nready")
	})
	defer func() { _, _ = server.Process.Signal(syscall.SIGQUIT), <-ended }()
	balanced := p.query(copied, `select count(distinct total) from (select sum(abalance) as total from pgbench_accounts union all select sum(tbalance) from pgbench_tellers
		union all select sum(bbalance) from pgbench_branches union all select sum(delta) from pgbench_history) as totals`)
	if balanced != "1" {
		p.Fatalf("the copy has %s different sums", balanced)
	}
	p.run(p.client("pg_amcheck", copied, "--heapallindexed", "--table=pgbench_*")...)
	return p.transactions(copied)
}
