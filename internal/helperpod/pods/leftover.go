package pods

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
)

// FreeName deals with the pod that has the name that ours needs. One of our own is left for the cache to show.
// One that rancher/local-path-provisioner left behind for the same task may finish, and is then deleted.
func (p API) FreeName(ctx context.Context, ours *corev1.Pod, t task.Task, patience time.Duration) error {
	pod, err := p.Get(ctx, ours.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading pod %s, which has the helper's name: %w", ours.Name, err)
	}
	if metadata, err := podspec.MetadataOf(pod); err == nil && metadata.Subject == t.Subject && sameOwner(pod, ours) {
		return nil
	}
	if !isLeftover(pod, t) {
		return fmt.Errorf("pod %s/%s has the helper's name but is not a helper of ours; delete or rename it", pod.Namespace, pod.Name)
	}
	pod, err = p.awaitEnd(ctx, pod, patience)
	if err != nil {
		return err
	}
	switch {
	case ended(pod):
		return p.Remove(ctx, pod)
	case pod.Status.Phase == corev1.PodPending:
		return p.Dismiss(ctx, pod)
	}
	return fmt.Errorf("helper pod %s of the earlier provisioner is still running on %s; it is left to finish", pod.Name, pod.Spec.NodeName)
}

func sameOwner(pod, ours *corev1.Pod) bool {
	return labels.Set{
		podspec.LabelManagedBy: task.Binary, podspec.LabelProvisioner: ours.Labels[podspec.LabelProvisioner],
	}.AsSelector().Matches(labels.Set(pod.Labels))
}

func isLeftover(pod *corev1.Pod, t task.Task) bool {
	script, ok := map[task.Action]task.Script{task.Create: task.Setup, task.Delete: task.Teardown}[t.Action]
	if !ok || pod.Labels[podspec.LabelProvisioner] != "" {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		words := slices.Concat(c.Command, c.Args)
		sameAction := slices.Contains(words, string(t.Action)) || slices.Contains(words, "/script/"+string(script))
		return sameAction && slices.ContainsFunc(c.Env, func(e corev1.EnvVar) bool {
			// It may have chosen another of the node's base paths.
			return e.Name == wire.EnvDir && (strings.HasSuffix(e.Value, "/"+t.Volume.Dir()) || strings.Contains(e.Value, t.Volume.PV))
		})
	})
}

// awaitEnd returns the pod as it was last seen. Our cache cannot show it, since it lacks our labels.
func (p API) awaitEnd(ctx context.Context, pod *corev1.Pod, patience time.Duration) (*corev1.Pod, error) {
	if ended(pod) {
		return pod, nil
	}
	changes, err := p.Watch(ctx, metav1.SingleObject(pod.ObjectMeta))
	if err != nil {
		return nil, fmt.Errorf("watching pod %s: %w", pod.Name, err)
	}
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// However the watch ends, the caller goes by the pod's last state.
	_, _ = watchtools.UntilWithoutRetry(patient, changes, func(event watch.Event) (bool, error) {
		if now, ok := event.Object.(*corev1.Pod); ok && now.UID == pod.UID {
			pod = now
		}
		if event.Type == watch.Deleted {
			pod.Status.Phase = corev1.PodFailed
		}
		return ended(pod), nil
	})
	return pod, ctx.Err()
}

func ended(pod *corev1.Pod) bool {
	return Terminal(pod) || slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		i := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == status.Name })
		return i >= 0 && status.State.Terminated != nil &&
			slices.ContainsFunc(pod.Spec.Containers[i].Env, func(e corev1.EnvVar) bool { return e.Name == wire.EnvDir })
	})
}
