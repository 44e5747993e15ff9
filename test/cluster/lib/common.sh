# shellcheck shell=bash
# What every script here needs.

shopt -s inherit_errexit

say() { echo "${0##*/}: $*" >&2; }

die() {
	say "$@"
	exit 1
}

require_linux() {
	[[ $(uname -s) == Linux ]] || die "this needs Linux; 'make test-unit' needs only Go"
}

# architecture prints this machine's processor as Go, Kubernetes and images name it.
architecture() {
	case $(uname -m) in
	x86_64) echo amd64 ;;
	aarch64) echo arm64 ;;
	*) die "only x86_64 and aarch64 machines are supported, not $(uname -m)" ;;
	esac
}
