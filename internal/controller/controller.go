package controller

import (
	"context"
	"sync"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller/archive"
	"local-path-provisioner/internal/controller/backups"
	"local-path-provisioner/internal/controller/capacity"
	"local-path-provisioner/internal/controller/dispatch"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/controller/mover"
	"local-path-provisioner/internal/controller/nodeloss"
	"local-path-provisioner/internal/controller/nodename"
	"local-path-provisioner/internal/controller/provision"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/controller/resize"
	"local-path-provisioner/internal/controller/rollback"
	"local-path-provisioner/internal/controller/schedule"
	"local-path-provisioner/internal/controller/snapshotter"
	"local-path-provisioner/internal/controller/standby"
	"local-path-provisioner/internal/controller/standin"
	"local-path-provisioner/internal/controller/usage"
	"local-path-provisioner/internal/controller/verify"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership/placement"
)

// Helpers does work on nodes, and keeps the record of it.
type Helpers interface {
	task.Runner
	task.Store
	// Informer fills the store.
	Informer() cache.SharedIndexInformer
	// Queued counts the tasks that wait because their node is at its limit.
	Queued() int
	// Attend adds the work of resident helpers to the store, and looks after them until ctx ends.
	Attend(ctx context.Context) (stopped func())
	// Syncers are the resident helpers, as far as they keep standbys.
	Syncers() task.Syncers
}

// Controller holds the parts for one stretch of leadership. Nothing in it outlasts that, so each starts from the cluster alone.
type Controller struct {
	*Process
	Cache        *kube.Cache
	Helpers      Helpers
	Reservations *reservation.Store
	Reserver     provision.Reserver
	Deleter      provision.Deleter
	Rollback     *rollback.Controller
	Dispatcher   *dispatch.Dispatcher

	env loop.Env
}

// New wires the parts together. The cache and the helpers must not have been started.
func New(p *Process, cache *kube.Cache, helpers Helpers) *Controller {
	reservations := reservation.NewStore(cache, helpers)
	placer := placement.New(reservations, helpers, p.Log)
	reservations.Freed = placer.Freed
	var pods *kube.PendingPods
	if p.Flags.WatchPods {
		pods = kube.NewPendingPods(p.Client, p.Log)
	}
	cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		if change.Gone {
			placer.Forget(change.Object.Name)
		}
	})
	env := loop.Env{Client: p.Client, Cache: cache, Config: p.Config.Load, Runner: helpers, Operations: helpers, Events: p.Events, Metrics: p.Metrics, Log: p.Log}
	return &Controller{
		Process: p, Cache: cache, Helpers: helpers, Reservations: reservations, env: env,
		Reserver: provision.Reserver{Env: env, Reservations: reservations, Placer: placer, Imports: provision.WatchImports(helpers), Pods: pods},
		Deleter: provision.Deleter{
			Env: env, Reservations: reservations, Archive: archive.Keeper{Env: env}, AllowQuotas: p.Flags.AllowQuotas,
			Absence: nodeloss.NewAbsence(p.Client, cache.Nodes, p.Flags.NodeGoneGrace),
		},
		Rollback: &rollback.Controller{Env: env, Reservations: reservations, Queue: loop.NewQueue(p.Log)},
		Dispatcher: dispatch.New(cache, helpers, dispatch.Limits{
			Workers: p.Flags.Workers, PerNode: p.Flags.HelpersPerNode, PerDisk: p.Flags.HelperMode == options.ResidentMode,
			ProvisionRetries: p.Flags.ProvisionRetries, DeleteRetries: p.Flags.DeleteRetries,
		}, p.Events, p.Metrics),
	}
}

