package kit

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

func (e *Env) disturb(args ...string) {
	e.T.Helper()
	e.requireExclusive()
	e.Must(control(args...))
}

// PowerOff ends every process of a node at once, and no packet comes from it any more. Kubernetes notices about 15 s later.
func (e *Env) PowerOff(node string) {
	e.T.Helper()
	e.disturb("power", "off", machineOf(node))
}

// LoseNode is a node that is gone for good: it loses power, and its Node object is deleted. PowerOn brings both back.
func (e *Env) LoseNode(node string) {
	e.T.Helper()
	e.PowerOff(node)
	e.Must(ignoreNotFound(e.Client.CoreV1().Nodes().Delete(e.Ctx, node, metav1.DeleteOptions{})))
}

// PowerOn boots a node and awaits it.
func (e *Env) PowerOn(node string) {
	e.T.Helper()
	since := time.Now()
	e.disturb("power", "on", machineOf(node))
	e.Must(awaitNode(node, since))
}

// Freeze stops every process of a node, and keeps its memory and mounts. It returns once the node is NotReady.
func (e *Env) Freeze(node string) {
	e.T.Helper()
	e.disturb("freeze", machineOf(node))
	e.AwaitNotReady(node)
}

// AwaitNotReady awaits the moment at which Kubernetes has noticed that a node is silent.
func (e *Env) AwaitNotReady(node string) {
	e.T.Helper()
	e.Await(node+" to be NotReady", func() error {
		current, err := e.Client.CoreV1().Nodes().Get(e.Ctx, node, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return Expect(!ready(current), "it is Ready")
	})
}

// Thaw resumes a frozen node and awaits it.
func (e *Env) Thaw(node string) {
	e.T.Helper()
	since := time.Now()
	e.disturb("thaw", machineOf(node))
	e.Must(awaitNode(node, since))
}

// StopKubelet kills a node's kubelet. Its pods keep running.
func (e *Env) StopKubelet(node string) {
	e.T.Helper()
	e.disturb("kubelet", "stop", machineOf(node))
}

// StartKubelet starts a node's kubelet under its first name, and awaits the node. A deleted Node object comes back.
func (e *Env) StartKubelet(node string) {
	e.T.Helper()
	e.startKubelet(machineOf(node), machineOf(node))
}

// RestartKubelet starts a node's kubelet again with more flags, and awaits the node.
func (e *Env) RestartKubelet(node string, flags ...string) {
	e.T.Helper()
	e.startKubelet(machineOf(node), node, flags...)
}

func (e *Env) startKubelet(machine, name string, flags ...string) {
	e.T.Helper()
	e.StopKubelet(machine)
	since := time.Now()
	e.disturb(append([]string{"kubelet", "start", machine}, flags...)...)
	e.Must(awaitNode(name, since))
}

// DeleteNode stops a node's kubelet and deletes its Node object. Its disk stays readable.
func (e *Env) DeleteNode(node string) {
	e.T.Helper()
	e.StopKubelet(node)
	e.Must(ignoreNotFound(e.Client.CoreV1().Nodes().Delete(e.Ctx, node, metav1.DeleteOptions{})))
}

// Rebuild replaces a node by one with the same disk, a new name, and the given hostname label.
// Helpers then take either name.
func (e *Env) Rebuild(node, name, hostname string) {
	e.T.Helper()
	e.DeleteNode(node)
	aliases.Store(name, machineOf(node))
	e.startKubelet(machineOf(node), name, "--hostname-override="+name, "--node-labels="+corev1.LabelHostname+"="+hostname)
}

// StopAPIServer kills the API server. Helpers that use the API fail until StartAPIServer.
func (e *Env) StopAPIServer() {
	e.T.Helper()
	e.disturb("apiserver", "stop")
}

// StartAPIServer starts the API server and awaits it.
func (e *Env) StartAPIServer() {
	e.T.Helper()
	e.disturb("apiserver", "start")
}

// SaveEtcd backs the cluster's objects up, in place of the test's earlier backup.
func (e *Env) SaveEtcd() {
	e.T.Helper()
	e.disturb("etcd", "save")
}

// RestoreEtcd takes every object back to the test's last SaveEtcd, and awaits the nodes whose kubelets run.
// Kubernetes' own programs restart. Disks stay as they are, pods that the backup knows keep running, and
// their watches end as too old. No node may be frozen.
func (e *Env) RestoreEtcd() {
	e.T.Helper()
	e.disturb("etcd", "restore")
	since := time.Now()
	for _, machine := range machines() {
		if e.Exists(machine, "/run/kubelet.pid") {
			e.Must(awaitNode(machine, since))
		}
	}
}

// LabelNode sets a node's label. A parallel test may set one whose key holds its Name.
func (e *Env) LabelNode(node, key, value string) {
	e.T.Helper()
	if !strings.Contains(key, e.Name) {
		e.requireExclusive()
	}
	e.Must(editNode(node, func(node *corev1.Node) { node.Labels[key] = value }))
}

// TaintNode adds a taint to a node.
func (e *Env) TaintNode(node string, taint corev1.Taint) {
	e.T.Helper()
	e.requireExclusive()
	e.Must(editNode(node, func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, taint) }))
}

// OutOfService is the taint by which an admin says that a node is off.
var OutOfService = corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}

// UntaintNode removes a taint, if the node has it.
func (e *Env) UntaintNode(node string, taint corev1.Taint) {
	e.T.Helper()
	e.Must(editNode(node, func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
	}))
}

func editNode(name string, edit func(*corev1.Node)) error {
	nodes := cluster.client.CoreV1().Nodes()
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node, err := nodes.Get(context.Background(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edit(node)
		_, err = nodes.Update(context.Background(), node, metav1.UpdateOptions{})
		return err
	})
}

func ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
}

// awaitNode awaits a node that takes pods. Its status can be from before a fault, so it must also have sent a heartbeat since.
func awaitNode(name string, since time.Time) error {
	// A power cut leaves the API server a dead connection to the kubelet. The next request fails, and ends that connection.
	defer cluster.client.CoreV1().RESTClient().Get().Resource("nodes").Name(name).SubResource("proxy", "healthz").Timeout(5 * time.Second).Do(context.Background())
	return poll(patience, name+" to be Ready", func() error {
		lease, err := cluster.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(context.Background(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		node, err := cluster.client.CoreV1().Nodes().Get(context.Background(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return Expect(lease.Spec.RenewTime.After(since) && ready(node) && !slices.ContainsFunc(node.Spec.Taints, setByKubernetes),
			"last heartbeat %s, ready %t, taints %v", lease.Spec.RenewTime, ready(node), node.Spec.Taints)
	})
}

func setByKubernetes(taint corev1.Taint) bool {
	return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
}
