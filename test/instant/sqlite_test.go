//go:build instant

package instant

import (
	"fmt"
	"io"
	"os"
	"strconv"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

const (
	sqliteSchema = `pragma journal_mode=wal;
create table accounts (id integer primary key, balance integer, padding blob);
create index by_balance on accounts (balance);
create table counter (transfers integer);
insert into counter values (0);
insert into accounts select value, 100, randomblob(200) from generate_series(1, 10000);`
	// Frequent checkpoints rewrite the database, and start the log over.
	sqliteSettings = "pragma synchronous=normal; pragma wal_autocheckpoint=100;\n"
	sqliteTransfer = `begin; update accounts set balance = balance - 7 where id = %d; update accounts set balance = balance + 7 where id = %d;
update counter set transfers = transfers + 1; commit; select '' from counter;
`
)

type sqlite struct{ *rig }

func startSQLite(r *rig) workload {
	r.run("sqlite3", "data/db", sqliteSchema)
	// It prints an empty line after each commit.
	command := r.pod.Command("sqlite3", "-bail", "-cmd", ".output /dev/null", "-cmd", sqliteSettings, "-cmd", ".output", "data/db")
	commits, err := os.Create(r.root + "/commits")
	tt.Must(r, err)
	defer commits.Close()
	in, err := command.StdinPipe()
	tt.Must(r, err)
	command.Stdout, command.Stderr = commits, os.Stderr
	r.start(command)
	go func() {
		var err error
		for n := 0; err == nil; n++ {
			_, err = io.WriteString(in, fmt.Sprintf(sqliteTransfer, 1+n*7919%10000, 1+n*104729%10000))
		}
	}()
	return sqlite{r}
}

func (s sqlite) committed() int64 { return tt.Stat(s, s.root+"/commits").Size }

func (s sqlite) recover(copied string) int64 {
	if got := s.run("sqlite3", copied+"/data/db", "pragma integrity_check; select sum(balance) from accounts"); got != "ok\n1000000" {
		s.Fatalf("the check of the copy, and the sum of its balances: %s", got)
	}
	transfers, err := strconv.ParseInt(s.run("sqlite3", copied+"/data/db", "select transfers from counter"), 10, 64)
	tt.Must(s, err)
	return transfers
}
