package resident

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
)

const (
	// A helper is given up if its pod does not run within startWithin, or then cannot be reached within reachWithin.
	startWithin = time.Minute
	reachWithin = 20 * time.Second
	redialEvery = 250 * time.Millisecond
	remindEvery = 4 * time.Second
	// It is also given up if so many in a row have ended before they were settledAfter old.
	mostStrikes  = 3
	settledAfter = time.Minute
	// The next try comes after firstRetry, doubling up to longestRetry.
	firstRetry   = 15 * time.Second
	longestRetry = 10 * time.Minute
	// mostControllers may give work at once where none is elected.
	mostControllers = 4
)

const annReminded = volume.Prefix + "reminded"

// life is that of one pod, by our clock.
type life struct {
	pod  types.UID
	seen time.Time
	// trying is since when it has run without a connection.
	trying time.Time
	// reminded is when its kubelet was last asked again to pass our key on.
	reminded time.Time
	// removed says that we have deleted it, which the cache may not show yet.
	removed bool
	// holdsDrain says whether the pod has a disruption budget, or is nil if that is not known.
	holdsDrain *bool
}

// reconcile takes a node's helper one step on: it starts, connects to, replaces or removes it.
func (r *Client) reconcile(ctx context.Context, name string) {
	pod := r.podCache.ResidentOn(name)
	node, exists := r.Cache.Nodes.Get(name)
	n, now := r.observe(name, pod)
	var err error
	switch {
	case pod != nil && now.removed, pod != nil && pod.DeletionTimestamp != nil && exists && !hasEnded(pod):
	case pod != nil && (!exists || hasEnded(pod)):
		err = r.clearAway(ctx, n, pod)
	case !kube.Ready(node):
	case pod == nil:
		err = r.start(ctx, n, node)
	case r.linkOf(name) == nil:
		err = r.connect(ctx, n, pod)
	default:
		err = r.review(ctx, n, pod)
	}
	if err != nil && ctx.Err() == nil {
		r.Log.WithError(err).WithField("node", name).Debug("Will look at the resident helper again")
		r.queue.AddAfter(name, time.Second)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// The queue keeps only a node's earliest time, so each pass asks again.
	if wait := time.Until(n.retryAt); wait > 0 {
		r.queue.AddAfter(name, wait)
	}
	for subject := range n.waiting {
		r.changes.Notify(subject)
	}
	n.waiting.Clear()
	if !exists && pod == nil {
		delete(r.nodes, name)
		// No helper is left that could reach that node's own disks.
		maps.DeleteFunc(r.finished, func(_ string, mark *finishedMark) bool { return mark.node == name && !mark.shared })
	}
}

func hasEnded(pod *pods.Helper) bool { return pods.Terminal(pod.Pod) || exitOf(pod) != nil }

func exitOf(pod *pods.Helper) *corev1.ContainerStateTerminated {
	// A helper without its watchdog can pause nothing.
	return cmp.Or(stateOf(pod).Terminated, pods.StateOf(pod.Pod, podspec.ContainerOf(wire.Watchdog)).Terminated)
}

// stateOf returns the state of the container that serves.
func stateOf(pod *pods.Helper) corev1.ContainerState {
	return pods.StateOf(pod.Pod, pod.Resident.Container)
}

// observe notices that a helper has gone, and with it the jobs that it was running. Those that had ended keep their results.
func (r *Client) observe(name string, pod *pods.Helper) (*resident, life) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.node(name)
	var alive types.UID
	if pod != nil {
		if pod.UID != n.life.pod {
			n.life = life{pod: pod.UID, seen: time.Now()}
		}
		if !hasEnded(pod) {
			alive = pod.UID
		}
	}
	if n.link != nil && n.link.pod != alive {
		// We did not see it off, so what it has said of the node's base paths may be out of date.
		n.link.close()
		n.link, n.present = nil, nil
	}
	for _, job := range r.store.Jobs.OnNode(name) {
		if job.pod != alive && !job.status.Ended {
			r.store.dropJob(job)
		}
	}
	return n, n.life
}

