package provision

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// host returns the node on which to remove a volume, or nil for any.
func (d Deleter) host(ctx context.Context, v volume.Volume) (*corev1.Node, error) {
	node, err := d.Cache.Nodes.Host(v)
	switch {
	case errors.Is(err, kube.ErrNodeGone):
		return nil, d.outwait(ctx, v, v.Node)
	case err != nil:
		return nil, fmt.Errorf("%w; %s", err, howToRelease)
	case v.Shared || node.Name == v.Node.Name || v.Node.LabelKey == corev1.LabelHostname:
		return node, nil
	case v.Of != "":
		// Another node with the label may have the volume's current copy, at this very path.
		return nil, d.outwait(ctx, v, volume.Node{Name: v.Node.Name, UID: v.Node.UID})
	}
	return d.search(ctx, v, node)
}

// search finds the directory among the nodes that have the PV's label. Unlike a hostname, that may be a zone
// or a rack, and so does not show that a node has the volume's disk.
func (d Deleter) search(ctx context.Context, v volume.Volume, first *corev1.Node) (*corev1.Node, error) {
	for _, op := range d.begun(v) {
		if node, ok := d.Cache.Nodes.Get(op.Node); ok {
			return node, nil
		}
	}
	if found, err := d.hasDirectory(ctx, v.On(first)); found || err != nil {
		return first, err
	}
	// A zone can have many nodes, so the others are asked only before the data is given up.
	maker := volume.Node{Name: v.Node.Name, UID: v.Node.UID}
	if d.Absence.Remaining(maker) == 0 {
		var unknown error
		for _, node := range d.Cache.Nodes.Labelled(v.Node) {
			found, err := d.hasDirectory(ctx, v.On(node))
			if found {
				return node, nil
			}
			unknown = errors.Join(unknown, err)
		}
		if unknown != nil {
			return nil, unknown
		}
	}
	return nil, d.outwait(ctx, v, maker)
}

func (d Deleter) hasDirectory(ctx context.Context, v volume.Volume) (bool, error) {
	result, err := d.Runner.Run(ctx, task.Locate(v), nil)
	if errors.Is(err, task.ErrNoBinary) {
		// Without our binary on the node, the label is all that there is to go by.
		return true, nil
	}
	if err != nil {
		return false, fmt.Errorf("looking for %s: %w", v.Where(), err)
	}
	return len(result.Report.Bases) == 1 && !result.Report.Bases[0].Missing, nil
}

// outwait keeps the data of a node that has been gone for the grace period.
func (d Deleter) outwait(ctx context.Context, v volume.Volume, gone volume.Node) error {
	if remaining := d.Absence.Remaining(gone); remaining > 0 {
		return &task.BlockedError{On: gone.Name, RetryIn: remaining, Message: fmt.Sprintf(
			"node %s no longer exists; if it stays gone for %s, the PV goes without its data being wiped", v.Node, d.Absence.Grace)}
	}
	if err := d.Absence.Confirm(ctx, gone); err != nil {
		return fmt.Errorf("the data at %s is not given up: %w; %s", v.Where(), err, howToRelease)
	}
	return kept(v, "the node has been gone for %s", d.Absence.Grace)
}
