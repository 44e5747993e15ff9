# shellcheck shell=bash
# Taking the cluster's objects back to an earlier moment, while pods and disks stay as they are.

BACKUP=$STATE/etcd.saved

# etcd_save copies etcd's files while it stands still, which gives what a crash would leave.
etcd_save() {
	local pid status=0
	pid=$(pid_of etcd)
	rm -rf "$BACKUP" "$BACKUP.part"
	kill -STOP "$pid"
	(await "the pause of etcd" "$STATE/log/etcd.log" paused "$pid") && cp -a "$STATE/etcd" "$BACKUP.part" || status=$?
	kill -CONT "$pid"
	((status == 0)) || die "cannot copy etcd's files"
	mv "$BACKUP.part" "$BACKUP"
}

paused() { ! grep -h '^State:' "/proc/$1"/task/*/status | grep -qv stopped; }

# etcd_restore restarts the parts of Kubernetes too, since some of their caches ignore an object that has become older.
etcd_restore() {
	local manager scheduler revision node
	[[ -d $BACKUP ]] || die "nothing is saved; run '$0 etcd save' first"
	type -P curl >/dev/null || die "curl is missing; install it"
	flags_of controller-manager manager
	flags_of scheduler scheduler
	end scheduler
	end controller-manager
	apiserver_stop
	revision=$(etcd_revision)
	replace_etcd
	outdate_watches "$revision"
	apiserver_start
	daemon controller-manager kube-controller-manager "${manager[@]}"
	daemon scheduler kube-scheduler "${scheduler[@]}"
	for node in $(nodes); do
		! alive "$node" || kubelet_restart "$node"
	done
}

# flags_of NAME ARRAY fills ARRAY with the arguments of a running process.
flags_of() {
	local pid
	pid=$(pid_of "$1") || die "the $1 does not run"
	mapfile -d '' -s 1 "$2" <"/proc/$pid/cmdline"
}

# replace_etcd stands in for etcd in the records meanwhile. Otherwise another run would find the cluster down, and remove it.
replace_etcd() {
	local flags
	flags_of etcd flags
	cp "$STATE/pids/etcd" "$STATE/pids/etcd.other"
	record restorer $$
	mv "$STATE/pids/restorer" "$STATE/pids/etcd"
	end etcd.other
	rm -r "$STATE/etcd"
	cp -a "$BACKUP" "$STATE/etcd"
	launch "$NAME" etcd "${flags[@]}" </dev/null >>"$STATE/log/etcd.log" 2>&1 &
	record etcd.other $!
	disown
	mv "$STATE/pids/etcd.other" "$STATE/pids/etcd"
	await etcd "$STATE/log/etcd.log" etcd_revision
}

# ask_etcd CALL JSON uses etcd's HTTP gateway. It makes a call that ends in ?[1-N] N times.
ask_etcd() { inside curl --silent --show-error --fail --fail-early --noproxy '*' --data "$2" "http://127.0.0.1:2379/v3/kv/$1"; }

# A key outside of Kubernetes' prefix: "restore", in base64.
SPARE_KEY='{"key": "cmVzdG9yZQ=="}'

etcd_revision() { ask_etcd range "$SPARE_KEY" | grep -oP '"revision":"\K[0-9]+'; }

# outdate_watches REVISION does what 'etcdutl snapshot restore --bump-revision --mark-compacted' does, which older
# releases lack. Objects keep their old resource versions, but a client that resumes a watch is told to list again.
outdate_watches() {
	local restored
	restored=$(etcd_revision)
	ask_etcd "put?[0-$(($1 - restored))]" "$SPARE_KEY" >/dev/null
	ask_etcd compaction "{\"revision\": $(($1 + 1))}" >/dev/null
}
