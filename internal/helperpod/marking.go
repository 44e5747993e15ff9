package helperpod

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// Where no resident helper has confirmed the mark of a create that gets a pod, the pod writes it before all else. That is so
// while the node has no helper, while its helper lacks the base path, and if the helper went as the create waited to start.

const (
	annMarking = annFile + wire.MarkingFile
	// mostRemovals bounds the marks that one pod removes.
	mostRemovals = 100
)

// markingOf returns nil for a pod that writes no mark.
func markingOf(pod *corev1.Pod) *wire.Marking {
	var marking wire.Marking
	if text, ok := pod.Annotations[annMarking]; !ok || json.Unmarshal([]byte(text), &marking) != nil {
		return nil
	}
	return &marking
}

// ensureMark sees to it that the pod of a create makes no directory that has no mark. l is the connection to a helper that could write it, or nil.
func (a *Attempt) ensureMark(ctx context.Context, version *config.Version, l *link, pod *corev1.Pod) error {
	r := a.residents
	if r == nil || !r.Wanted || a.task.Action != task.Create {
		return nil
	}
	node := pod.Spec.NodeName
	if l != nil {
		node = l.node
	} else if node == "" {
		node = r.anyNode()
	}
	mark := r.unfinished(node, a.task, pod.Annotations[AnnTask])
	if mark == nil {
		return nil
	}
	if len(r.store.marksOf(a.task.Volume)) == 0 {
		a.newMark = mark.ID
	}
	if l != nil {
		if written := r.mark(ctx, l, mark); written {
			return nil
		}
	}
	if !r.podsMayMark(version, pod.Spec.NodeName) {
		return nil
	}
	return a.install.addMarking(pod, version, a.task, wire.Marking{Write: *mark, Remove: r.leftToPods(mark.Base, pod.Spec.NodeName)})
}

// withdrawMark is for a pod that was removed before its first step. Its mark would have a directory rolled back that was never made.
func (a *Attempt) withdrawMark(ctx context.Context, pod *Helper) {
	for _, mark := range a.marksOf(a.task.Volume) {
		switch {
		case mark.unfinished.ID != a.newMark:
		case pod.marking != nil && !hasMarked(pod):
			a.residents.dropMark(mark)
		default:
			a.residents.finishMark(ctx, mark)
		}
	}
}

// anyNode names a node by which a mark on a shared filesystem is known to be this cluster's, or returns "".
func (r *residents) anyNode() string {
	nodes := r.Cache.Nodes.List()
	if i := slices.IndexFunc(nodes, kube.Ready); i >= 0 {
		return nodes[i].Name
	}
	return ""
}

// podsMayMark is false if no helper would ever read the mark, or if the node lacks our image, which the create may not need otherwise.
func (r *residents) podsMayMark(version *config.Version, node string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.nodes[node]
	return r.plan(version).Unusable == nil && (n == nil || !errors.Is(n.failure, task.ErrCannotPull))
}

// leftToPods returns the marks that are done with and still in a base, so that they do not pile up on a node that gets no helper.
func (r *residents) leftToPods(base, node string) (ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, mark := range r.finished {
		if mark.Base == base && (mark.shared || mark.node == node) && len(ids) < mostRemovals {
			ids = append(ids, id)
		}
	}
	return ids
}

// addMarking puts wire.Mark ahead of a pod's steps. It is not one of the task's own, so it does not count as work on the volume.
func (in Install) addMarking(pod *corev1.Pod, version *config.Version, t task.Task, marking wire.Marking) error {
	b := builder{Install: in, version: version, task: t, template: version.Template.Spec.Containers[0]}
	container, err := b.container(task.Step{Verb: wire.Mark})
	if err != nil {
		return err
	}
	pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, container)
	file := scriptFiles(pod.Annotations, map[string]string{wire.MarkingFile: encode(marking)}).DownwardAPI.Items
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == scriptVolume {
			volume.DownwardAPI.Items = append(volume.DownwardAPI.Items, file...)
		}
	}
	return nil
}

// followMarking learns of a mark from the pod that writes it, whichever controller started that. No helper may have listed it yet.
func (r *residents) followMarking(change kube.Change[*Helper]) {
	pod, node := change.Object, change.Object.Spec.NodeName
	if node == "" || change.Gone {
		return
	}
	if (change.Old == nil || change.Old.Spec.NodeName == "") && !r.isFinished(pod.marking.Write.ID) {
		r.remember(node, &pod.marking.Write)
		r.callFor(node)
	}
	if hasMarked(pod) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, id := range pod.marking.Remove {
			delete(r.finished, id)
		}
	}
}

func hasMarked(pod *Helper) bool {
	return slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == containerOf(wire.Mark) && status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
	})
}

// callFor counts a mark as work for a node's helper, which is to remove it later.
func (r *residents) callFor(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.node(node)
	n.lastWork = time.Now()
	if n.called.IsZero() && !n.link.up() {
		n.called = time.Now()
		r.queue.Add(node)
	}
}
