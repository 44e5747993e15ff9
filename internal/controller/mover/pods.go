package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// quietFor is how long a pod may take to end before an event names it.
const quietFor = time.Minute

// users returns the pods that have a node and one of the claims, and that keep accepts.
func (r *run) users(ctx context.Context, keep func(*corev1.Pod) bool) (users []corev1.Pod, err error) {
	sources, namespaces := r.now().Sources(), sets.New[string]()
	for _, v := range sources {
		namespaces.Insert(v.Claim.Namespace)
	}
	for _, namespace := range sets.List(namespaces) {
		pods, err := kube.LivePods(ctx, r.Client, namespace)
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
func (r *run) evict(ctx context.Context, pod *corev1.Pod, dryRun bool) (refusal string, err error) {
	if pod.DeletionTimestamp != nil {
		return "", nil
	}
	err = kube.Evict(ctx, r.Client, pod, dryRun)
	switch {
	case apierrors.IsTooManyRequests(err):
		return fmt.Sprintf("pod %s/%s cannot be evicted yet: %v", pod.Namespace, pod.Name, err), nil
	case kube.IgnoreStale(err) == nil:
		return "", nil
	}
	return "", fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err)
}

// awaitBudget waits without a fence, so that the workload can restart meanwhile.
func (r *run) awaitBudget(ctx context.Context) error {
	if r.now().NoEvict {
		return nil
	}
	return poll(ctx, func() (bool, error) {
		pods, err := r.users(ctx, func(pod *corev1.Pod) bool { return r.Cache.Nodes.IsReady(pod.Spec.NodeName) })
		for i := 0; i < len(pods) && err == nil; i++ {
			var refusal string
			if refusal, err = r.evict(ctx, &pods[i], true); refusal != "" {
				r.delayed(ctx, refusal)
				return false, nil
			}
		}
		return true, err
	})
}

// checkNodes keeps a workload from being stopped, or from staying down, for a last pass that cannot run.
func (r *run) checkNodes(m move.Move) error {
	nodes := []string{m.Node}
	if !m.DataIsThere {
		for _, source := range m.Sources() {
			nodes = append(nodes, source.Node.Name)
		}
	}
	for _, node := range nodes {
		if err := r.Cache.Nodes.CheckReady(node); err != nil {
			return err
		}
	}
	return nil
}

// stopPods returns once no pod can have the volumes mounted. One that was made after the fence cannot, since its kubelet checks
// the PV's affinity. One on a node that is down is passed over: that is the source only if its disk has been taken out.
func (r *run) stopPods(ctx context.Context, fenced []*corev1.PersistentVolume) error {
	m, since, served := r.now(), time.Now(), time.Now()
	fence := slices.MaxFunc(fenced, func(a, b *corev1.PersistentVolume) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	r.tell("no new pod can use the volume now; the pods that use it must end")
	err := poll(ctx, func() (bool, error) {
		pods, err := r.users(ctx, func(pod *corev1.Pod) bool {
			return !fence.CreationTimestamp.Before(&pod.CreationTimestamp) && r.Cache.Nodes.IsReady(pod.Spec.NodeName)
		})
		if err == nil {
			err = r.checkNodes(m)
		}
		if err != nil || len(pods) == 0 {
			return true, err
		}
		if slices.ContainsFunc(pods, serving) {
			served = time.Now()
		} else if time.Since(served) > downFor {
			return true, fmt.Errorf("pod %s/%s has neither run nor ended for %s, and cannot start behind the move's fence", pods[0].Namespace, pods[0].Name, downFor)
		}
		return false, r.urge(ctx, pods, time.Since(since))
	})
	if err != nil || m.Phase == move.LastPass {
		return err
	}
	return r.save(ctx, func(m *move.Move) {
		m.Phase, m.Stopped, m.Message = move.LastPass, time.Now(), ""
		for i := range m.Volumes {
			m.Volumes[i].Progress = wire.Progress{Total: m.Volumes[i].Progress.Total}
		}
	})
}

// urge evicts the pods that have been waited for so long, if the move may, and tells what holds it up.
func (r *run) urge(ctx context.Context, pods []corev1.Pod, waited time.Duration) error {
	var why string
	noEvict := r.now().NoEvict
	if noEvict || waited > quietFor {
		why = fmt.Sprintf("pod %s/%s has not ended", pods[0].Namespace, pods[0].Name)
	}
	for i := 0; i < len(pods) && !noEvict; i++ {
		refusal, err := r.evict(ctx, &pods[i], false)
		if err != nil {
			return err
		}
		if refusal == "" {
			r.evicted.Store(true)
		} else if waited > quietFor {
			// The budget may be waiting for a pod that the fence keeps from starting.
			return errors.New(refusal)
		}
		why = cmp.Or(refusal, why)
	}
	if why != "" {
		r.delayed(ctx, why)
	}
	return nil
}

// evictStranded evicts the pods that a scheduler with an old view of the PVs has sent to the source. They could never start.
func (r *run) evictStranded(ctx context.Context) error {
	m := r.now()
	if m.NoEvict || !r.Allowed {
		return nil
	}
	pods, err := r.users(ctx, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != m.Node && pod.Status.Phase == corev1.PodPending
	})
	for i := 0; i < len(pods) && err == nil; i++ {
		_, err = r.evict(ctx, &pods[i], false)
	}
	return err
}