func (r *Client) clearAway(ctx context.Context, n *resident, pod *pods.Helper) error {
	if err := r.remove(ctx, n, pod); err != nil {
		return err
	}
	if pod.DeletionTimestamp != nil {
		return nil
	}
	cause, exit := pods.Failure(pod.Pod), exitOf(pod)
	if exit != nil && pod.Status.Reason == "" {
		cause = fmt.Sprintf("exit %d, %s: %s", exit.ExitCode, exit.Reason, wire.LastLines(exit.Message))
	}
	r.Log.WithField("pod", pod.Name).WithField("cause", cause).Info("A resident helper has ended")
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(n.life.seen) > settledAfter && (exit == nil || exit.Reason != "OOMKilled") {
		n.strikes, n.failures = 0, 0
	}
	if isAtFault(pod) {
		n.strikes++
	}
	if n.strikes >= mostStrikes {
		r.fail(n, fmt.Errorf("the resident helper keeps ending: %s", cause))
	}
	return nil
}

// isAtFault reports whether the end of a helper speaks against starting another. A node that has just booted needs one most.
func isAtFault(pod *pods.Helper) bool {
	// The helper never exits with this. A runtime reports it of a container that a reboot has taken.
	const lostByRuntime = 255
	exit := exitOf(pod)
	if everReached := pod.Resident.Key != ""; !everReached || exit == nil {
		return true
	}
	// An exit with 0 follows a change of mounts, or the node's shutdown.
	return exit.ExitCode != 0 && exit.ExitCode != lostByRuntime && exit.Reason != "ContainerStatusUnknown"
}

func (r *Client) remove(ctx context.Context, n *resident, pod *pods.Helper) error {
	if err := r.pods.Remove(ctx, pod.Pod); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	n.link.close()
	n.link, n.life.removed = nil, true
	return nil
}

// fail sends the node's tasks to helper pods. It needs the lock.
func (r *Client) fail(n *resident, cause error) {
	if n.failure == nil {
		r.Log.WithError(cause).WithField("node", n.node).Warn("Falling back to a helper pod for each operation")
	}
	delay := min(firstRetry<<min(n.failures, 10), longestRetry)
	n.failure, n.failures, n.retryAt, n.present = cause, n.failures+1, time.Now().Add(delay), nil
	n.unmade, n.toMake = n.toMake.Union(n.unmade), sets.New[string]()
}

// giveUp leaves the pod its name until its node has stopped it, since it may be running jobs.
func (r *Client) giveUp(ctx context.Context, n *resident, pod *pods.Helper, cause error) error {
	if err := r.pods.Dismiss(ctx, pod.Pod); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	n.life.removed = true
	r.fail(n, cause)
	return nil
}

// needed reports whether a node without a helper is to get one. It needs the lock.
func (r *Client) needed(n *resident, node *corev1.Node) bool {
	switch {
	case r.plan(r.config()).Unusable != nil || time.Now().Before(n.retryAt):
		return false
	case r.syncs(n.node):
		return true
	case !r.Wanted:
		return false
	}
	// A node that is being drained gets one only for work.
	stays := r.Idle == 0 && !node.Spec.Unschedulable && (n.life.pod != "" || len(r.Cache.OurVolumesOn(node)) > 0)
	return stays || !n.called.IsZero()
}

// mounts returns the base paths that a new helper would get. It makes only those that a task's own pod would have made. It needs the lock.
func (n *resident) mounts() map[string]corev1.HostPathType {
	mounts := map[string]corev1.HostPathType{}
	for _, base := range n.present {
		mounts[base] = corev1.HostPathDirectory
	}
	for base := range n.toMake {
		mounts[base] = corev1.HostPathDirectoryOrCreate
	}
	return mounts
}

func (r *Client) start(ctx context.Context, n *resident, node *corev1.Node) error {
	r.mu.Lock()
	r.expectSyncBases(n, node)
	needed, plan, mounts := r.needed(n, node), r.plan(r.config()), n.mounts()
	r.mu.Unlock()
	if !needed {
		return nil
	}
	identity, err := r.identity()
	if err != nil {
		return err
	}
	owner, err := r.ConfigMaps.Get(ctx, r.ConfigMap, metav1.GetOptions{})
	if err != nil {
		return r.failIfRefused(n, fmt.Errorf("it would have no owner: %w", err))
	}
	// `kubectl drain` refuses to evict a pod that has no controller.
	owners := []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID, Controller: new(true)}}
	pod := r.install.ResidentPod(plan, node.Name, mounts, identity.Key, owners)
	if r.install.Standby {
		pod.Labels[podspec.LabelInstance] = uuid.NewString()
	}
	podspec.SetResidentPriority(&pod.Spec, kube.UnderPressure(node))
	_, err = r.pods.Start(ctx, pod)
	return r.failIfRefused(n, err)
}

func (r *Client) failIfRefused(n *resident, err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.fail(n, fmt.Errorf("the resident helper cannot start: %w", err))
		return nil
	}
	return err
}

