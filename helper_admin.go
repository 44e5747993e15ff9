package main

import (
	"context"
	"io"

	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/logging"
	"local-path-provisioner/internal/options"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/task"
)

// newAdminRunner gives an admin's command the controller's way of running helpers, until ctx ends.
func newAdminRunner(ctx context.Context, client kubernetes.Interface, install podspec.Install, version *config.Version) (task.Runner, error) {
	log := logging.New(io.Discard, "text", false)
	caches := helperCaches{cluster.NewHelpers(client, log, install.Namespace, install.Provisioner), cluster.NewNodes(client, log)}
	if err := cluster.StartOrRefuse(ctx, caches.helpers.Informer, caches.nodes.Informer); err != nil {
		return nil, err
	}
	return newHelperPods(client, caches, install, func() *config.Version { return version }, options.DefaultHelpersPerNode), nil
}
