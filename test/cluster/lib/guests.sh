# shellcheck shell=bash
# A guest is a node in a machine that QEMU emulates. It has a kernel of its own, with cgroup v2, and systemd as its first process.

# GUEST leads to what 'tools guest' has provided.
GUEST=$STATE/guest

is_guest() { [[ -e $STATE/nodes/$1/disk ]]; }

# refuse_guest NODE WHAT
refuse_guest() { ! is_guest "$1" || die "$1 is a guest, and so cannot have $2"; }

# make_guest_disk NODE puts Debian's system and the node's own files on a disk.
make_guest_disk() {
	local node=$STATE/nodes/$1
	[[ -e $PKI/ssh ]] || "$GUEST/ssh-keygen" -q -t ed25519 -N '' -f "$PKI/ssh"
	cp -R --preserve=mode "$GUEST/system/." "$node/system"
	configure_packages "$node/system"
	add_node_files "$1" "$node/system"
	mkfs.ext4 -q -E lazy_itable_init=0 -d "$node/system" "$node/disk" 8G >/dev/null
	rm -rf "$node/system"
}

# configure_packages ROOT does the part of the packages' install scripts that a node needs.
configure_packages() {
	cp "$1/usr/share/base-passwd/passwd.master" "$1/etc/passwd"
	cp "$1/usr/share/base-passwd/group.master" "$1/etc/group"
	echo /bin/bash >"$1/etc/shells"
	ln -s mawk "$1/usr/bin/awk"
	rmdir "$1/var/run"
	ln -s ../run "$1/var/run"
	mkdir -p "$1"/{opt,etc/dropbear}
	chroot "$1" /usr/sbin/depmod "$(ls "$1/usr/lib/modules")"
}

# add_node_files NODE ROOT
add_node_files() {
	local own=$STATE/nodes/$1/root/etc
	mkdir -p "$2"/{cluster/bin,root/.ssh,etc/containerd,etc/systemd/system}
	cp -R --dereference "$STATE"/bin/{kubelet,cni} "$2/cluster/bin"
	cp -R "$own"/{cni,hosts,resolv.conf,machine-id,kubelet.*} "$2/etc"
	sed -i -e 's/^cgroupDriver: .*/cgroupDriver: systemd/' -e '/^failCgroupV1:/d' -e '/^oomScoreAdj:/d' "$2/etc/kubelet.yaml"
	cp "$HERE/guest/containerd.toml" "$2/etc/containerd/config.toml"
	cp "$HERE"/guest/*.{service,target} "$2/etc/systemd/system"
	install -m 600 "$PKI/ssh.pub" "$2/root/.ssh/authorized_keys"
	echo "$1" >"$2/etc/hostname"
	echo "ADDRESS=$(address_of "$1")" >"$2/etc/address"
}

# connect_guest NODE joins the node's link to a tap device, so that the guest is unplugged as any node is.
connect_guest() {
	plug_in "$1"
	ip -n "$NAME-$1" -batch - <<-COMMANDS
		link add br0 type bridge
		tuntap add tap0 mode tap
		link set tap0 master br0 up
		link set eth0 master br0 up
		link set br0 up
	COMMANDS
}

# boot_guest NODE records the emulator as the node's first process. Killing it loses all that the guest had only in memory.
boot_guest() {
	local log=$STATE/log/$1.log emulator=$GUEST/emulator kernel=("$GUEST"/system/boot/vmlinuz-*)
	local options="root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 init=/usr/lib/systemd/systemd systemd.unit=node.target"
	# These save time. With random addresses, for one, the emulator translates the C library again for each process.
	options+=" norandmaps mitigations=off init_on_alloc=0 systemd.setenv=GOGC=400"
	connect_guest "$1"
	(
		enter_cgroups "$1"
		export QEMU_MODULE_DIR=$emulator/usr/lib/x86_64-linux-gnu/qemu
		# The kernel has NVMe built in, and so needs no initial RAM disk.
		launch "$NAME-$1" "$emulator/.bin/qemu-system-x86_64" -L "$emulator/usr/share/qemu" -L "$emulator/usr/share/seabios" \
			-accel tcg -smp "$(($(nproc) > 1 ? 2 : 1))" -m 2048 -nodefaults -display none -serial stdio -no-reboot \
			-kernel "${kernel[0]}" -append "$options" \
			-drive "id=disk,file=$STATE/nodes/$1/disk,format=raw,if=none,cache=unsafe" -device nvme,drive=disk,serial=root \
			-netdev tap,id=link,ifname=tap0,script=no,downscript=no -device "virtio-net-pci,netdev=link,romfile=,mac=$(hardware_address_of "$1")"
	) </dev/null >>"$log" 2>&1 &
	record "$1" $!
	disown
	await "containerd on $1" "$log" on "$1" systemctl is-active containerd
}

on_guest() {
	inside "$GUEST/ssh" -F none -i "$PKI/ssh" -o BatchMode=yes -o LogLevel=error -o ConnectTimeout=20 -o ServerAliveInterval=20 \
		-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o KexAlgorithms=curve25519-sha256 \
		"root@$(address_of "$1")" "PATH=/cluster/bin:/usr/sbin:/usr/bin $(printf '%q ' "${@:2}")"
}
