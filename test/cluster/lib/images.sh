# shellcheck shell=bash
# Nodes can pull nothing, so every image is loaded from an archive.

load() {
	local node
	[[ -r $1 ]] || die "cannot read $1"
	for node in $(nodes); do
		alive "$node" || continue
		on "$node" ctr --namespace k8s.io images import - <"$1" >/dev/null
		# containerd does not sync what it unpacks, so a power cut would leave a guest with empty files.
		! is_guest "$node" || on "$node" sync
	done
}

# pack NAME ARGUMENT... makes an image with 'release pack', and loads it.
pack() {
	release pack -tag "$1" -output "$STATE/images/image.tar" "${@:2}"
	load "$STATE/images/image.tar"
}

# copy_programs FOLDER PROGRAM... copies the machine's own programs, with their libraries.
copy_programs() {
	local program
	mkdir -p "$1/bin"
	for program in "${@:2}"; do
		cp "/bin/$program" "$1/bin"
		ldd "/bin/$program" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory "$1"
	done
}

load_base_images() {
	local busybox=$STATE/bin/busybox minimal=$STATE/images/minimal
	pack pause:test -busybox "$busybox" -command '["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]'
	pack busybox:latest -busybox "$busybox"
	pack busybox:stable -busybox "$busybox"
	# Not from busybox, whose shell would run every other applet too.
	copy_programs "$minimal" sh mkdir rm
	pack sh-mkdir-rm:test "$minimal"
}
