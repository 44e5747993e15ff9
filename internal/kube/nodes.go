package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

const indexLabel = "label"

// ErrNodeGone says that no node has either the recorded name or the recorded label.
var ErrNodeGone = errors.New("the node no longer exists")

// Nodes caches the name, labels, taints, boot ID and true conditions of every node.
type Nodes struct {
	Watched[*corev1.Node]
}

// NewNodes returns a cache that Start will fill.
func NewNodes(client kubernetes.Interface, log logrus.FieldLogger) Nodes {
	informer := coreinformers.NewNodeInformer(client, 0, cache.Indexers{indexLabel: IndexBy(labelPairs)})
	return Nodes{watch(log, informer, func(node *corev1.Node) {
		status := corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID}}
		for _, c := range node.Status.Conditions {
			if c.Status == corev1.ConditionTrue {
				status.Conditions = append(status.Conditions, corev1.NodeCondition{Type: c.Type, Status: c.Status})
			}
		}
		node.Annotations, node.Status = nil, status
	})}
}

func labelPairs(node *corev1.Node) []string {
	pairs := make([]string, 0, len(node.Labels))
	for key, value := range node.Labels {
		pairs = append(pairs, key+"="+value)
	}
	return pairs
}

// Ready reports whether the node's kubelet is known to be well.
func Ready(node *corev1.Node) bool { return hasCondition(node, corev1.NodeReady) }

// Windows reports whether the node can run no helper.
func Windows(node *corev1.Node) bool {
	return node.Labels[corev1.LabelOSStable] == string(corev1.Windows)
}

// UnderPressure reports whether the node's kubelet admits only critical pods.
// Memory pressure alone does not count, since a pod that tolerates its taint is still admitted.
func UnderPressure(node *corev1.Node) bool {
	return hasCondition(node, corev1.NodeDiskPressure) || hasCondition(node, corev1.NodePIDPressure)
}

func hasCondition(node *corev1.Node, kind corev1.NodeConditionType) bool {
	return node != nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == kind && c.Status == corev1.ConditionTrue
	})
}

// IsUnderPressure is UnderPressure for the node of that name.
func (n Nodes) IsUnderPressure(name string) bool {
	node, _ := n.Get(name)
	return UnderPressure(node)
}

// IsReady reports whether a node of that name exists and is Ready.
func (n Nodes) IsReady(name string) bool {
	node, _ := n.Get(name)
	return Ready(node)
}

// CheckReady keeps a worker from being held by a node that will not answer. Work that is still to get a node passes.
func (n Nodes) CheckReady(name string) error {
	if name == "" || n.IsReady(name) {
		return nil
	}
	return task.BlockedOn(name, "node %s is not Ready; the work resumes when it is", name)
}

// Locate returns the node that today holds what was made on the recorded one.
func (n Nodes) Locate(was volume.Node) (*corev1.Node, error) {
	named, _ := n.Get(was.Name)
	return locate(was, named, func() []*corev1.Node { return n.Labelled(was) })
}

// Labelled returns the nodes that have the recorded node's label.
func (n Nodes) Labelled(was volume.Node) []*corev1.Node { return n.ByIndex(indexLabel, was.Label()) }

// locate goes by the label, as the scheduler does. A label's value is never taken for a name.
func locate(was volume.Node, named *corev1.Node, withLabel func() []*corev1.Node) (*corev1.Node, error) {
	if was.Name == "" && was.LabelKey == "" {
		return nil, errors.New("the PV's node affinity does not name one node")
	}
	if named != nil && (was.LabelKey == "" || slices.Contains(labelPairs(named), was.Label())) {
		return named, nil
	}
	labelled := withLabel()
	// A label that several nodes have, such as a zone, says less than the Node object's own identity.
	if named != nil && named.UID == was.UID && (len(labelled) == 0 || was.LabelKey != corev1.LabelHostname) {
		return named, nil
	}
	if len(labelled) > 0 {
		slices.SortFunc(labelled, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
		return labelled[max(0, slices.IndexFunc(labelled, Ready))], nil
	}
	if named != nil {
		return nil, fmt.Errorf("node %s lacks the label %s, so it may be another machine; if it holds the data, give it the label",
			named.Name, was.Label())
	}
	return nil, ErrNodeGone
}

// Host returns the node on which to work on a volume. For a shared one that is the node that made it, or nil for any.
func (n Nodes) Host(v volume.Volume) (*corev1.Node, error) {
	if !v.Shared {
		return n.Locate(v.Node)
	}
	if node, _ := n.Get(v.Node.Name); Ready(node) {
		return node, nil
	}
	return nil, nil //nolint:nilnil // Any node will do.
}
