# shellcheck shell=bash
# A node is a set of namespaces around a root folder of its own. node/init is its first process.

nodes() { ls "$STATE/nodes"; }

require_node() { [[ $1 != */* && -d $STATE/nodes/$1/root ]] || die "there is no node $1"; }

on() {
	local init
	require_node "$1"
	init=$(pid_of "$1") || die "$1 has no power"
	if is_guest "$1"; then
		on_guest "$@"
	else
		nsenter --all --target "$init" /usr/bin/env PATH=/cluster/bin:/usr/sbin:/usr/bin "${@:2}"
	fi
}

make_node_files() {
	local root=$STATE/nodes/$1/root folder
	mkdir -p "$root"/{cluster,usr,dev,proc,sys,run,tmp,opt,mnt,shared,var/log,etc/alternatives,etc/cni/net.d}
	for folder in bin sbin lib lib64; do ln -s "usr/$folder" "$root/$folder"; done
	ln -s ../run "$root/var/run"
	ln -s ../proc/self/mounts "$root/etc/mtab"
	cp -R "$STATE/bin/." "$root/cluster/bin"
	cp /etc/passwd /etc/group /etc/os-release "$HERE/node/containerd.toml" "$root/etc"
	node_credentials "$1" "$root/etc/kubelet.conf"
	sed "s/MAX_OPEN_FILES/$(ulimit -Hn)/" "$HERE/node/kubelet.yaml" >"$root/etc/kubelet.yaml"
	sed "s/NUMBER/$2/" "$HERE/node/pods.conflist" >"$root/etc/cni/net.d/pods.conflist"
	touch "$root/etc/resolv.conf" "$root/etc/kubelet.flags"
	echo "127.0.0.1 localhost" >"$root/etc/hosts"
	openssl rand -hex 16 >"$root/etc/machine-id"
	echo "$2" >"$STATE/nodes/$1/number"
}

address_of() { echo "10.77.0.$((10 + $(<"$STATE/nodes/$1/number")))"; }

# A fixed hardware address keeps the neighbours' caches right across a power cut.
hardware_address_of() { printf '02:00:00:00:00:%02x' "$(<"$STATE/nodes/$1/number")"; }

# plug_in NODE makes the node's network namespace, whose eth0 leads to the cluster's bridge.
plug_in() {
	local network=$NAME-$1 number
	number=$(<"$STATE/nodes/$1/number")
	ip netns add "$network"
	inside ip link add "veth$number" type veth peer name eth0 netns "$network"
	set_filter "$1"
	inside ip link set "veth$number" master br0 up
	inside ip route replace "10.78.$number.0/24" via "$(address_of "$1")"
}

connect_node() {
	local network=$NAME-$1
	plug_in "$1"
	ip -n "$network" link set lo up
	ip -n "$network" link set eth0 address "$(hardware_address_of "$1")" up
	ip -n "$network" address add "$(address_of "$1")/24" dev eth0
	ip -n "$network" route add default via 10.77.0.1
}

unplug() { inside ip link delete "veth$(<"$STATE/nodes/$1/number")" 2>/dev/null || true; }

# record_init NODE PARENT notes the process that unshare has forked.
record_init() {
	local child
	child=$(pgrep --parent "$2" --exact init) && record "$1" "$child"
}

power_on() {
	require_node "$1"
	alive "$1" && return
	power_off "$1"
	if is_guest "$1"; then boot_guest "$1"; else boot_node "$1"; fi
}

boot_node() {
	local log=$STATE/log/$1.log
	connect_node "$1"
	(
		enter_cgroups "$1"
		launch "$NAME-$1" unshare --mount --uts --ipc --cgroup --pid --fork --kill-child "$HERE/node/init" "$STATE" "$1"
	) </dev/null >>"$log" 2>&1 &
	record "$1.parent" $!
	disown
	await "$1" "$log" record_init "$1" $!
	vacate_cgroup "$1" $!
	await "containerd on $1" "$log" on "$1" ctr --connect-timeout 1s version
	signal_node USR1 "$1"
}

# power_off unplugs the node first, or the kernel would close its connections and refuse new ones.
power_off() {
	local init
	require_node "$1"
	unplug "$1"
	! init=$(pid_of "$1") || kill -KILL "$init" 2>/dev/null || true
	kill_all "$1"
	# With cgroup v1, not even SIGKILL ends a frozen process.
	while thaw_all "$1" && alive "$1"; do sleep 0.05; done
	while has_threads_left "$init"; do sleep 0.05; done
	end "$1.parent"
	remove_network "$NAME-$1"
	remove_cgroups "$1"
}

# halt NODE leaves a node's memory and mounts to be looked at. Only power_off can follow.
halt() {
	require_node "$1"
	unplug "$1"
	freeze "$1"
}

freeze() {
	local freezer
	require_node "$1"
	freezer=$(freezer_of "$1") || die "$1 has no power, or this machine has no cgroup freezer"
	await "the freeze of $1" "$STATE/log/$1.log" freeze_cgroup "$freezer"
}

# thaw NODE does nothing to a node that is not frozen.
thaw() {
	local freezer
	require_node "$1"
	freezer=$(freezer_of "$1") || return 0
	thaw_cgroup "$freezer"
}

signal_node() {
	local init
	init=$(pid_of "$2") || die "$2 has no power"
	kill "-$1" "$init"
}

kubelet_stop() {
	# shellcheck disable=SC2016 # The node's shell expands it.
	on "$1" sh -c 'pid=$(cat /run/kubelet.pid 2>/dev/null) || exit 0
		kill -KILL "$pid" 2>/dev/null; while [ -e "/proc/$pid" ]; do sleep 0.05; done; rm /run/kubelet.pid'
}

# kubelet_start NODE [FLAG...] keeps the flags until the next start, also across a power cut.
kubelet_start() {
	local user=$1
	(($# == 1)) || refuse_guest "$1" "flags for the kubelet"
	kubelet_stop "$1"
	[[ ! ${*:2} =~ --hostname-override=([^ ]+) ]] || user=${BASH_REMATCH[1]}
	node_credentials "$user" "$STATE/nodes/$1/root/etc/kubelet.conf"
	echo "${*:2}" >"$STATE/nodes/$1/root/etc/kubelet.flags"
	if is_guest "$1"; then on "$1" systemctl restart kubelet; else signal_node USR1 "$1"; fi
	await "the kubelet on $1" "$STATE/log/$1.log" on "$1" test -s /run/kubelet.pid
}

# kubelet_restart NODE ends a kubelet in a way after which node/init starts it again. One that was stopped stays so.
kubelet_restart() {
	# shellcheck disable=SC2016 # The node's shell expands it.
	on "$1" sh -c 'kill -TERM "$(cat /run/kubelet.pid)" || true' 2>/dev/null
}
