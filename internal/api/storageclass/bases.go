package storageclass

import (
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
)

// BasesOn returns the base paths that the class may use on a node's own disks, or why it can use none.
func (c Class) BasesOn(node *corev1.Node, storage config.Storage) ([]string, error) {
	const steer = "set allowedTopologies on the class so that the scheduler chooses among the nodes that have"
	bases := storage.PathsFor(node.Name, node.Labels)
	if len(bases) == 0 {
		return nil, fmt.Errorf("node %s has no paths in nodePathMap for class %s; give it one, or %s them", node.Name, c.Name, steer)
	}
	if c.NodePath != "" {
		if !slices.Contains(bases, path.Clean(c.NodePath)) {
			return nil, fmt.Errorf("nodePath %q of class %s is not among the paths of node %s, %q; add it, or %s it", c.NodePath, c.Name, node.Name, bases, steer)
		}
		bases = []string{path.Clean(c.NodePath)}
	}
	if _, ok := node.Labels[c.NodeAffinityKey]; !ok {
		return nil, fmt.Errorf("node %s lacks the label %q, which class %s has as nodeAffinityKey; label it, or %s it", node.Name, c.NodeAffinityKey, c.Name, steer)
	}
	if !c.Allows(node.Labels) {
		return nil, fmt.Errorf("node %s is outside the allowedTopologies of class %s", node.Name, c.Name)
	}
	return bases, nil
}
