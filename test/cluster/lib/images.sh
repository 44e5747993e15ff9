# shellcheck shell=bash
# Nodes can pull nothing, so every image is loaded from an archive.

load() {
	local node
	[[ -r $1 ]] || die "cannot read $1"
	for node in $(nodes); do
		! alive "$node" || on "$node" ctr --namespace k8s.io images import - <"$1" >/dev/null
	done
}

# load_folders NAME COMMAND FOLDER...
load_folders() {
	"$HERE/../image/archive" "$STATE/images/image.tar" "$@"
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
	local busybox=$STATE/images/busybox minimal=$STATE/images/minimal
	"$HERE/../image/busybox" "$STATE/bin/busybox" "$busybox"
	load_folders pause:test '["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]' "$busybox"
	load_folders busybox:latest '["sh"]' "$busybox"
	load_folders busybox:stable '["sh"]' "$busybox"
	# Not from busybox, whose shell would run every other applet too.
	copy_programs "$minimal" sh mkdir rm
	load_folders sh-mkdir-rm:test '["sh"]' "$minimal"
}
