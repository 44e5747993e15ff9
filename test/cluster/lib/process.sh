# shellcheck shell=bash
# Long-lived processes. Each is recorded with its start time, so that a reused id is never taken for ours.

# identity PID prints "PID START BOOT" for a process that is alive.
identity() {
	local stat fields
	{ read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
	read -ra fields <<<"${stat##*) }"
	[[ ${fields[0]} != Z ]] && echo "$1 ${fields[19]} $(</proc/sys/kernel/random/boot_id)"
}

record() { identity "$2" >"$STATE/pids/$1"; }

# pid_of NAME prints the id of a recorded process, and fails if it has ended.
pid_of() {
	local recorded
	{ read -r recorded <"$STATE/pids/$1"; } 2>/dev/null || return 1
	[[ $(identity "${recorded%% *}") == "$recorded" ]] && echo "${recorded%% *}"
}

alive() { pid_of "$1" >/dev/null; }

# The cluster's many programs share a few cores. With fewer threads and garbage collections each, and an etcd that
# does not sync, they need a fifth less processor time. No test cuts etcd's power.
choose_tuning() {
	[[ -n ${CLUSTER_UNTUNED:-} ]] || echo "export GOGC=400 GOMAXPROCS=$((($(nproc) + 1) / 2)) ETCD_UNSAFE_NO_FSYNC=true"
}

# launch NETWORK COMMAND... replaces the current shell with a part of the cluster.
launch() {
	# shellcheck source=/dev/null
	source "$STATE/tuning"
	exec setsid nsenter --net="/run/netns/$1" "${@:2}"
}

# daemon NAME COMMAND... starts COMMAND in the control plane's network.
daemon() {
	alive "$1" && return
	launch "$NAME" "${@:2}" </dev/null >>"$STATE/log/$1.log" 2>&1 &
	record "$1" $!
	disown
}

end() {
	local pid
	pid=$(pid_of "$1") || return 0
	kill -KILL "$pid" 2>/dev/null || true
	while alive "$1" || has_threads_left "$pid"; do sleep 0.05; done
}

# A process's first thread can end before its others, and the last of those closes its ports.
has_threads_left() { grep -qsPz 'State:\tZ(?s:.*)\nThreads:\t(?!1\n)' "/proc/$1/status"; }

# await WHAT LOG COMMAND... repeats COMMAND until it succeeds.
await() {
	local deadline=$((SECONDS + 120))
	until ("${@:3}") &>/dev/null; do
		if ((SECONDS > deadline)); then
			tail -n 20 "$2" >&2
			die "$1 is not ready after two minutes; above is the end of its log"
		fi
		sleep 0.2
	done
}
