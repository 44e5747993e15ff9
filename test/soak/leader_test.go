//go:build soak

package soak

import (
	"context"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

func (s *soak) lease(ctx context.Context) (*coordinationv1.Lease, error) {
	leases, err := s.Client.CoordinationV1().Leases(s.System).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	if len(leases.Items) != 1 {
		return nil, fmt.Errorf("there are %d leases", len(leases.Items))
	}
	return &leases.Items[0], nil
}

func holderOf(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

func holds(pod corev1.Pod, lease *coordinationv1.Lease) bool {
	return strings.HasPrefix(holderOf(lease), pod.Name+"_")
}

func isResident(pod corev1.Pod) bool { return metav1.HasLabel(pod.ObjectMeta, kit.ResidentLabel) }

// controllers returns the controller's pods, and the resident helpers.
func (s *soak) controllers() ([]corev1.Pod, error) {
	pods, err := s.Client.CoreV1().Pods(s.System).List(s.Ctx, metav1.ListOptions{LabelSelector: "!" + kit.ActionLabel})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), nil
}

func (s *soak) controllersOn(node string) (pods []corev1.Pod) {
	s.persist("listing the controllers", func() (err error) {
		pods, err = s.controllers()
		return err
	})
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName != node })
}

// awaitLeader returns the leader, once it and the other replica are both ready.
func (s *soak) awaitLeader() (leader corev1.Pod) {
	s.persist("waiting for a leader and a second replica", func() error {
		pods, err := s.controllers()
		if err != nil {
			return err
		}
		lease, err := s.lease(s.Ctx)
		if err != nil {
			return err
		}
		pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return isResident(pod) || kit.ReadyContainer(pod) == "" })
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return holds(pod, lease) })
		if i < 0 || len(pods) < replicas {
			return fmt.Errorf("%d replicas are ready, and %q holds the lease", len(pods), holderOf(lease))
		}
		leader = pods[i]
		return nil
	})
	return leader
}

func (s *soak) awaitSuccessor(leader corev1.Pod) {
	s.persist("waiting for the other replica to take over", func() error {
		lease, err := s.lease(s.Ctx)
		if err != nil {
			return err
		}
		return kit.Expect(holderOf(lease) != "" && !holds(leader, lease), "%q holds the lease", holderOf(lease))
	})
}

// freeLease gives up the lease on behalf of a leader that is dead.
func (s *soak) freeLease(dead corev1.Pod) {
	s.persist("freeing the lease", func() error {
		lease, err := s.lease(s.Ctx)
		if err != nil || !holds(dead, lease) {
			return err
		}
		lease.Spec.HolderIdentity = new("")
		_, err = s.Client.CoordinationV1().Leases(s.System).Update(s.Ctx, lease, metav1.UpdateOptions{})
		return err
	})
}

// spreadReplicas has the second replica made anew if it shares its node with the leader, as it does once the other node has been gone.
func (s *soak) spreadReplicas() {
	leader := s.awaitLeader()
	for _, pod := range s.controllersOn(leader.Spec.NodeName) {
		if pod.Name != leader.Name && !isResident(pod) {
			s.KillControllerPod(pod)
		}
	}
}
