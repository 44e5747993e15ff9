//go:build failover

package failover

import (
	"net"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// The other tests would pass more easily if a partition let packets through, or a dead node said goodbye.
func TestNetworkFaultsAreReal(t *testing.T) {
	if testing.Short() {
		t.Skip("this checks the test kit, and not the product")
	}
	e := kit.Exclusive(t)
	// A server keeps each connection open until its client ends it.
	const serve = "exec nc -ll -p 8080 -e cat"
	e.CreatePod(kit.Node1, "", serve, kit.ScheduledOn(kit.Node1))
	e.CreatePod(kit.Node2, "", serve, kit.ScheduledOn(kit.Node2))
	one, two := e.AwaitRunning(kit.Node1), e.AwaitRunning(kit.Node2)
	const api = "10.96.0.1 443"
	want := func(from *corev1.Pod, to, outcome string) {
		t.Helper()
		if got := connect(e, from, to); got != outcome {
			t.Errorf("a connection from the pod on %s to %s %s, and not %s", from.Spec.NodeName, to, got, outcome)
		}
	}

	e.Partition(kit.Node1, kit.Node2)
	want(one, two.Status.PodIP+" 8080", "times out")
	want(two, one.Status.HostIP+" 10250", "times out")
	want(two, api, "works")
	e.Partition(kit.Node2, kit.APIServer)
	e.Heal(kit.Node2, kit.Node1)
	e.OnNode(kit.Node2, "ip neighbour flush all")
	want(one, two.Status.PodIP+" 8080", "works")
	want(two, api, "times out")
	want(one, api, "works")
	e.Heal(kit.Node2, kit.APIServer)
	want(two, api, "works")

	open, err := net.Dial("tcp", two.Status.PodIP+":8080")
	e.Must(err)
	defer open.Close()
	e.PowerOff(kit.Node2)
	e.Must(open.SetReadDeadline(time.Now().Add(time.Second)))
	if _, err := open.Read(make([]byte, 1)); !os.IsTimeout(err) {
		t.Errorf("a connection to a node that lost its power ended with %v", err)
	}
}

// connect does without the API server, which may not reach the pod.
func connect(e *kit.Env, from *corev1.Pod, to string) string {
	const script = `pid=$(ctr -n k8s.io tasks list | awk -v id="$1" '$1 == id {print $2}')
		status=0; nsenter --net --target "$pid" timeout 2 bash -c ': </dev/tcp/$0/$1' $2 2>/dev/null || status=$?
		case $status in 0) echo works ;; 124) echo times out ;; *) echo fails ;; esac`
	id := strings.TrimPrefix(from.Status.ContainerStatuses[0].ContainerID, "containerd://")
	return strings.TrimSpace(e.OnNode(from.Spec.NodeName, script, id, to))
}
