# shellcheck shell=bash
# etcd, the API server, the controller manager and the scheduler, in a network that has no way out.

# The API server listens on its Service's address, so in-cluster clients need no kube-proxy.
API=10.96.0.1
PKI=$STATE/pki

inside() { nsenter --net="/run/netns/$NAME" "$@"; }

make_network() {
	ip netns add "$NAME" || die "cannot make a network namespace; a container must be privileged to hold the cluster"
	inside ip link set lo up
	# Without an address of its own a bridge takes a port's, so one node's power cut would cut the other off.
	inside ip link add br0 address 02:00:00:00:01:00 type bridge || die "the kernel lacks network bridges"
	inside ip address add 10.77.0.1/24 dev br0
	inside ip address add $API/32 dev br0
	inside ip link set br0 up
	inside tee /proc/sys/net/ipv4/ip_forward <<<1 >/dev/null
}

make_credentials() {
	local token
	token=$(openssl rand -hex 16)
	openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj "/CN=$NAME" -keyout "$PKI/key.pem" -out "$PKI/cert.pem" \
		-addext "subjectAltName=IP:$API,DNS:kubernetes.default.svc" 2>/dev/null
	echo "$token,admin,admin,system:masters" >"$PKI/tokens.csv"
	{
		kubectl config set-cluster "$NAME" --server="https://$API" --certificate-authority="$PKI/cert.pem" --embed-certs
		kubectl config set-credentials admin --token="$token"
		kubectl config set-context "$NAME" --cluster="$NAME" --user=admin
		kubectl config use-context "$NAME"
	} >/dev/null
}

# node_credentials NAME FILE writes a kubeconfig that may do only what the Node authorizer allows that node.
node_credentials() {
	openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/O=system:nodes/CN=system:node:$1" -keyout "$2.key" 2>/dev/null |
		openssl x509 -req -days 365 -CA "$PKI/cert.pem" -CAkey "$PKI/key.pem" -set_serial "0x$(openssl rand -hex 8)" -out "$2.crt" 2>/dev/null
	cat >"$2" <<-KUBECONFIG
		{"apiVersion": "v1", "kind": "Config", "current-context": "node",
		"contexts": [{"name": "node", "context": {"cluster": "cluster", "user": "node"}}],
		"clusters": [{"name": "cluster", "cluster": {"server": "https://$API", "certificate-authority-data": "$(base64 -w0 "$PKI/cert.pem")"}}],
		"users": [{"name": "node", "user": {"client-certificate": "${2##*/}.crt", "client-key": "${2##*/}.key"}}]}
	KUBECONFIG
}

apiserver_start() {
	daemon apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
		--advertise-address=$API --secure-port=443 --service-cluster-ip-range=10.96.0.0/24 \
		--tls-cert-file="$PKI/cert.pem" --tls-private-key-file="$PKI/key.pem" \
		--token-auth-file="$PKI/tokens.csv" --client-ca-file="$PKI/cert.pem" --allow-privileged \
		--authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
		--service-account-issuer=https://kubernetes.default.svc \
		--service-account-key-file="$PKI/key.pem" --service-account-signing-key-file="$PKI/key.pem" \
		--kubelet-preferred-address-types=InternalIP
	await "the API server" "$STATE/log/apiserver.log" inside kubectl get --raw /readyz
}

apiserver_stop() { end apiserver; }

start_control_plane() {
	local client=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
	[[ -n ${CLUSTER_DEFAULT_RATES:-} ]] || client+=(--kube-api-qps=500 --kube-api-burst=1000)
	make_network
	make_credentials
	daemon etcd etcd --data-dir="$STATE/etcd" --logger=zap \
		--listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379
	apiserver_start
	daemon controller-manager kube-controller-manager "${client[@]}" \
		--root-ca-file="$PKI/cert.pem" --service-account-private-key-file="$PKI/key.pem" \
		--node-monitor-period=2s --node-monitor-grace-period="${CLUSTER_NODE_GRACE:-15s}"
	daemon scheduler kube-scheduler "${client[@]}"
}

stop_control_plane() {
	local part
	for part in scheduler controller-manager apiserver etcd etcd.other; do end "$part"; done
	remove_network "$NAME"
}

remove_network() { [[ ! -e /run/netns/$1 ]] || ip netns delete "$1"; }
