# shellcheck shell=bash
# The places that programs come from. All of it lands in $CACHE.

# install_conda FOLDER PACKAGE... fails if conda-forge cannot be had, so that the caller can try elsewhere.
install_conda() {
	local conda
	conda=$(type -P micromamba || type -P mamba || type -P conda) || return 1
	say "fetching ${*:2} from conda-forge"
	rm -rf "$1"
	"$conda" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}

# download URL FILE checks the file against the sum that is published beside it.
download() {
	local sum
	say "fetching $1"
	{ curl -fsSL -o "$2.part" "$1" && sum=$(curl -fsSL "$1.sha256"); } ||
		die "cannot download $1; put the program on PATH, or install micromamba"
	echo "${sum%% *}  $2.part" | sha256sum --check --status || die "$1 does not match its checksum"
	mv "$2.part" "$2"
}

download_kubernetes() {
	local program
	mkdir -p "$1"
	for program in "${@:2}"; do
		download "https://dl.k8s.io/release/v$KUBERNETES/bin/linux/$(architecture)/$program" "$1/$program"
		chmod +x "$1/$program"
	done
}

download_helm() {
	mkdir -p "$1"
	download "https://get.helm.sh/helm-v$HELM-linux-$(architecture).tar.gz" "$1/helm.tar.gz"
	tar -C "$1" --strip-components=1 -xzf "$1/helm.tar.gz"
}

# private_apt keeps its own package lists, so it needs no root and leaves the machine's alone.
private_apt() {
	apt-get -qq -o "Dir::State::lists=$CACHE/apt/lists" -o "Dir::Cache=$CACHE/apt" -o Debug::NoLocking=true \
		-o "APT::Sandbox::User=$(id -un)" "$@" >&2
}

update_package_lists() {
	mkdir -p "$CACHE"/apt/{lists,archives}/partial
	[[ -z $(find "$CACHE/apt" -maxdepth 1 -name updated -mmin -60) ]] || return 0
	private_apt update || die "cannot read the package lists"
	touch "$CACHE/apt/updated"
}

# unpack_debian PACKAGE... prints the folder that holds the packages' files.
unpack_debian() {
	local root package
	root=$CACHE/debian/$1-$(echo "$*" | sha256sum | cut -c1-8)
	if [[ ! -e $root/.complete ]]; then
		type -P apt-get >/dev/null || die "the programs of Debian's $* are not on PATH, and there is no apt-get to fetch them: install them"
		say "unpacking Debian's $*"
		update_package_lists
		rm -rf "$root" "$CACHE"/apt/archives/*.deb
		mkdir -p "$root/.bin"
		private_apt install --yes --download-only --reinstall --no-install-recommends "$@" || die "cannot download $*"
		for package in "$CACHE"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
		make_runnable "$root"
		touch "$root/.complete"
	fi
	echo "$root"
}

# unpack_debian_13 PACKAGE... is unpack_debian for another release, and with all dependencies, so the folder holds a whole system.
unpack_debian_13() {
	local folder=$CACHE/debian-13 mirror
	# shellcheck disable=SC2016 # apt expands it.
	mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p || true)}
	[[ -n $mirror ]] || die "this machine's apt knows no Debian mirror: name one in DEBIAN_MIRROR, and install debian-archive-keyring"
	mkdir -p "$folder"
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$folder/sources.list"
	cat >"$folder/apt.conf" <<-CONFIG
		Dir::Etc::sourcelist "$folder/sources.list";
		Dir::Etc::sourceparts "-";
		Dir::State::status "/dev/null";
	CONFIG
	APT_CONFIG=$folder/apt.conf CACHE=$folder unpack_debian "$@"
}

# make_runnable ROOT fills ROOT/.bin. A program whose libraries were unpacked with it gets a wrapper that finds them.
make_runnable() {
	local program libraries
	libraries=$1/usr/lib/$(uname -m)-linux-gnu:$1/lib/$(uname -m)-linux-gnu
	for program in "$1"/{,usr/}{bin,sbin}/*; do
		[[ -f $program && -x $program ]] || continue
		rm -f "$1/.bin/${program##*/}"
		if [[ $(ldd "$program" 2>/dev/null) == *"not found"* ]]; then
			printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$program" >"$1/.bin/${program##*/}"
			chmod +x "$1/.bin/${program##*/}"
		else
			ln -s "$program" "$1/.bin/${program##*/}"
		fi
	done
}
