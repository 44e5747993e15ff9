package kit

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// APIServer stands for the control plane in a partition. The test's own process is on its side.
const APIServer = "apiserver"

// Partition silently drops what two nodes, or a node and APIServer, send each other, until Heal. That holds for the nodes' pods too,
// a controller included, and across a power cut. Logs and Exec do not reach a node that is cut off from APIServer, but OnNode and NodePath do.
func (e *Env) Partition(a, b string) {
	e.T.Helper()
	e.disturb("partition", machineOf(a), machineOf(b))
}

// Heal ends a Partition. It does not wait for a node to be Ready: AwaitNode does.
func (e *Env) Heal(a, b string) {
	e.T.Helper()
	e.disturb("heal", machineOf(a), machineOf(b))
}

// AwaitNode awaits a node's next heartbeat, and that it takes pods.
func (e *Env) AwaitNode(node string) {
	e.T.Helper()
	e.Must(awaitNode(node, time.Now()))
}

func healAll() error {
	if _, err := os.Stat(filepath.Join(cluster.state, "partitions")); os.IsNotExist(err) {
		return nil
	}
	return control("heal")
}

// plugged reports whether a node has its link, which it loses when it halts or has no power.
func plugged(machine string) bool {
	number, _ := os.ReadFile(filepath.Join(cluster.state, "nodes", machine, "number"))
	_, err := net.InterfaceByName("veth" + strings.TrimSpace(string(number)))
	return err == nil
}
