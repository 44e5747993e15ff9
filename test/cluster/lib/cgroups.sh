# shellcheck shell=bash
# Each node gets cgroups of its own, or the kubelets would remove each other's pods.

cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

check_cgroups() {
	local controller
	cgroup_v2 || return 0
	[[ -w /sys/fs/cgroup ]] || die "/sys/fs/cgroup is read-only; a container must be privileged to hold the cluster"
	for controller in cpu cpuset memory pids; do
		echo "+$controller" 2>/dev/null >/sys/fs/cgroup/cgroup.subtree_control ||
			die "cannot enable the $controller controller in /sys/fs/cgroup; in a container, first move its processes to a child cgroup"
	done
}

# parent_cgroups prints the cgroups that nodes go below. With v1 they are the caller's, whose limits so still hold.
# With v2 only the top one will do, since a cgroup that has processes cannot pass controllers on.
parent_cgroups() {
	local controllers path
	if cgroup_v2; then
		echo /sys/fs/cgroup
		return
	fi
	while IFS=: read -r _ controllers path; do
		controllers=${controllers:-unified}
		[[ ! -d /sys/fs/cgroup/${controllers#name=} ]] || echo "/sys/fs/cgroup/${controllers#name=}${path%/}"
	done </proc/self/cgroup
}

# enter_cgroups NODE moves the current shell into new cgroups.
enter_cgroups() {
	local parent setting
	for parent in $(parent_cgroups); do
		echo "$parent/$NAME-$1" >>"$STATE/nodes/$1/cgroups"
		mkdir -p "$parent/$NAME-$1"
		for setting in cpuset.cpus cpuset.mems; do
			[[ $parent != /sys/fs/cgroup/cpuset* ]] || cat "$parent/$setting" >"$parent/$NAME-$1/$setting"
		done
		echo "$BASHPID" >"$parent/$NAME-$1/cgroup.procs"
	done
}

# vacate_cgroup NODE PID moves a process out of a node's top cgroup, which with v2 must hold none.
vacate_cgroup() {
	cgroup_v2 || return 0
	mkdir -p "/sys/fs/cgroup/$NAME-$1/system"
	echo "$2" >"/sys/fs/cgroup/$NAME-$1/system/cgroup.procs"
}

# freezer_of NODE prints the file that freezes a node's cgroup, and fails if there is none.
freezer_of() {
	local cgroup file=freezer.state list=$STATE/nodes/$1/cgroups
	! cgroup_v2 || file=cgroup.freeze
	[[ -e $list ]] || return 1
	while read -r cgroup; do
		[[ -e $cgroup/$file ]] && echo "$cgroup/$file" && return
	done <"$list"
	return 1
}

# freeze_cgroup FREEZER succeeds once every process has stopped. With v1 that can take several tries, with a thaw
# between them: a process that is in exec waits for its frozen threads to end, and cannot itself be frozen meanwhile.
freeze_cgroup() {
	if cgroup_v2; then
		echo 1 >"$1" && grep -qx 'frozen 1' "${1%/*}/cgroup.events"
	else
		echo FROZEN >"$1" && sleep 0.1 && grep -qx FROZEN "$1" && return
		thaw_cgroup "$1"
		return 1
	fi
}

thaw_cgroup() {
	if cgroup_v2; then echo 0; else echo THAWED; fi >"$1"
}

# kill_all NODE comes before a thaw. A process that only ends with the node's init could run on for a moment, and acknowledge a write after the cut.
# It spares the init's parent, which has still to reap that.
kill_all() {
	local freezer parent
	freezer=$(freezer_of "$1") && parent=$(pid_of "$1.parent") || return 0
	find "${freezer%/*}" -name cgroup.procs -exec cat {} + 2>/dev/null | grep -vx "$parent" | xargs -r kill -KILL 2>/dev/null || true
}

# thaw_all NODE also thaws the pods that a helper has paused.
thaw_all() {
	local freezer file
	freezer=$(freezer_of "$1") || return 0
	find "${freezer%/*}" -name "${freezer##*/}" 2>/dev/null | while read -r file; do thaw_cgroup "$file" 2>/dev/null || true; done || true
}

remove_cgroups() {
	local cgroup list=$STATE/nodes/$1/cgroups
	[[ -e $list ]] || return 0
	while read -r cgroup; do
		[[ ! -d $cgroup ]] || find "$cgroup" -depth -type d -delete || say "left the cgroup $cgroup behind"
	done <"$list"
	rm "$list"
}
