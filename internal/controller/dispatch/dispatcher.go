package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// Provisioner makes and deletes volumes.
type Provisioner interface {
	// Wants reports whether Provision has anything to do for a claim of our class.
	Wants(*corev1.PersistentVolumeClaim) bool
	Provision(context.Context, controller.ProvisionOptions) (*corev1.PersistentVolume, error)
	// Refused hears that a PV from Provision will never be stored, and that its claim has no use for it.
	Refused(pv string)
	Delete(context.Context, *corev1.PersistentVolume) error
}

// With either, Kubernetes hands a claim to its provisioner.
const (
	annProvisioner     = "volume.kubernetes.io/storage-provisioner"
	annBetaProvisioner = "volume.beta.kubernetes.io/storage-provisioner"
)

// Limits bound the work that goes on at once, and how often it is tried.
type Limits struct {
	Workers, PerNode                int
	ProvisionRetries, DeleteRetries int
	// PerDisk says that PerNode holds for each base path of a node, as it does in a resident helper.
	PerDisk bool
}

// Dispatcher stands between the library and a Provisioner.
type Dispatcher struct {
	provisioner Provisioner

	cache   *kube.Cache
	limits  Limits
	events  events.Recorder
	metrics *metrics.Metrics

	claims, volumes  *lentInformer
	creates, deletes *backlog
	workers          workers
}

// New returns a dispatcher that wakes failed work as soon as the cache shows that its cause may have passed.
func New(c *kube.Cache, operations task.Store, limits Limits, recorder events.Recorder, m *metrics.Metrics) *Dispatcher {
	d := &Dispatcher{
		cache: c, limits: limits, events: recorder, metrics: m,
		claims:  &lentInformer{SharedIndexInformer: c.Claims.Informer},
		volumes: &lentInformer{SharedIndexInformer: c.Volumes.Informer},
	}
	d.creates, d.deletes = newBacklog(d.claims.wake, limits.ProvisionRetries, recorder), newBacklog(d.volumes.wake, limits.DeleteRetries, recorder)
	d.watchCauses(operations)
	return d
}

// route leaves other nodes at least half of the workers. Copies and teardowns, which may take hours,
// together leave a part of a node's helpers to plain creates.
func (d *Dispatcher) route(kind, node string, eighths int) route {
	limit := d.limits.Workers / 2
	if node != "" {
		limit = min(limit, d.limits.PerNode*eighths/8)
	}
	return route{queue: kind + "/" + node, limit: max(limit, 1)}
}

func (d *Dispatcher) claimRoute(claim *corev1.PersistentVolumeClaim) route {
	node := claim.Annotations[volume.AnnSelectedNode]
	if key := volume.CloneSource(claim); key != "" {
		if source, ok := d.cache.Claims.Get(key); ok {
			if pv, ok := d.cache.Volumes.Get(source.Spec.VolumeName); ok {
				node = volume.FromPV(pv).Node.String()
			}
		}
		return d.route("copy", node, 1)
	}
	if d.limits.PerDisk {
		// The base path is not chosen yet, so each class has a queue, with room for several disks.
		return d.route("create/"+util.GetPersistentVolumeClaimClass(claim), node, 24)
	}
	return d.route("create", node, 8)
}

// quietFor is how long a create or a delete is queued before an event says so. A burst is over by then.
const quietFor = 2 * time.Minute

func (d *Dispatcher) claimTicket(claim *corev1.PersistentVolumeClaim) ticket {
	t := ticket{
		key: claimKey(claim), route: d.claimRoute(claim), made: claim.CreationTimestamp.Time,
		object: claim, ahead: "other volumes of its node to be made", quietFor: quietFor,
	}
	if volume.CloneSource(claim) != "" {
		t.ahead, t.quietFor = "another copy on its node to end", 0
	}
	return t
}

func (d *Dispatcher) volumeTicket(pv *corev1.PersistentVolume) ticket {
	v, kind := volume.FromPV(pv), "delete"
	if d.limits.PerDisk {
		kind += v.Root()
	}
	return ticket{
		key: pv.Name, route: d.route(kind, v.Node.String(), 6), made: pv.CreationTimestamp.Time,
		object: pv, ahead: "other volumes of its node to be deleted", quietFor: quietFor,
	}
}

func claimKey(claim *corev1.PersistentVolumeClaim) string {
	return cache.MetaObjectToName(claim).String()
}

