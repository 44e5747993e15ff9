package main

import (
	"context"
	"errors"
	"io"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller"
	"local-path-provisioner/internal/helperpod"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// helperPods is the task.Runner that does each task in a pod of its own, or hands what that pod would do to a resident helper.
type helperPods struct{ *helperpod.Client }

// Run starts the task's pod, or adopts the one that an earlier try or an earlier controller started, and waits for its end.
// The pod of a create or a delete then stays, as the record of that work, until the janitor removes it.
func (h helperPods) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	attempt := h.Begin(h, t, guard)
	defer attempt.End()

	helper, err := adoptOrStart(ctx, attempt)
	if err != nil {
		return attempt.Result, err
	}
	switch {
	case t.Sender != nil:
		err = attempt.AwaitTransfer(ctx, helper)
	case t.Request.Stream != nil:
		err = attempt.AwaitStream(ctx, helper)
	default:
		err = attempt.Await(ctx, helper)
	}
	if !t.Action.Durable() {
		attempt.Discard(ctx, helper)
	}
	if errors.Is(err, helperpod.ErrPrivateRoot) && t.Walks() && !t.PrivateMounts {
		t.PrivateMounts = true
		return h.Run(ctx, t, guard)
	}
	return attempt.Result, err
}

// adoptOrStart replaces a pod that has failed or does other work, but only once that has ended.
func adoptOrStart(ctx context.Context, attempt *helperpod.Attempt) (*helperpod.Helper, error) {
	for {
		old, adoptable := attempt.Existing()
		if adoptable {
			return old, nil
		}
		free, err := attempt.EnsureEnded(ctx, old)
		if err != nil {
			return nil, err
		}
		if free {
			if started, err := attempt.Start(ctx, old); started != nil || err != nil {
				return started, err
			}
		}
		if err := attempt.Pause(ctx); err != nil {
			return nil, err
		}
	}
}

func newHelperPods(p *controller.Process, cache *kube.Cache) helperPods {
	install := helperpod.InstallOf(p.Flags, p.Self)
	store := helperpod.NewStore(p.Client, p.Log, install.Namespace, install.Provisioner)
	client := helperpod.NewClient(store, cache.Nodes, install, p.Config.Load, p.Events, p.Flags.HelpersPerNode)
	client.KeepResidents(helperpod.ResidentOptions{
		Wanted: p.Flags.HelperMode == options.ResidentMode, Idle: p.Flags.HelperIdle, Sole: p.Elected(), Cache: cache,
		ConfigMaps: p.Client.CoreV1().ConfigMaps(install.Namespace), ConfigMap: p.Flags.ConfigMapName, Log: p.Log,
	})
	return helperPods{client}
}

// newAdminRunner gives an admin's command the controller's way of running helpers, until ctx ends.
func newAdminRunner(ctx context.Context, client kubernetes.Interface, access *rest.Config, install helperpod.Install, version *config.Version, news events.Sink) (task.Runner, error) {
	log := controller.NewLogger(io.Discard, "text", false)
	store, nodes := helperpod.NewStore(client, log, install.Namespace, install.Provisioner), kube.NewNodes(client, log)
	if err := kube.StartOrRefuse(ctx, store.Informer(), nodes.Informer); err != nil {
		return nil, err
	}
	current := func() *config.Version { return version }
	pods := helperpod.NewClient(store, nodes, install, current, events.To(news, log), options.DefaultHelpersPerNode)
	pods.Access = access
	return helperPods{pods}, nil
}
