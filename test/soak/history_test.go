//go:build soak

package soak

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"local-path-provisioner/test/kit"
)

// helper is one helper pod, as the test saw it.
type helper struct {
	uid              types.UID
	name, action, pv string
	place            place
	phase            corev1.PodPhase
	// deleted is when a fault deleted it, and gone is when it left the API. Each is zero until then.
	seen, deleted, gone time.Time
}

// handover is a time without a leader. The controller that follows remembers nothing of the one before.
type handover struct{ lastRenewal, takeover time.Time }

// history is what became of the helper pods and of the lease.
type history struct {
	mu sync.Mutex
	// helpers are in the order in which they appeared.
	helpers   []helper
	handovers []handover
	lease     *coordinationv1.Lease
}

// recordHistory fills the history until stop is called. It uses no informer, whose back-off after an API outage would miss pods.
func (s *soak) recordHistory() (stop func()) {
	ctx, cancel := context.WithCancel(s.Ctx)
	var loops sync.WaitGroup
	loops.Go(func() { wait.UntilWithContext(ctx, s.watchHelpers, 250*time.Millisecond) })
	loops.Go(func() { wait.UntilWithContext(ctx, s.watchEvents, time.Second) })
	loops.Go(func() { wait.UntilWithContext(ctx, s.readLease, 500*time.Millisecond) })
	return func() {
		cancel()
		loops.Wait()
	}
}

// watchHelpers returns when the API server goes away.
func (s *soak) watchHelpers(ctx context.Context) {
	pods := s.Client.CoreV1().Pods(s.System)
	list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: kit.ActionLabel})
	if err != nil {
		return
	}
	for _, h := range s.history.present() {
		if !slices.ContainsFunc(list.Items, func(pod corev1.Pod) bool { return pod.UID == h.uid }) {
			h.gone = time.Now()
			s.history.noteHelper(h)
		}
	}
	for i := range list.Items {
		s.history.noteHelper(s.helperOf(&list.Items[i]))
	}
	changes, err := pods.Watch(ctx, metav1.ListOptions{LabelSelector: kit.ActionLabel, ResourceVersion: list.ResourceVersion})
	if err != nil {
		return
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		pod, ok := change.Object.(*corev1.Pod)
		if !ok {
			return
		}
		h := s.helperOf(pod)
		if change.Type == watch.Deleted {
			h.gone = time.Now()
		}
		s.history.noteHelper(h)
	}
}

func (s *soak) helperOf(pod *corev1.Pod) helper {
	var task struct {
		Volume struct{ PV, Path string }
	}
	if err := json.Unmarshal([]byte(pod.Annotations["local.path.provisioner/task"]), &task); err != nil {
		s.T.Errorf("helper pod %s does not record its task: %v", pod.Name, err)
	}
	return helper{
		uid: pod.UID, name: pod.Name, action: pod.Labels[kit.ActionLabel], pv: task.Volume.PV,
		place: s.placeOn(pod.Spec.NodeName, task.Volume.Path), phase: pod.Status.Phase, seen: time.Now(),
	}
}

func (s *soak) readLease(ctx context.Context) {
	if lease, err := s.lease(ctx); err == nil && holderOf(lease) != "" {
		s.history.noteLease(lease)
	}
}

func (h *history) noteLease(lease *coordinationv1.Lease) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.lease
	h.lease = lease
	if before == nil {
		return
	}
	// A leader stops working when it has failed to renew for two thirds of the lease, even if it then wins again.
	deadline := time.Duration(*lease.Spec.LeaseDurationSeconds) * time.Second * 2 / 3
	last, now := before.Spec.RenewTime.Time, lease.Spec.RenewTime.Time
	if holderOf(lease) != holderOf(before) {
		h.handovers = append(h.handovers, handover{last, lease.Spec.AcquireTime.Time})
	} else if now.Sub(last) > deadline {
		h.handovers = append(h.handovers, handover{last, now})
	}
}

func (h *history) indexOf(uid types.UID) int {
	return slices.IndexFunc(h.helpers, func(known helper) bool { return known.uid == uid })
}

func (h *history) noteHelper(now helper) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if i := h.indexOf(now.uid); i >= 0 {
		h.helpers[i].phase, h.helpers[i].gone = now.phase, now.gone
	} else {
		h.helpers = append(h.helpers, now)
	}
}

func (h *history) noteDeleted(uid types.UID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.helpers[h.indexOf(uid)].deleted = time.Now()
}

func (h *history) find(wanted func(helper) bool) (found []helper) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, one := range h.helpers {
		if wanted(one) {
			found = append(found, one)
		}
	}
	return found
}

func (h *history) present() []helper {
	return h.find(func(one helper) bool { return one.gone.IsZero() })
}

func (h *history) helpersOf(pv string) []helper {
	return h.find(func(one helper) bool { return one.pv == pv })
}

func (h *history) helpersAt(p place) []helper {
	return h.find(func(one helper) bool { return one.place == p })
}

func (h *history) allHandovers() []handover {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.handovers)
}
