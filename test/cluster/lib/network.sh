# shellcheck shell=bash
# Partitions between two parties, each of which is a node with its pods, or "apiserver". They outlast a power cut.

PARTITIONS=$STATE/partitions

addresses_of() {
	local number
	if [[ $1 == apiserver ]]; then
		echo "10.77.0.1 $API"
		return
	fi
	number=$(<"$STATE/nodes/$1/number")
	echo "$(address_of "$1") 10.78.$number.0/24"
}

require_parties() {
	local party
	[[ $# == 2 && $1 != "$2" ]] || die "a partition is between two nodes, or a node and apiserver"
	for party; do [[ $party == apiserver ]] || require_node "$party"; done
}

partition() {
	require_parties "$@"
	refuse_guest "$1" "a partition"
	refuse_guest "$2" "a partition"
	mkdir -p "$PARTITIONS/$1" "$PARTITIONS/$2"
	touch "$PARTITIONS/$1/$2" "$PARTITIONS/$2/$1"
	set_filter "$1"
	set_filter "$2"
}

# heal [A B] ends one partition, or all.
heal() {
	local party parties=("$@")
	if (($#)); then
		require_parties "$@"
		rm -f "$PARTITIONS/$1/$2" "$PARTITIONS/$2/$1"
	else
		mapfile -t parties < <(nodes)
		parties+=(apiserver)
		rm -f "$PARTITIONS"/*/*
	fi
	for party in "${parties[@]}"; do set_filter "$party"; done
	(($#)) || rm -rf "$PARTITIONS"
}

# set_filter PARTY has it drop what arrives from those that it is cut off from. A packet that was dropped on its way out would give
# its sender an error. Routing rules need no firewall, but must come before the one for local addresses.
set_filter() {
	local network=$NAME-$1 rules old=10 new=11
	[[ $1 != apiserver ]] || network=$NAME
	[[ -e /run/netns/$network ]] || return 0
	rules=$(ip -n "$network" rule show)
	! grep -q ^11: <<<"$rules" || old=11 new=10
	{
		[[ $rules != 0:* ]] || printf 'rule add pref 100 lookup local\nrule delete pref 0\n'
		# The new rules are in force before the old ones go, so no packet slips through another partition.
		drop_rules "$1" "$new"
		sed -n "s/^$old:.*/rule delete pref $old/p" <<<"$rules"
	} | ip -n "$network" -batch -
}

# drop_rules PARTY PRIORITY names protocols, since a rule for all would drop ARP too, and so cut a node off from its router.
drop_rules() {
	local peer from to protocol
	for peer in "$PARTITIONS/$1"/*; do
		[[ -e $peer ]] || continue
		for from in $(addresses_of "${peer##*/}"); do
			for to in $(addresses_of "$1"); do
				for protocol in 6 17; do echo "rule add pref $2 from $from to $to ipproto $protocol blackhole"; done
			done
		done
	done
}