func (r *Client) connect(ctx context.Context, n *resident, pod *pods.Helper) error {
	running := stateOf(pod).Running != nil && pod.Status.PodIP != ""
	r.mu.Lock()
	if running && n.life.trying.IsZero() {
		n.life.trying = time.Now()
	}
	now := n.life
	r.mu.Unlock()

	if !running {
		if dropped, err := r.dropWrongGuess(ctx, n, pod); dropped {
			return err
		}
		cause := pods.Obstacle(pod.Pod)
		if cause == nil && time.Since(now.seen) < startWithin {
			r.queue.AddAfter(n.node, startWithin-time.Since(now.seen))
			return nil
		} else if cause == nil {
			complaint, _ := r.pods.Complaint(ctx, pod.Pod) // It only adds to the message.
			cause = errors.New(cmp.Or(complaint, "its pod has not run after "+startWithin.String()))
		}
		return r.giveUp(ctx, n, pod, fmt.Errorf("the resident helper cannot start: %w", cause))
	}
	err := r.openLink(ctx, n, pod)
	if err == nil || ctx.Err() != nil {
		return err
	}
	if !apierrors.IsForbidden(err) && time.Since(now.trying) < reachWithin {
		r.queue.AddAfter(n.node, redialEvery)
		if min(time.Since(now.trying), time.Since(now.reminded)) < remindEvery {
			return nil
		}
		return r.remindKubelet(ctx, n, pod)
	}
	return r.giveUp(ctx, n, pod, fmt.Errorf("the resident helper cannot be reached: %w; the controller needs its log, and its TCP port %d", err, wire.ResidentPort))
}

// remindKubelet changes the pod, so that its kubelet writes the downward API's files again.
// A kubelet can miss the change that has our key, and would then write that only a minute later.
func (r *Client) remindKubelet(ctx context.Context, n *resident, pod *pods.Helper) error {
	now := time.Now()
	r.mu.Lock()
	n.life.reminded = now
	r.mu.Unlock()
	annotations := kube.Fields{annReminded: now.UTC().Format(time.RFC3339)}
	return kube.Patch(ctx, r.pods.Patch, pod.Name, kube.Fields{"metadata": kube.Fields{"uid": pod.UID, "annotations": annotations}})
}

// review gives a helper the marks to remove, and removes one that is outdated or no longer wanted, once its work has ended.
func (r *Client) review(ctx context.Context, n *resident, pod *pods.Helper) error {
	bases := r.basesToMount(n.node)
	r.mu.Lock()
	l, looked := n.link, n.looked
	r.mu.Unlock()
	if !slices.Equal(bases, looked) {
		if _, err := r.probeBases(ctx, l, bases); err != nil {
			return err
		}
	}
	r.mu.Lock()
	r.unmarkFinished(ctx, l)
	idleIn := r.Idle - time.Since(n.lastWork)
	syncs := r.syncs(n.node)
	outdated, unwanted := (r.Wanted || syncs) && r.outdated(n), !syncs && (!r.Wanted || r.Idle > 0 && idleIn <= 0)
	// The marks of creates that are under way can only be removed by a helper.
	marks := len(r.store.Marks.OnNode(n.node)) > 0
	n.leaving = outdated || unwanted
	leaves := (outdated || unwanted && !marks) && !r.busy(n)
	if leaves {
		// No task may begin to use it from here on.
		l.close()
	} else if !n.leaving {
		n.called = time.Time{}
	}
	r.mu.Unlock()
	if !leaves {
		if idleIn > 0 {
			r.queue.AddAfter(n.node, idleIn)
		}
		return nil
	}
	r.Log.WithField("pod", pod.Name).WithField("outdated", outdated).Info("Removing a resident helper")
	return r.remove(ctx, n, pod)
}

// outdated needs the lock, and a link.
func (r *Client) outdated(n *resident) bool {
	return n.link.Digest != r.plan(r.config()).Digest || !slices.Equal(n.link.Bases, slices.Sorted(maps.Keys(n.mounts())))
}

// busy needs the lock.
func (r *Client) busy(n *resident) bool {
	// Whoever waits for a job that reads has still to fetch its report.
	return n.unmarking > 0 || slices.ContainsFunc(r.store.Jobs.OnNode(n.node), func(job *Job) bool {
		return !job.status.Ended || !job.metadata.Action.Durable() && job.pod == n.life.pod
	})
}

// lookAgainIfLeaving needs the lock.
func (r *Client) lookAgainIfLeaving(n *resident) {
	if n.leaving {
		r.queue.Add(n.node)
	}
}
