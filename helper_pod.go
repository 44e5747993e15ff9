package main

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller"
	"local-path-provisioner/internal/helperpod"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/resident"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// helperPods is the task.Runner that does each task in a pod of its own, or hands what that pod would do to a resident helper.
type helperPods struct{ *helperpod.Client }

// Run starts the task's helper, or adopts the one that an earlier try or an earlier controller started, and waits for its end.
// The helper of a create or a delete then stays, to tell of that work, until the janitor removes it.
func (h helperPods) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	attempt := h.Begin(t, guard)
	defer attempt.End()

	started, err := attempt.AdoptOrStart(ctx)
	if err != nil {
		return attempt.Result, err
	}
	switch {
	case t.Sender != nil:
		err = h.awaitTransfer(ctx, attempt, started)
		if err != nil && ctx.Err() == nil {
			h.tidyAfter(ctx, *t.Sender)
		}
	case t.Request.Stream != nil:
		err = attempt.AwaitStream(ctx, started)
	default:
		err = attempt.Await(ctx, started)
	}
	if !t.Action.Durable() {
		attempt.Discard(ctx, started)
	}
	if errors.Is(err, pods.ErrPrivateRoot) && t.Walks() && !t.PrivateMounts {
		t.PrivateMounts = true
		return h.Run(ctx, t, guard)
	}
	return attempt.Result, err
}

// awaitTransfer waits for a receiver, and meanwhile runs the sender that serves it.
func (h helperPods) awaitTransfer(ctx context.Context, attempt *helperpod.Attempt, receiver helper.Helper) error {
	// receiverFirst is how long a sender's failure waits for the receiver's, which knows more of the cause.
	const receiverFirst = 5 * time.Second
	receiving, fail := context.WithCancelCause(ctx)
	var sending sync.WaitGroup
	sending.Go(func() {
		if err := h.send(receiving, attempt, receiver); err != nil {
			_ = kube.Pause(receiving, receiverFirst) // If the receiver has ended meanwhile, fail does nothing.
			fail(err)
		}
	})
	err := attempt.Await(receiving, receiver)
	if err != nil && receiving.Err() != nil {
		err = context.Cause(receiving)
	}
	fail(nil)
	sending.Wait()
	return err
}

// tidyAfter follows a clone's sender that may have been killed, with its workload frozen or a copy put aside.
// If this fails too, the next helper on that node does the same.
func (h helperPods) tidyAfter(ctx context.Context, send task.Task) {
	if send.Request.Pause.Possible() || send.Request.Snapshot {
		_, _ = h.Run(ctx, task.ForTidy(send.Volume, send.Subject), nil)
	}
}

// send runs the sender as a task of its own, once the receiver waits for it, and introduces the two.
func (h helperPods) send(ctx context.Context, attempt *helperpod.Attempt, receiver helper.Helper) error {
	transfer, err := attempt.AwaitReceiver(ctx, receiver)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	var following sync.WaitGroup
	following.Go(func() { end(transfer.Follow(ctx)) })
	_, err = h.Run(ctx, transfer.Sender, nil)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	end(nil)
	following.Wait()
	return err
}

func newHelperPods(p *controller.Process, cache *kube.Cache) helperPods {
	install := podspec.InstallOf(p.Flags, p.Self)
	store := helperpod.NewStore(p.Client, p.Log, install.Namespace, install.Provisioner)
	client := helperpod.NewClient(store, cache.Nodes, install, p.Config.Load, p.Events, p.Flags.HelpersPerNode)
	client.KeepResidents(resident.Options{
		Wanted: p.Flags.HelperMode == options.ResidentMode, Idle: p.Flags.HelperIdle, Sole: p.Elected(), Cache: cache,
		Budgets:    p.Client.PolicyV1().PodDisruptionBudgets(install.Namespace),
		ConfigMaps: p.Client.CoreV1().ConfigMaps(install.Namespace), ConfigMap: p.Flags.ConfigMapName, Log: p.Log,
	})
	return helperPods{client}
}

// newAdminRunner gives an admin's command the controller's way of running helpers, until ctx ends.
func newAdminRunner(ctx context.Context, client kubernetes.Interface, access *rest.Config, install podspec.Install, version *config.Version, news events.Sink) (task.Runner, error) {
	log := controller.NewLogger(io.Discard, "text", false)
	store, nodes := helperpod.NewStore(client, log, install.Namespace, install.Provisioner), kube.NewNodes(client, log)
	if err := kube.StartOrRefuse(ctx, store.Informer(), nodes.Informer); err != nil {
		return nil, err
	}
	current := func() *config.Version { return version }
	helpers := helperpod.NewClient(store, nodes, install, current, events.To(news, log), options.DefaultHelpersPerNode)
	helpers.Access = access
	return helperPods{helpers}, nil
}
