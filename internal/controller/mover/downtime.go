package mover

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
)

// A fence keeps a workload down, so nothing that is done behind one may take long without progress.
const (
	// downFor is how long pods that neither run nor end are waited for, as after a reboot of their node.
	downFor = time.Minute
	// beginWithin is how long after the pods' end the last pass must have been heard of.
	beginWithin = 2 * time.Minute
)

// serving reports whether a pod has a container that runs, and is not past the time at which it was to end.
func serving(pod corev1.Pod) bool {
	if pod.DeletionTimestamp != nil && time.Now().After(pod.DeletionTimestamp.Time) {
		return false
	}
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil
	})
}

// awaitServing lets a workload that a fence has kept down start again, before the next fence.
func (r *run) awaitServing(ctx context.Context) error {
	if m := r.now(); !m.NoEvict || m.Stops == 0 {
		return nil
	}
	return poll(ctx, func() (bool, error) {
		pods, err := r.users(ctx, func(pod *corev1.Pod) bool { return r.Cache.Nodes.IsReady(pod.Spec.NodeName) && !serving(*pod) })
		if err != nil || len(pods) == 0 {
			return true, err
		}
		r.delayed(ctx, fmt.Sprintf("pod %s/%s neither runs nor has ended; the volume is free for it to start", pods[0].Namespace, pods[0].Name))
		return false, nil
	})
}

// boundLastPass returns, with the cause, once the workload is down and nothing has been heard of the last pass for too long.
func (r *run) boundLastPass(ctx context.Context) error {
	r.heard.Store(nil)
	stopped := time.Now()
	return poll(ctx, func() (bool, error) {
		heard := r.heard.Load()
		switch {
		case r.now().Phase != move.LastPass:
			stopped = time.Now()
		case heard == nil && time.Since(stopped) > beginWithin:
			return true, fmt.Errorf("the last pass has not begun %s after the pods' end", beginWithin)
		case heard != nil && time.Since(*heard) > 2*stalledAfter:
			return true, fmt.Errorf("the helpers of the last pass have been silent for %s", 2*stalledAfter)
		}
		return false, nil
	})
}