// Run fills the caches, and then runs the provisioner, the janitor and the other control loops until ctx ends.
func (c *Controller) Run(ctx context.Context, provisioner dispatch.Provisioner, janitor func(context.Context)) {
	c.Metrics.Leader.Set(1)
	defer c.Metrics.Leader.Set(0)
	c.status.await("the first list of claims, volumes, nodes, classes and helper pods")
	defer c.status.ready()

	placer := c.Reserver.Placer
	resizer := resize.Resizer{Env: c.env, Placer: placer}
	lost := &nodeloss.Claims{Env: c.env, Absence: c.Deleter.Absence, AllowRecreate: c.Flags.AllowRecreate}
	moves := &mover.Mover{Env: c.env, Placer: placer, Allowed: c.Flags.MovesAllowed(), AllowQuotas: c.Flags.AllowQuotas}
	verifier := verify.New(c.env, c.Flags.MovesAllowed())
	loops := []func(context.Context){
		c.Dispatcher.Prepare(ctx, c.Client, provisioner), janitor, c.Deleter.Archive.Run, resizer.Run, resizer.RunMetadata, lost.Run, moves.Run, c.retryWhenWorthIt,
		provision.WaitingClones{Env: c.env}.Run,
		standin.Sealer{Env: c.env}.Run, verifier.Run,
	}
	backlog := metrics.Backlog{Oldest: c.Dispatcher.Oldest, Helpers: c.countHelpers}
	surveyor := &usage.Surveyor{Env: c.env, Interval: c.Flags.SurveyInterval, Surveyed: placer.Surveyed, Suspect: verifier.Suspect}
	if c.Cache.CapacityProvisioner != "" {
		publisher := capacity.New(c.env, c.Flags.Namespace, placer)
		loops, surveyor.Bases, backlog.Unplaced = append(loops, publisher.Run), publisher.Bases, publisher.Oldest
	}
	if c.Flags.WatchPods {
		loops = append(loops, nodename.Selector{Env: c.env, Pods: c.Reserver.Pods}.Run)
	}
	collectors := []prometheus.Collector{backlog, moves, verifier}
	keeper := standby.NewKeeper(c.env)
	keeper.Placer, keeper.AllowQuotas, keeper.Grace = placer, c.Flags.AllowQuotas, c.Flags.NodeGoneGrace
	loops = append(loops, keeper.Run)
	if c.Flags.Standby {
		syncs := standby.NewSyncs(c.env, c.Helpers.Syncers(), c.Flags.Namespace)
		watcher := &standby.Watcher{Syncs: syncs, Absence: c.Deleter.Absence, Refused: keeper.Review}
		keeper.Syncs, moves.Standbys = syncs, syncs
		loops, collectors = append(loops, syncs.Run, watcher.Run), append(collectors, syncs)
	}
	if c.Cache.Snapshots != nil {
		scheduler := &schedule.Scheduler{Env: c.env, PerClaim: c.Flags.SnapshotsPerClaim}
		loops, collectors = append(loops, c.snapshotter().Run, scheduler.Run), append(collectors, scheduler)
	}
	if c.Flags.SurveyInterval > 0 {
		loops, collectors = append(loops, surveyor.Run), append(collectors, surveyor)
	}
	if c.Flags.VolumeStats {
		collectors = append(collectors, usage.VolumeStats{Surveyor: surveyor})
	}
	if c.Flags.Backup.On {
		ages := backups.NewCollector(c.env, c.Flags.Backup)
		loops, collectors = append(loops, ages.Run), append(collectors, ages)
	}

	// The loops run even if ctx ends before the caches are filled, since each stops what was started for it.
	err := c.Cache.Start(ctx, c.Helpers.Informer())
	defer c.Helpers.Attend(ctx)()
	if err == nil {
		for _, collector := range collectors {
			c.Metrics.Registry.MustRegister(collector)
			defer c.Metrics.Registry.Unregister(collector)
		}
		c.status.ready()
		c.Log.Info("Watching claims")
	}
	var running sync.WaitGroup
	for _, run := range loops {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
}

func (c *Controller) snapshotter() *snapshotter.Snapshotter {
	// A claim may wait for a snapshot, and so may the delete of a volume.
	c.Cache.Snapshots.OnChange(func(change kube.Change[*snapshotv1.VolumeSnapshot]) {
		c.Dispatcher.Retry(snapshot.Cause(snapshot.Key(change.Object)))
	})
	c.Cache.Snapshots.Contents.OnChange(func(change kube.Change[*snapshotv1.VolumeSnapshotContent]) {
		c.Dispatcher.Retry(snapshot.Cause(snapshot.SnapshotKey(change.Object)))
	})
	return &snapshotter.Snapshotter{
		Env: c.env, Limits: snapshotter.Limits{PerClaim: c.Flags.SnapshotsPerClaim, PauseGap: c.Flags.SnapshotPauseGap},
		Absence: c.Deleter.Absence, DiskChanged: c.Reserver.Placer.Outdate,
	}
}

func (c *Controller) countHelpers() (waiting, running int) {
	waiting = c.Helpers.Queued() + c.Dispatcher.Queued()
	for _, op := range c.Helpers.List(task.Filter{}) {
		switch op.State {
		case task.Running:
			running++
		case task.Waiting, task.Stalled:
			waiting++
		default:
		}
	}
	return waiting, running
}

func (c *Controller) retryWhenWorthIt(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.worthRetrying:
			c.Dispatcher.Retry("")
		}
	}
}
