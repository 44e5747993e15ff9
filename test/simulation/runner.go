//go:build linux

package simulation

import (
	"context"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube/events"
)

// lateRunner is the product's runner for an admin's command, once its caches are filled.
type lateRunner struct {
	ready  chan struct{}
	runner task.Runner
	err    error
}

// newRunner returns at once. A command calls it under a sync.Once, and the fake clock stands still for whoever waits for that.
func (w *world) newRunner(ctx context.Context, client kubernetes.Interface, access *rest.Config, in podspec.Install, version *config.Version, news events.Sink) (task.Runner, error) {
	late := &lateRunner{ready: make(chan struct{})}
	w.background.Go(func() {
		defer close(late.ready)
		late.runner, late.err = w.product.NewRunner(ctx, client, access, in, version, news)
	})
	return late, nil
}

func (l *lateRunner) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	<-l.ready
	if l.err != nil {
		return task.Result{}, l.err
	}
	return l.runner.Run(ctx, t, guard)
}
