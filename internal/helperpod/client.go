// Package helperpod builds, starts, watches and limits the pods that do tasks on nodes.
// In the controller, only it and the top level know that work runs in pods.
package helperpod

import (
	"sync/atomic"

	"k8s.io/client-go/rest"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// Client starts one provisioner's helper pods. Its store and its nodes must be filled before the first Begin.
type Client struct {
	*Store
	// Access is needed only for a task that has a stream.
	Access *rest.Config

	install Install
	config  func() *config.Version
	nodes   kube.Nodes
	events  events.Recorder
	limiter *limiter
	owners  *owners
	// residents is nil in an admin's command.
	residents *residents

	// changes tells, by subject, that a helper has changed.
	changes signals
	// queued counts the tasks that wait for their node's limit.
	queued atomic.Int64
}

// NewClient returns a client that runs at most perNode helpers on a node.
func NewClient(store *Store, nodes kube.Nodes, install Install, version func() *config.Version, recorder events.Recorder, perNode int) *Client {
	c := &Client{Store: store, install: install, config: version, nodes: nodes, events: recorder, limiter: newLimiter(store, perNode)}
	c.owners = &owners{pods: store.pods, configMap: install.ConfigMap}
	store.Watch(func(op task.Operation, _ bool) { c.changes.Notify(op.Subject) })
	return c
}

// Queued counts the tasks that have no pod yet because their node is at its limit.
func (c *Client) Queued() int { return int(c.queued.Load()) }
