package pods

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/podspec"
)

// Helper is a pod that has our labels, and what its annotations say. Only one that a Cache has returned can make API calls.
type Helper struct {
	*corev1.Pod
	// Metadata has no steps if the pod's annotation cannot be read.
	podspec.Metadata
	// Resident is set for the pod of a resident helper, which has no task.
	Resident *podspec.ResidentSpec
	// Marking is set for a pod that writes a mark.
	Marking *wire.Marking

	api API
}

// HelperOf reads a pod's annotations.
func HelperOf(pod *corev1.Pod) *Helper {
	metadata, _ := podspec.MetadataOf(pod)
	return &Helper{Pod: pod, Metadata: metadata, Resident: podspec.ResidentSpecOf(pod), Marking: podspec.MarkingOf(pod)}
}

// Info implements helper.Entry.
func (h *Helper) Info() helper.Info {
	node := h.Spec.NodeName
	return helper.Info{Metadata: h.Metadata, Name: h.Name, ID: string(h.UID), Node: node, Queue: helper.Queue{Node: node}, Occupying: !Terminal(h.Pod)}
}

// Operation describes the helper for those who need not know that it is a pod.
func (h *Helper) Operation() task.Operation { return helper.OperationOf(h) }

// Stop implements helper.Entry.
func (h *Helper) Stop(ctx context.Context) error { return h.api.Stop(ctx, h.Pod) }

// Remove implements helper.Entry.
func (h *Helper) Remove(ctx context.Context) error { return h.api.Remove(ctx, h.Pod) }

// Exists implements helper.Helper.
func (h *Helper) Exists(ctx context.Context) (bool, error) { return h.api.Exists(ctx, h.Pod) }
