package resident

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/transport"
	"local-path-provisioner/internal/kube"
)

// This file implements task.Syncers.

// syncs reports whether a node needs its helper for standbys, in either mode.
func (r *Client) syncs(node string) bool { return r.install.Standby && r.Cache.TakesPartInSyncs(node) }

// isSyncing reports whether such a node has its helper.
func (r *Client) isSyncing(node string) bool { return r.syncs(node) && r.linkOf(node) != nil }

// expectSyncBases spares the syncs of a node that has booted the wait for a second helper, by having the first mount the bases that the
// last one had, and those that hold volumes and standbys. If one is missing, that helper is dropped, and the next looks first. It needs the lock.
func (r *Client) expectSyncBases(n *resident, node *corev1.Node) {
	if n.present != nil || n.failures > 0 || n.guess == guessedWrong || !r.syncs(n.node) {
		return
	}
	bases := sets.New(n.lastPresent...)
	for _, v := range r.Cache.OurVolumesOn(node) {
		bases.Insert(v.Base)
	}
	for _, pv := range r.Cache.WithStandby() {
		if standby, _ := volume.StandbyOf(pv); standby.Prepared && standby.Copy.Node.Name == n.node {
			bases.Insert(standby.Copy.Base)
		}
	}
	n.present, n.guess = sets.List(bases.Delete("")), guessed
}

// guess says whether the base paths of a node's next helper have been seen, or are only expected.
type guess int

const (
	noGuess guess = iota
	guessed
	guessedWrong
)

// checkGuessEvery is how often a helper that does not start is looked at for a base path that it cannot mount.
const checkGuessEvery = 3 * time.Second

// dropWrongGuess removes a pod that waits for a base path which was only expected, and reports whether it has.
func (r *Client) dropWrongGuess(ctx context.Context, n *resident, pod *pods.Helper) (dropped bool, err error) {
	r.mu.Lock()
	was, waited := n.guess, time.Since(n.life.seen)
	r.mu.Unlock()
	if was != guessed {
		return false, nil
	}
	r.queue.AddAfter(n.node, checkGuessEvery)
	if waited < checkGuessEvery {
		return false, nil
	}
	// Without the kubelet's word, the pod has its usual time.
	if complaint, _ := r.pods.Complaint(ctx, pod.Pod); complaint == "" {
		return false, nil
	}
	r.mu.Lock()
	n.present, n.guess = nil, guessedWrong
	r.mu.Unlock()
	return true, r.remove(ctx, n, pod)
}

// followStandby looks at the helpers of the nodes that a PV has, or had, a part in syncs for.
func (r *Client) followStandby(change kube.Change[*corev1.PersistentVolume]) {
	for _, pv := range []*corev1.PersistentVolume{change.Old, change.Object} {
		if pv == nil {
			continue
		}
		standby, ok := volume.StandbyOf(pv)
		if !ok {
			continue
		}
		r.queue.Add(standby.Copy.Node.Name)
		if node, err := r.Cache.Nodes.Locate(volume.FromPV(pv).Node); err == nil {
			r.queue.Add(node.Name)
		}
	}
}

// syncer returns the connection to a node's helper, or why that cannot keep standbys.
func (r *Client) syncer(node string) (*link, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	plan, n := r.plan(r.config()), r.node(node)
	switch unfit := cmp.Or(plan.Unusable, plan.NoBuiltins); {
	case unfit != nil:
		return nil, fmt.Errorf("standbys need a resident helper, and %w", unfit)
	case !n.link.up():
		r.queue.Add(node)
		return nil, cmp.Or(n.failure, errors.New("the resident helper is not ready"))
	case n.link.protocol < wire.ResidentProtocol:
		return nil, fmt.Errorf("the node's copy of image %s is older than the controller's", r.install.OwnImage)
	}
	return n.link, nil
}

// Assign implements task.Syncers.
func (r *Client) Assign(ctx context.Context, node string, duties wire.Duties) (wire.DutyReport, error) {
	l, err := r.syncer(node)
	if err != nil {
		return wire.DutyReport{}, err
	}
	if lacksBase(l, duties) {
		// It may have been made since the last look. The helper is then replaced by one that mounts it.
		if _, err := r.probeBases(ctx, l, r.basesToMount(node)); err != nil {
			return wire.DutyReport{}, err
		}
		r.queue.Add(node)
	}
	return transport.Call[wire.DutyReport](ctx, l.Conn, wire.AssignDuties, duties)
}

func lacksBase(l *link, duties wire.Duties) bool {
	return slices.ContainsFunc(slices.Concat(duties.Sources, duties.Standbys), func(duty wire.Duty) bool {
		return slices.ContainsFunc(duty.Members, func(m wire.SyncMember) bool { return !slices.Contains(l.Bases, m.Base) })
	})
}

// Peer implements task.Syncers. It needs no connection to the helper, so syncs go on between nodes that the controller cannot reach.
func (r *Client) Peer(node string) wire.Peer {
	pod := r.podCache.ResidentOn(node)
	if pod == nil || pod.Resident.Key == "" || pod.Status.PodIP == "" {
		return wire.Peer{}
	}
	return wire.Peer{Address: net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(wire.TransferPort)), Key: pod.Resident.Key}
}

// Reaches implements task.Syncers.
func (r *Client) Reaches(ctx context.Context, node string, addresses []string) (bool, error) {
	l, err := r.syncer(node)
	if err != nil {
		return false, err
	}
	return transport.Call[bool](ctx, l.Conn, wire.ReachAddresses, append([]string{}, addresses...))
}

// HoldDrain implements task.Syncers. `kubectl drain` and the tools that reboot nodes wait for a pod that its disruption budget keeps.
// The budget goes with its pod.
func (r *Client) HoldDrain(ctx context.Context, node string, hold bool) error {
	pod := r.podCache.ResidentOn(node)
	if pod == nil || pod.Labels[podspec.LabelInstance] == "" {
		return nil
	}
	r.mu.Lock()
	n := r.node(node)
	now := n.life
	r.mu.Unlock()
	if now.pod == pod.UID && now.holdsDrain != nil && *now.holdsDrain == hold {
		return nil
	}
	budget := budgetFor(pod)
	var err error
	if hold {
		_, err = r.Budgets.Create(ctx, budget, metav1.CreateOptions{})
	} else {
		err = r.Budgets.Delete(ctx, budget.Name, metav1.DeleteOptions{})
	}
	if kube.IgnoreNotFound(err) != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("the disruption budget of helper pod %s: %w", pod.Name, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if n.life.pod == pod.UID {
		n.life.holdsDrain = &hold
	}
	return nil
}

func budgetFor(pod *pods.Helper) *policyv1.PodDisruptionBudget {
	instance := pod.Labels[podspec.LabelInstance]
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("%.200s-%.8s", pod.Name, instance), Labels: pod.Labels,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
		},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{podspec.LabelInstance: instance}},
		},
	}
}
