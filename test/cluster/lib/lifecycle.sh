# shellcheck shell=bash
# Starting and stopping the whole cluster, so that nothing of it outlives a run that was killed.

is_up() { [[ -e $STATE/ready ]] && alive etcd; }

# up [OWNER] fetches the programs as the caller, and starts the cluster as root.
up() {
	local bin
	! is_up || die "a cluster is up already; stop it with '$0 down'"
	bin=$("$HERE/tools" cluster)
	[[ -z ${CLUSTER_GUESTS:-} ]] || GUEST_TOOLS=$("$HERE/tools" guest)
	export GUEST_TOOLS
	(as_root create "$bin" "$@")
}

with() {
	if ! is_up; then
		up $$
		trap '(as_root down)' EXIT
	elif [[ -n ${KUBERNETES:-} && $("$STATE/bin/kubelet" --version) != *" v$("$HERE/tools" release)"* ]]; then
		die "the cluster that is up does not run Kubernetes $KUBERNETES; stop it with '$0 down'"
	fi
	"$@"
}

check_machine() {
	local program
	for program in nsenter unshare setsid pivot_root mount pgrep tar; do
		type -P "$program" >/dev/null || die "$program is missing; install util-linux, mount, procps and tar"
	done
	[[ -L /bin ]] || die "nodes borrow this machine's /usr, so /bin must be a link into it"
	[[ $(stat --file-system --format %T /var/tmp) != overlayfs ]] ||
		die "containerd cannot keep images on an overlay; mount a volume at /var/tmp"
	unshare --mount --pid --cgroup --fork true || die "cannot make namespaces; a container must be privileged to hold the cluster"
	check_cgroups
}

# create BIN [OWNER] starts a cluster that lasts as long as the process OWNER, or until 'down'.
create() {
	local node number=0
	check_machine
	! alive creator || die "another cluster named $NAME is starting"
	[[ ! -e $STATE ]] || say "removing what an earlier cluster left behind"
	down
	mkdir -m 755 "$STATE" "$STATE"/{pids,log,shared}
	mkdir -m 700 "$STATE"/{pki,nodes,images}
	cp -R "$1/." "$STATE/bin"
	[[ -z ${CLUSTER_GUESTS:-} ]] || ln -s "$GUEST_TOOLS" "$GUEST"
	choose_tuning >"$STATE/tuning"
	record creator $$
	record owner "${2:-$$}"
	setsid "$SELF" watch owner </dev/null >>"$STATE/log/watcher.log" 2>&1 &
	record watcher $!
	disown

	say "starting $(kubelet --version)"
	start_control_plane
	for node in ${CLUSTER_NODES:-node1 node2}; do
		make_node_files "$node" $((++number))
		[[ " ${CLUSTER_GUESTS:-} " != *" $node "* ]] || make_guest_disk "$node"
		power_on "$node"
	done
	load_base_images
	await_cluster
	touch "$STATE/ready"
	[[ -n ${2:-} ]] || end watcher
	say "up, with $(nodes | xargs)"
}

await_cluster() {
	local node
	for node in $(nodes); do
		await "$node" "$STATE/log/$node.log" inside kubectl wait "node/$node" --for=condition=Ready --timeout=5s
	done
	await "the controller manager" "$STATE/log/controller-manager.log" inside kubectl get serviceaccount default
}

# watch NAME takes the cluster down when a recorded process has ended, however it ended.
watch() {
	while alive "$1"; do sleep 1; done
	rm "$STATE/pids/watcher"
	down
}

down() {
	local node
	[[ -e $STATE ]] || return 0
	[[ -O $STATE && ! -L $STATE && -d $STATE/pids ]] || die "$STATE is not a cluster's folder; remove it or set CLUSTER_NAME"
	rm -f "$STATE/ready"
	end watcher
	for node in $(nodes 2>/dev/null); do power_off "$node"; done
	stop_control_plane
	rm -rf --one-file-system "$STATE"
}
