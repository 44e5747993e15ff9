//go:build linux

package simulation

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/kube"
)

// This file has what failovers and drains go by: a Node's cordon, its taint and its lease.

const (
	leaseSeconds = 40
	renewEvery   = leaseSeconds * time.Second / 4
	// drainWithin is how long the admin leaves a node cordoned.
	drainWithin = 15 * time.Second
)

// upkeep is what the admin has done to a machine's Node, and does again if etcd goes back.
type upkeep struct {
	cordoned, tainted, wasTainted bool
	// draining says that the admin waits for the node's pods to go, and will then reboot it.
	draining bool
	// renewed is when a kubelet that is silent last renewed its lease, or zero.
	renewed time.Time
}

func (m *machine) keepUp(node *corev1.Node, pods []*corev1.Pod) {
	m.markNode(node)
	m.showLease()
	empty := true
	for _, pod := range pods {
		if pod.Namespace != tenant {
			continue
		}
		if empty = false; m.tainted && !kube.Ready(node) {
			m.api.removeNow(pod)
		}
	}
	if m.draining && empty && !m.resident.holds() {
		m.draining = false
		m.after(0, m.rebootDrained)
	}
}

func (m *machine) markNode(node *corev1.Node) {
	if node.Spec.Unschedulable == m.cordoned && kube.OutOfService(node) == m.tainted {
		return
	}
	edit(m.api, byAdmin, node, func(node *corev1.Node) {
		node.Spec.Unschedulable, node.Spec.Taints = m.cordoned, nil
		if m.tainted {
			node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		}
	})
}

// showLease saves the renewals: only a silent kubelet has a lease, since the product takes a node without one to be alive.
func (m *machine) showLease() {
	if m.state == up {
		m.renewed = time.Time{}
	} else if m.renewed.IsZero() {
		m.renewed = time.Now().Add(-m.between(0, renewEvery))
	}
	lease := named[*coordinationv1.Lease](m.api, corev1.NamespaceNodeLease, m.name)
	if lease != nil && !lease.Spec.RenewTime.Time.Equal(m.renewed) {
		m.api.remove(byKubernetes, lease)
		lease = nil
	}
	if lease == nil && !m.renewed.IsZero() {
		m.api.add(byKubernetes, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: m.name},
			Spec:       coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(m.renewed)), LeaseDurationSeconds: new(int32(leaseSeconds))},
		})
	}
}

// drain does what a tool that reboots nodes does.
func (m *machine) drain() {
	m.step("drain %s", m.name)
	m.cordoned, m.draining = true, true
	m.markNode(named[*corev1.Node](m.api, "", m.name))
	for _, load := range m.workloads {
		if pod := m.podOf(load); pod != nil && pod.Spec.NodeName == m.name {
			load.budget = false
			m.restart(load)
		}
	}
	m.after(drainWithin, func() {
		m.step("  the admin uncordons %s", m.name)
		m.cordoned, m.draining = false, false
	})
}

func (m *machine) rebootDrained() {
	if m.state == up {
		m.step("  %s is drained, and reboots", m.name)
		m.syncDisks()
		m.powerCycle()
	}
}
