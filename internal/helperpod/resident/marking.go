package resident

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
)

// Where no resident helper has confirmed the mark of a create that gets a pod, the pod writes it before all else. That is so
// while the node has no helper, while its helper lacks the base path, and if the helper went as the create waited to start.

// mostRemovals bounds the marks that one pod removes.
const mostRemovals = 100

// EnsureMark sees to it that the pod of a create makes no directory that has no mark. It returns the mark's ID if the mark is new.
func (r *Client) EnsureMark(ctx context.Context, version *config.Version, t task.Task, way Route, pod *corev1.Pod) (newMark string, err error) {
	if !r.Wanted || t.Action != task.Create {
		return "", nil
	}
	node := pod.Spec.NodeName
	if way.link != nil {
		node = way.link.node
	} else if node == "" {
		node = r.anyNode()
	}
	mark := r.unfinished(node, t, pod.Annotations[podspec.AnnTask])
	if mark == nil {
		return "", nil
	}
	if len(r.store.marksOf(t.Volume)) == 0 {
		newMark = mark.ID
	}
	if way.link != nil {
		if written := r.mark(ctx, way.link, mark); written {
			return newMark, nil
		}
	}
	if !r.podsMayMark(version, pod.Spec.NodeName) {
		return newMark, nil
	}
	return newMark, r.install.AddMarking(pod, version, t, wire.Marking{Write: *mark, Remove: r.leftToPods(mark.Base, pod.Spec.NodeName)})
}

// WithdrawMark is for a pod that was removed before its first step. Its mark would have a directory rolled back that was never made.
func (r *Client) WithdrawMark(ctx context.Context, v volume.Volume, id string, pod *pods.Helper) {
	for _, mark := range r.store.marksOf(v) {
		switch {
		case mark.file.ID != id:
		case pod.Marking != nil && !hasMarked(pod):
			r.dropMark(mark)
		default:
			r.finishMark(ctx, mark)
		}
	}
}

// anyNode names a node by which a mark on a shared filesystem is known to be this cluster's, or returns "".
func (r *Client) anyNode() string {
	nodes := r.Cache.Nodes.List()
	if i := slices.IndexFunc(nodes, kube.Ready); i >= 0 {
		return nodes[i].Name
	}
	return ""
}

// podsMayMark is false if no helper would ever read the mark, or if the node lacks our image, which the create may not need otherwise.
func (r *Client) podsMayMark(version *config.Version, node string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.nodes[node]
	return r.plan(version).Unusable == nil && (n == nil || !errors.Is(n.failure, task.ErrCannotPull))
}

// leftToPods returns the marks that are done with and still in a base, so that they do not pile up on a node that gets no helper.
func (r *Client) leftToPods(base, node string) (ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, mark := range r.finished {
		if mark.Base == base && (mark.shared || mark.node == node) && len(ids) < mostRemovals {
			ids = append(ids, id)
		}
	}
	return ids
}

// followMarking learns of a mark from the pod that writes it, whichever controller started that. No helper may have listed it yet.
func (r *Client) followMarking(change kube.Change[*pods.Helper]) {
	pod, node := change.Object, change.Object.Spec.NodeName
	if node == "" || change.Gone {
		return
	}
	if (change.Old == nil || change.Old.Spec.NodeName == "") && !r.isFinished(pod.Marking.Write.ID) {
		r.remember(node, &pod.Marking.Write)
		r.callFor(node)
	}
	if hasMarked(pod) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, id := range pod.Marking.Remove {
			delete(r.finished, id)
		}
	}
}

func hasMarked(pod *pods.Helper) bool {
	return slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == podspec.ContainerOf(wire.Mark) && status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
	})
}

// callFor counts a mark as work for a node's helper, which is to remove it later.
func (r *Client) callFor(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.node(node)
	n.lastWork = time.Now()
	if n.called.IsZero() && !n.link.up() {
		n.called = time.Now()
		r.queue.Add(node)
	}
}
