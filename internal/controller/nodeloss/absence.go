// Package nodeloss decides when a node is gone for good, and looks after the claims that it leaves behind.
package nodeloss

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// Absence times how long each node has been missing. A new leader starts the clock again, which only makes the wait longer.
type Absence struct {
	Grace  time.Duration
	client kubernetes.Interface

	mu    sync.Mutex
	since map[volume.Node]time.Time
}

// NewAbsence returns a clock that stops for a node as soon as the cache shows it again.
func NewAbsence(client kubernetes.Interface, nodes kube.Nodes, grace time.Duration) *Absence {
	a := &Absence{Grace: grace, client: client, since: map[volume.Node]time.Time{}}
	nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		a.mu.Lock()
		defer a.mu.Unlock()
		maps.DeleteFunc(a.since, func(was volume.Node, _ time.Time) bool {
			value, labelled := change.Object.Labels[was.LabelKey]
			return was.Name == change.Object.Name || labelled && value == was.LabelValue
		})
	})
	return a
}

// Remaining records that the node is missing, and returns how much of the grace period is left.
func (a *Absence) Remaining(node volume.Node) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, known := a.since[node]; !known {
		a.since[node] = time.Now()
	}
	return max(0, a.Grace-time.Since(a.since[node]))
}

var errBack = errors.New("the node is back")

// Confirm asks the API server itself, and returns nil only if no node has the name and none has the label.
func (a *Absence) Confirm(ctx context.Context, node volume.Node) error {
	nodes := a.client.CoreV1().Nodes()
	if node.Name != "" {
		if _, err := nodes.Get(ctx, node.Name, metav1.GetOptions{}); err == nil {
			return errBack
		} else if !apierrors.IsNotFound(err) {
			return fmt.Errorf("looking for node %s: %w", node, err)
		}
	}
	if node.Label() != "" {
		labelled, err := nodes.List(ctx, metav1.ListOptions{LabelSelector: node.Label()})
		if err != nil {
			return fmt.Errorf("looking for a node with the label %s: %w", node.Label(), err)
		}
		if len(labelled.Items) > 0 {
			return errBack
		}
	}
	return nil
}
