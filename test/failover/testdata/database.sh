# shellcheck shell=sh
# One database's pod. It checks what it finds on its claims, and then commits numbered transfers until it is killed.
# Both go to a log of this start's own, in a folder that no power cut touches. Without OUT it only checks.
#
# ENGINE is postgres or sqlite, and PROGRAM is where that is installed. DATA and WAL are the volumes, and SCRATCH is for anything else.
# SETTINGS are more for PostgreSQL.

postgres_start() {
	export PATH="$PROGRAM:$PATH" PGDATA="$DATA/pg" PGHOST="$SCRATCH" PGUSER=postgres
	[ -z "$new" ] || initdb --waldir "$WAL/log" --wal-segsize=1 --data-checksums -U postgres -A trust --locale=C --no-sync >&2
	rm -f "$PGDATA/postmaster.pid"
	# It has checkpoints all the time, and recycles its log, so that a mix of two instants would not recover.
	pg_ctl start --wait --timeout=170 -o "-h '' -k $SCRATCH -c shared_buffers=1MB -c min_wal_size=2MB -c max_wal_size=2MB -c log_checkpoints=off -c checkpoint_warning=0 ${SETTINGS:-}" >&2
	[ -z "$new" ] || postgres_sql <<-SQL
		alter database template0 is_template false; drop database template0;
		alter database template1 is_template false; drop database template1;
		create extension amcheck;
	SQL
}

postgres_sql() { psql -qAt -v ON_ERROR_STOP=1 postgres; }
postgres_check() { pg_amcheck --heapallindexed --schema=public postgres; }
postgres_stop() { pg_ctl stop --mode=immediate >&2; }
postgres_now() { echo '(extract(epoch from clock_timestamp()) * 1000)::bigint'; }

sqlite_start() { [ -z "$new" ] || echo 'pragma journal_mode=wal;' | sqlite_sql >&2; }
sqlite_sql() { "$PROGRAM" -bail -cmd '.output /dev/null' -cmd 'pragma synchronous=full; pragma wal_autocheckpoint=100;' -cmd .output "$DATA/db"; }
sqlite_check() { [ "$(echo 'pragma integrity_check;' | sqlite_sql)" = ok ] || { echo 'the integrity check has failed' && false; }; }
sqlite_stop() { :; }
sqlite_now() { echo "cast((julianday('now') - 2440587.5) * 86400000 as integer)"; }

sql() { "${ENGINE}_sql"; }

create() {
	sql <<-SQL
		create table ledger (n bigint primary key, writer text);
		create table accounts (id bigint primary key, balance bigint, padding text);
		create index by_balance on accounts (balance);
		insert into accounts select *, 0, '$(printf '%0400d' 0)' from generate_series(0, 2999);
	SQL
	sync -f "$DATA"
}

# report counts the accounts, and those whose balance is not what the ledger's transfers give. It then says who has written which of these.
report() {
	"${ENGINE}_check"
	sql <<-SQL
		select 'accounts', count(*), sum(case total when 0 then 0 else 1 end) from (
			select sum(amount) as total from (select id, balance as amount from accounts
			union all select n * 7919 % 3000, 1 from ledger union all select n * 104729 % 3000, -1 from ledger) as entries group by id
		) as totals;
		select 'rows', writer, min(n), max(n), count(*) from ledger group by writer order by min(n);
	SQL
}

# The time of an acknowledgement is taken after its commit.
transfer_for_ever() {
	transfer="begin; insert into ledger select coalesce(max(n), 0) + 1, '$writer' from ledger;
		update accounts set balance = balance - 1 where id = (select max(n) * 7919 % 3000 from ledger);
		update accounts set balance = balance + 1 where id = (select max(n) * 104729 % 3000 from ledger);
		commit; select 'ack', max(n), $("${ENGINE}_now") from ledger;"
	while echo "$transfer"; do usleep 40000; done | sql
}

new=
if [ -n "${OUT:-}" ]; then
	writer=$NODE-$(cut -c1-8 /proc/sys/kernel/random/uuid)
	exec >>"$OUT/$writer"
	trap 'echo failed' EXIT
	[ -n "$(ls "$DATA")" ] || new=yes
fi
"${ENGINE}_start"
[ -z "$new" ] || create
[ -n "${OUT:-}" ] || trap '"${ENGINE}_stop"' EXIT
report
echo checked
[ -z "${OUT:-}" ] || transfer_for_ever
