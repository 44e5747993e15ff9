// Package placement chooses the node and the base path of a new volume.
package placement

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/kube"
)

// Site is a node and the base paths that a class may use on it.
type Site struct {
	// Node is nil for a shared filesystem that any node may work on.
	Node  *corev1.Node
	Bases []string
}

func (s Site) nodeName() string {
	if s.Node == nil {
		return ""
	}
	return s.Node.Name
}

// key names the disks that the site stands for: its node's or, as "", the shared filesystems.
func (s Site) key(shared bool) string {
	if shared {
		return ""
	}
	return s.nodeName()
}

// SiteOn returns what the class may use of a node's own disks, or why it can use none.
func SiteOn(node *corev1.Node, c storageclass.Class, storage config.Storage) (Site, error) {
	bases, err := c.BasesOn(node, storage)
	return Site{Node: node, Bases: bases}, err
}

// Eligible returns the sites among which a class with Immediate binding chooses.
// Tainted nodes count only where there is no other, since the claim's pod may not tolerate them.
func Eligible(nodes []*corev1.Node, c storageclass.Class, storage config.Storage) ([]Site, error) {
	var open, tainted []Site
	reason := errors.New("no node is Ready and schedulable")
	for _, node := range nodes {
		if !kube.Ready(node) || node.Spec.Unschedulable || node.DeletionTimestamp != nil {
			continue
		}
		site, err := SiteOn(node, c, storage)
		switch {
		case err != nil:
			reason = err
		case slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }):
			tainted = append(tainted, site)
		default:
			open = append(open, site)
		}
	}
	switch {
	case len(open) > 0:
		return open, nil
	case len(tainted) > 0:
		return tainted, nil
	}
	return nil, fmt.Errorf("no node can take a volume of class %s: %w", c.Name, reason)
}
