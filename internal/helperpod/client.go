// Package helperpod runs tasks on nodes: it finds or starts each one's helper, keeps to the node's limit, and awaits the end.
// In the controller, only it and the top level know that work runs in pods.
package helperpod

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/resident"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// Client starts one provisioner's helpers. Its store and its nodes must be filled before the first Begin.
type Client struct {
	*Store
	// Access is needed only for a task that has a stream.
	Access *rest.Config

	install podspec.Install
	config  func() *config.Version
	nodes   kube.Nodes
	events  events.Recorder
	limiter *limiter
	owners  *pods.Owners
	// residents is nil in an admin's command.
	residents *resident.Client

	// changes tells, by subject, that a helper has changed.
	changes helper.Signals[string]
	// queued counts the tasks that wait for their node's limit.
	queued atomic.Int64
}

// NewClient returns a client that runs at most perNode helpers on a node.
func NewClient(store *Store, nodes kube.Nodes, install podspec.Install, version func() *config.Version, recorder events.Recorder, perNode int) *Client {
	c := &Client{Store: store, install: install, config: version, nodes: nodes, events: recorder, limiter: newLimiter(store, perNode)}
	c.owners = pods.NewOwners(store.pods.API, install.ConfigMap)
	store.Watch(func(op task.Operation, _ bool) { c.changes.Notify(op.Subject) })
	return c
}

// Queued counts the tasks that have no pod yet because their node is at its limit.
func (c *Client) Queued() int { return int(c.queued.Load()) }

// KeepResidents has the client work with resident helpers, once Attend has been called.
func (c *Client) KeepResidents(options resident.Options) *resident.Client {
	c.residents = resident.NewClient(options, c.install, c.config, c.pods, c.resident, &c.changes)
	return c.residents
}

// Attend looks after resident helpers until ctx ends, after which stopped returns. It follows KeepResidents.
func (c *Client) Attend(ctx context.Context) (stopped func()) { return c.residents.Attend(ctx) }

// Syncers follows KeepResidents.
func (c *Client) Syncers() task.Syncers { return c.residents }

// Forget implements task.Store. The marks of a create go with it.
func (c *Client) Forget(ctx context.Context, op task.Operation) error {
	if err := c.Store.Forget(ctx, op); err != nil {
		return err
	}
	if op.Action == task.Create && c.residents != nil {
		c.residents.Finish(ctx, op.Volume)
	}
	return nil
}