// ShouldProvision implements controller.Qualifier. The library asks it of every unbound claim, before it raises any event.
func (d *Dispatcher) ShouldProvision(ctx context.Context, claim *corev1.PersistentVolumeClaim) bool {
	if ctx.Err() != nil || !d.provisioner.Wants(claim) {
		d.creates.setAside(claimKey(claim))
		return false
	}
	// The library skips these, so they must not hold up a queue.
	_, stored := d.cache.Volumes.Get(volume.PVName(claim))
	if stored || claim.Annotations[annProvisioner] == "" && claim.Annotations[annBetaProvisioner] == "" {
		return false
	}
	return d.creates.offer(d.claimTicket(claim))
}

// SupportsBlock implements controller.BlockProvisioner, so that the refusal is ours to word.
func (d *Dispatcher) SupportsBlock(context.Context) bool { return true }

// Provision implements controller.Provisioner.
func (d *Dispatcher) Provision(ctx context.Context, options controller.ProvisionOptions) (*corev1.PersistentVolume, controller.ProvisioningState, error) {
	var pv *corev1.PersistentVolume
	claim := options.PVC
	err := d.try(ctx, operation{
		action: task.Create, backlog: d.creates, ticket: d.claimTicket(claim),
		class: options.StorageClass.Name, node: claim.Annotations[volume.AnnSelectedNode], reason: events.ProvisioningFailed,
	}, func() (err error) {
		pv, err = d.provisioner.Provision(ctx, options)
		return err
	})
	if errors.As(err, &task.RescheduleError{}) {
		return nil, controller.ProvisioningReschedule, err
	}
	return pv, controller.ProvisioningFinished, err
}

// ShouldDelete implements controller.DeletionGuard. The library asks it of every PV of ours.
func (d *Dispatcher) ShouldDelete(_ context.Context, pv *corev1.PersistentVolume) bool {
	if volume.Unclaimed(pv) {
		d.events.Warn(pv, events.VolumeFailedDelete, "no claim released this PV, so its data is not wiped and it stays; "+
			"set its reclaim policy to Retain to let it go without its data being touched")
	}
	return volume.AwaitsDeletion(pv) && d.deletes.offer(d.volumeTicket(pv))
}

// Delete implements controller.Provisioner.
func (d *Dispatcher) Delete(ctx context.Context, pv *corev1.PersistentVolume) error {
	return d.try(ctx, operation{
		action: task.Delete, backlog: d.deletes, ticket: d.volumeTicket(pv),
		class: pv.Spec.StorageClassName, reason: events.VolumeFailedDelete,
	}, func() error { return d.provisioner.Delete(ctx, pv) })
}

type operation struct {
	action  task.Action
	backlog *backlog
	ticket  ticket

	class, node, reason string
}

func (d *Dispatcher) try(ctx context.Context, op operation, work func() error) error {
	if !d.workers.enter(ctx) {
		return &controller.IgnoredError{Reason: "stopping"}
	}
	defer d.workers.Done()
	leave, ok := op.backlog.enter(op.ticket)
	if !ok {
		return &controller.IgnoredError{Reason: "queued on its node"}
	}
	defer leave()

	start := time.Now()
	err := work()
	if err != nil && (errors.Is(err, task.ErrSkip) || ctx.Err() != nil) {
		return &controller.IgnoredError{Reason: err.Error()}
	}
	d.metrics.Observe(op.action, op.class, start, err)
	if err == nil {
		return nil
	}
	causes := []string{op.node}
	if blocked, ok := errors.AsType[*task.BlockedError](err); ok {
		causes = append(causes, blocked.On)
		if blocked.RetryIn > 0 {
			time.AfterFunc(blocked.RetryIn, func() { op.backlog.hurry(op.ticket.key) })
		}
	}
	news, exhausted := op.backlog.fail(op.ticket.key, err, causes...)
	if exhausted {
		err = fmt.Errorf("%w; the retries are used up, so the next try is in %s", err, afterGivingUp)
	}
	if news {
		d.events.Warn(op.ticket.object, op.reason, err.Error())
	}
	return err
}

// Queued counts the operations that wait because their node is at its limit.
func (d *Dispatcher) Queued() int { return d.creates.queues.waiting() + d.deletes.queues.waiting() }

// Oldest returns the age of the oldest unfinished create or delete.
func (d *Dispatcher) Oldest(action task.Action) time.Duration {
	d.prune()
	if action == task.Create {
		return d.creates.oldest()
	}
	return d.deletes.oldest()
}

// prune drops the entries that a worker made just as their objects went.
func (d *Dispatcher) prune() {
	d.creates.prune(func(key string) bool {
		claim, ok := d.cache.Claims.Get(key)
		return ok && claim.Spec.VolumeName == ""
	})
	d.deletes.prune(func(key string) bool {
		pv, ok := d.cache.Volumes.Get(key)
		return ok && volume.Reclaimable(pv)
	})
}
