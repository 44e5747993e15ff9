package switchover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

const (
	// quietFor is how long a pod may take to end before an event names it.
	quietFor = time.Minute
	// downFor is how long pods that neither run nor end are waited for behind a fence, as after a reboot of their node.
	downFor = time.Minute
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

// users returns the pods that have a node and one of the claims, and that keep accepts.
func (p Procedure) users(ctx context.Context, keep func(*corev1.Pod) bool) (users []corev1.Pod, err error) {
	sources, namespaces := p.State().Sources(), sets.New[string]()
	for _, v := range sources {
		namespaces.Insert(v.Claim.Namespace)
	}
	for _, namespace := range sets.List(namespaces) {
		pods, err := kube.LivePods(ctx, p.Client, namespace)
		if err != nil {
			return nil, err
		}
		users = append(users, slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
			return pod.Spec.NodeName == "" || !keep(&pod) || !slices.ContainsFunc(sources, func(v volume.Volume) bool { return kube.Uses(&pod, v.Claim) })
		})...)
	}
	return users, nil
}

// evict returns a disruption budget's refusal as text.
func (p Procedure) evict(ctx context.Context, pod *corev1.Pod, dryRun bool) (refusal string, err error) {
	if pod.DeletionTimestamp != nil {
		return "", nil
	}
	err = kube.Evict(ctx, p.Client, pod, dryRun)
	switch {
	case apierrors.IsTooManyRequests(err):
		return fmt.Sprintf("pod %s/%s cannot be evicted yet: %v", pod.Namespace, pod.Name, err), nil
	case kube.IgnoreStale(err) == nil:
		return "", nil
	}
	return "", fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err)
}

// AwaitStoppable waits, without a fence, until stopping the pods is likely to succeed. The workload can restart meanwhile.
func (p Procedure) AwaitStoppable(ctx context.Context) error {
	err := kube.Poll(ctx, func() (bool, error) {
		obstacle, err := p.obstacle(ctx)
		if obstacle != "" {
			p.Delayed(ctx, obstacle)
		}
		return obstacle == "", err
	})
	if err != nil {
		return err
	}
	return p.checkNodes(p.State())
}

// obstacle names a disruption budget that would refuse an eviction, or a pod that the last fence has kept from starting.
func (p Procedure) obstacle(ctx context.Context) (string, error) {
	m := p.State()
	if m.Failover || m.NoEvict && m.Stops == 0 {
		return "", nil
	}
	pods, err := p.users(ctx, func(pod *corev1.Pod) bool { return p.Cache.Nodes.IsReady(pod.Spec.NodeName) })
	if err != nil {
		return "", err
	}
	for _, pod := range pods {
		if !m.NoEvict {
			if refusal, err := p.evict(ctx, &pod, true); refusal != "" || err != nil {
				return refusal, err
			}
		} else if !serving(pod) {
			return fmt.Sprintf("pod %s/%s neither runs nor has ended; the volume is free for it to start", pod.Namespace, pod.Name), nil
		}
	}
	return "", nil
}

// checkNodes keeps a workload from being stopped, or from staying down, for a last pass that cannot run.
func (p Procedure) checkNodes(m move.Move) error {
	nodes := []string{m.Node}
	if !m.DataIsThere {
		for _, source := range m.Sources() {
			nodes = append(nodes, source.Node.Name)
		}
	}
	for _, node := range nodes {
		if err := p.Cache.Nodes.CheckReady(node); err != nil {
			return err
		}
	}
	return nil
}

// StopPods returns once no pod can have the volumes mounted. One that was made after the fence cannot, since its kubelet checks
// the PV's affinity. One on a node that is down is passed over, which checkNodes allows only where nothing is read from that node.
// It reports whether it has cost the workload a pod, also if it fails.
func (p Procedure) StopPods(ctx context.Context, fences Fences) (evicted bool, err error) {
	m, fenced := p.State(), fences.latest()
	if m.Failover {
		// The old node cannot be counted on to end a pod, and what one still writes is kept in the old copy.
		return false, p.checkNodes(m)
	}
	since, served := time.Now(), time.Now()
	p.Tell("no new pod can use the volume now; the pods that use it must end")
	err = kube.Poll(ctx, func() (bool, error) {
		pods, err := p.users(ctx, func(pod *corev1.Pod) bool {
			return !fenced.Before(&pod.CreationTimestamp) && p.Cache.Nodes.IsReady(pod.Spec.NodeName)
		})
		if err == nil {
			err = p.checkNodes(m)
		}
		if err != nil || len(pods) == 0 {
			return true, err
		}
		if slices.ContainsFunc(pods, serving) {
			served = time.Now()
		} else if time.Since(served) > downFor {
			return true, fmt.Errorf("pod %s/%s has neither run nor ended for %s, and cannot start behind the move's fence", pods[0].Namespace, pods[0].Name, downFor)
		}
		accepted, err := p.urge(ctx, pods, time.Since(since))
		evicted = evicted || accepted
		return false, err
	})
	return evicted, err
}

// urge evicts the pods that have been waited for so long, if that is allowed, and tells what holds them up.
func (p Procedure) urge(ctx context.Context, pods []corev1.Pod, waited time.Duration) (evicted bool, err error) {
	var why string
	noEvict := p.State().NoEvict
	if noEvict || waited > quietFor {
		why = fmt.Sprintf("pod %s/%s has not ended", pods[0].Namespace, pods[0].Name)
	}
	for i := 0; i < len(pods) && !noEvict; i++ {
		switch refusal, err := p.evict(ctx, &pods[i], false); {
		case err != nil:
			return evicted, err
		case refusal == "":
			evicted = true
		case waited > quietFor:
			// The budget may be waiting for a pod that the fence keeps from starting.
			return evicted, errors.New(refusal)
		default:
			why = refusal
		}
	}
	if why != "" {
		p.Delayed(ctx, why)
	}
	return evicted, nil
}

// EvictStranded evicts the pods that a scheduler with an old view of the PVs has sent to the source. They could never start.
func (p Procedure) EvictStranded(ctx context.Context) error {
	m := p.State()
	if m.NoEvict {
		return nil
	}
	pods, err := p.users(ctx, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != m.Node && pod.Status.Phase == corev1.PodPending
	})
	for i := 0; i < len(pods) && err == nil; i++ {
		_, err = p.evict(ctx, &pods[i], false)
	}
	return err
}

// DeleteLeftBehind follows a failover. It deletes the pods of the old node without waiting for that to say that they have ended,
// since a StatefulSet makes no new pod until then.
func (p Procedure) DeleteLeftBehind(ctx context.Context) error {
	pods, err := p.users(ctx, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != p.State().Node })
	for _, pod := range pods {
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
		if failure := kube.IgnoreStale(p.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options)); failure != nil {
			err = errors.Join(err, fmt.Errorf("deleting pod %s/%s, which is left on the old node: %w", pod.Namespace, pod.Name, failure))
		}
	}
	return err
}
