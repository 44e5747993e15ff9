package pods

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/util/retry"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
)

// logTimeout bounds a read that goes through the API server to a kubelet that may not answer.
const logTimeout = 10 * time.Second

// Tail implements helper.Helper.
func (h *Helper) Tail(ctx context.Context, step podspec.Step) (string, error) {
	return h.api.Log(ctx, h.Pod, &corev1.PodLogOptions{Container: step.Container, TailLines: new(int64(5))})
}

// Output implements helper.Helper.
func (h *Helper) Output(ctx context.Context, step podspec.Step) (string, error) {
	return h.api.Log(ctx, h.Pod, &corev1.PodLogOptions{Container: step.Container})
}

// Log reads a container's log.
func (p API) Log(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	var output []byte
	// After a node's power cut, the API server first tries the connection that it had to the kubelet.
	err := retry.OnError(retry.DefaultBackoff, apierrors.IsInternalError, func() (err error) {
		output, err = p.GetLogs(pod.Name, options).DoRaw(ctx)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("reading the log of helper pod %s from the kubelet of %s: %w", pod.Name, pod.Spec.NodeName, err)
	}
	return string(output), nil
}

// Complaint returns why the kubelet says that it cannot start the pod, or "". These causes never show in a pod's status.
func (p API) Complaint(ctx context.Context, pod *corev1.Pod) (string, error) {
	list, err := p.events.List(ctx, metav1.ListOptions{
		FieldSelector: fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}.String(),
	})
	if err != nil {
		return "", fmt.Errorf("listing the events of helper pod %s: %w", pod.Name, err)
	}
	for _, event := range slices.Backward(list.Items) {
		if slices.Contains([]string{"FailedMount", "FailedCreatePodSandBox", "NetworkNotReady"}, event.Reason) {
			return wire.LastLines(event.Message), nil
		}
	}
	return "", nil
}
