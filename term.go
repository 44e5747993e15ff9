package main

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/archive"
	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/dispatch"
	"local-path-provisioner/internal/disposal"
	"local-path-provisioner/internal/footprint"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/metrics"
	"local-path-provisioner/internal/nodeloss"
	"local-path-provisioner/internal/order"
	"local-path-provisioner/internal/placement"
	"local-path-provisioner/internal/reconcile"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/resize"
	"local-path-provisioner/internal/rollback"
	"local-path-provisioner/internal/survey"
)

// term wires the parts for one stretch of leadership. Nothing in it outlasts the term, so each starts from the cluster alone.
type term struct {
	*process
	cache      *cluster.Cache
	ledger     *ledger.Ledger
	helpers    *helperPods
	placer     *placement.Placer
	absence    *nodeloss.Absence
	dispatcher *dispatch.Dispatcher

	loops      []func(context.Context)
	collectors []prometheus.Collector
}

// lead does the controller's work until ctx ends.
func (p *process) lead(ctx context.Context) {
	p.metrics.Leader.Set(1)
	defer p.metrics.Leader.Set(0)
	p.status.Await("the first list of claims, volumes, nodes, classes and helper pods")
	defer p.status.Ready()

	t := p.newTerm(ctx)
	// The loops run even if the term ends before the caches are filled, since each stops what was started for it.
	if t.cache.Start(ctx) == nil {
		for _, collector := range t.collectors {
			p.metrics.Registry.MustRegister(collector)
			defer p.metrics.Registry.Unregister(collector)
		}
		if err := footprint.Trim(); err != nil {
			p.log.WithError(err).Debug("Could not release the memory that starting took")
		}
		p.status.Ready()
		p.log.Info("Watching claims")
	}
	var running sync.WaitGroup
	for _, loop := range t.loops {
		running.Go(func() { loop(ctx) })
	}
	running.Wait()
}

func (p *process) newTerm(ctx context.Context) *term {
	t := &term{process: p, cache: cluster.New(p.client, p.log, p.flags.Namespace, p.flags.ProvisionerName)}
	t.ledger = ledger.New(t.cache)
	t.helpers = newHelperPods(p.client, helperCaches{t.cache.Helpers, t.cache.Nodes}, p.install, p.config.Load, p.flags.HelpersPerNode)
	t.placer = placement.New(t.ledger, t.helpers, p.log)
	t.absence = nodeloss.NewAbsence(p.client, t.cache.Nodes, p.flags.NodeGoneGrace)
	t.dispatcher = dispatch.New(t.cache, dispatch.Limits{
		Workers: p.flags.Workers, PerNode: p.flags.HelpersPerNode,
		ProvisionRetries: p.flags.ProvisionRetries, DeleteRetries: p.flags.DeleteRetries,
	}, p.events, p.metrics)
	t.cache.Nodes.OnChange(func(change cluster.Change[*corev1.Node]) {
		if change.Gone {
			t.placer.Forget(change.Object.Name)
		}
	})
	t.addProvisioning(ctx)
	t.addUpkeep()
	return t
}

func (t *term) addProvisioning(ctx context.Context) {
	janitor := t.newJanitor()
	keeper := archive.Keeper{Client: t.client, Cache: t.cache, Events: t.events, Log: t.log}
	t.dispatcher.Provisioner = &provisioner{
		client: t.client, cache: t.cache, config: t.config.Load, ledger: t.ledger, runner: t.helpers,
		events: t.events, log: t.log, tidy: janitor.queue.Add,
		drafter: order.Drafter{Cache: t.cache, Ledger: t.ledger, Placer: t.placer, Runner: t.helpers},
		disposer: disposal.Disposer{
			Client: t.client, Cache: t.cache, Ledger: t.ledger, Absence: t.absence, Archive: keeper,
			Runner: t.helpers, Events: t.events, Wake: t.dispatcher.WakeVolume, AllowQuotas: t.flags.AllowQuotas,
		},
	}
	t.loops = append(t.loops, t.dispatcher.Prepare(ctx, t.client), janitor.run, keeper.Run, t.retryOnReload)
	t.collectors = append(t.collectors, metrics.Backlog{Oldest: t.dispatcher.Oldest, Helpers: func() (waiting, running int) {
		waiting, running = t.helpers.count()
		return waiting + t.dispatcher.Parked(), running
	}})
}

func (t *term) newJanitor() *janitor {
	j := &janitor{
		cache: t.cache, ledger: t.ledger, pods: t.helpers.pods, metrics: t.metrics, log: t.log,
		queue: reconcile.NewQueue(t.log), traces: map[types.UID]trace{},
	}
	j.rollback = &rollback.Winder{
		Client: t.client, Cache: t.cache, Ledger: t.ledger, Pods: t.helpers.pods, Runner: t.helpers,
		Events: t.events, Metrics: t.metrics, Log: t.log, Queue: reconcile.NewQueue(t.log), Remove: j.remove,
		Freed: func(v record.Volume) {
			t.dispatcher.WakeClaim(v.Claim)
			t.dispatcher.Retry(v.PV)
		},
	}
	return j
}

func (t *term) addUpkeep() {
	resizer := resize.Resizer{Client: t.client, Cache: t.cache, Placer: t.placer, Runner: t.helpers, Events: t.events, Metrics: t.metrics, Log: t.log}
	lost := &nodeloss.Claims{Client: t.client, Cache: t.cache, Absence: t.absence, Events: t.events, Log: t.log, AllowRecreate: t.flags.AllowRecreate}
	t.loops = append(t.loops, resizer.Run, lost.Run)
	if t.flags.SurveyInterval > 0 {
		surveyor := &survey.Surveyor{Interval: t.flags.SurveyInterval, Cache: t.cache, Runner: t.helpers, Events: t.events, Metrics: t.metrics, Log: t.log}
		t.loops, t.collectors = append(t.loops, surveyor.Run), append(t.collectors, surveyor)
	}
}

func (t *term) retryOnReload(ctx context.Context) {
	reloaded, stop := t.reloads.Listen("")
	defer stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-reloaded:
			t.dispatcher.Retry("")
		}
	}
}
