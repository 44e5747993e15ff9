// Package schedule makes and prunes the VolumeSnapshots that the annotation of a claim or its class asks for. Package snapshotter takes them.
package schedule

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/workload"
)

const (
	workers = 4
	// gatherFor lets the changes of one group share a look at its namespace.
	gatherFor = time.Second
	// replaceAfter is how long a scheduled snapshot may fail before it makes way for a new one, whose group is found afresh.
	replaceAfter = 15 * time.Minute
	// remindEvery keeps a warning visible, since events expire after an hour.
	remindEvery = 30 * time.Minute
	// shortLived is the age until which a claim is left alone that has not asked for snapshots itself. Those of a backup tool or a
	// test are gone by then, and nothing would prune their snapshots.
	shortLived = time.Hour
	// mostSkew is how far the clock of an earlier controller may have been ahead of this one's.
	mostSkew = 10 * time.Minute
)

// Scheduler needs the cache to have Snapshots. It is also the prometheus.Collector of each claim's snapshots.
type Scheduler struct {
	loop.Env
	// PerClaim is the most snapshots that a claim may have.
	PerClaim int

	queue loop.Queue
	mu    sync.Mutex
	// seen holds, by PV name, the volumes whose claims have a schedule, or one that cannot be read.
	seen map[string]sighting
}

// sighting is what this controller remembers of a scheduled claim.
type sighting struct {
	since    time.Time
	warnedAt time.Time
	warned   string
	// failures counts the tries in a row that could not create its group's VolumeSnapshots.
	failures int
	retryAt  time.Time
}

// Run works until ctx ends.
func (s *Scheduler) Run(ctx context.Context) {
	s.queue = loop.NewQueue(s.Log)
	s.Cache.Claims.OnChange(func(change kube.Change[*corev1.PersistentVolumeClaim]) {
		if s.asksForSnapshots(change.Object) || change.Old != nil && s.asksForSnapshots(change.Old) {
			s.queue.AddAfter(change.Object.Namespace, gatherFor)
		}
	})
	s.Cache.Classes.OnChange(func(kube.Change[*storagev1.StorageClass]) {
		for _, claim := range s.Cache.Claims.List() {
			if s.asksForSnapshots(claim) {
				s.queue.AddAfter(claim.Namespace, gatherFor)
			}
		}
	})
	s.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		if change.Old != nil {
			return
		}
		if claim, ok := s.Cache.Claim(volume.FromPV(change.Object).Claim); ok && s.asksForSnapshots(claim) {
			s.queue.AddAfter(claim.Namespace, gatherFor)
		}
	})
	s.Cache.Snapshots.OnChange(func(change kube.Change[*snapshotv1.VolumeSnapshot]) { s.wakeFor(change.Object) })
	// The cache may show a content as taken only after the last change of its VolumeSnapshot.
	s.Cache.Snapshots.Contents.OnChange(func(change kube.Change[*snapshotv1.VolumeSnapshotContent]) {
		if object, ok := s.Cache.Snapshots.Get(snapshot.SnapshotKey(change.Object)); ok {
			s.wakeFor(object)
		}
	})
	s.queue.Run(ctx, workers, s.syncNamespace)
}

func (s *Scheduler) wakeFor(object *snapshotv1.VolumeSnapshot) {
	if _, scheduled := snapshot.ScheduledAt(object); scheduled {
		s.queue.AddAfter(object.Namespace, gatherFor)
	}
}

func (s *Scheduler) asksForSnapshots(claim *corev1.PersistentVolumeClaim) bool {
	class, _ := s.Cache.ClassOf(claim)
	return claim.Annotations[volume.AnnSchedule] != "" || class.StorageClass != nil && class.Annotations[volume.AnnSchedule] != ""
}

// claim is one with a volume of ours, and what its own annotation or its class's says.
type claim struct {
	volume.Volume
	schedule snapshot.Schedule
	// unreadable says why there is no schedule, although there is an annotation.
	unreadable error
	// asksItself says that the annotation is its own.
	asksItself bool
	created    time.Time
}

// due returns when its next snapshot is under a schedule, given the times of its good ones.
func (c claim) due(schedule snapshot.Schedule, times []time.Time) time.Time {
	switch {
	case len(times) > 0:
		return schedule.DueAfter(slices.MaxFunc(times, time.Time.Compare))
	case c.asksItself:
		return time.Time{}
	}
	return c.created.Add(schedule.Shortest(shortLived))
}

// claimsIn leaves out those whose annotation is "none", and ephemeral ones that have none. It takes every namespace for metav1.NamespaceAll.
func (s *Scheduler) claimsIn(namespace string) (claims []claim) {
	for _, object := range s.Cache.Claims.List() {
		if namespace != metav1.NamespaceAll && object.Namespace != namespace || object.DeletionTimestamp != nil {
			continue
		}
		pv, ours := s.Cache.OurVolume(object.Spec.VolumeName)
		if record, moving := s.Cache.MoveOf(object.Spec.VolumeName); !ours && moving {
			// Its PV is being replaced. Without it, the rest of its group would be taken alone.
			pv, ours = record, true
		}
		asksItself := strings.TrimSpace(object.Annotations[volume.AnnSchedule]) != ""
		if !ours || kube.IsEphemeral(object) && !asksItself {
			continue
		}
		c := claim{Volume: volume.FromPV(pv), asksItself: asksItself, created: object.CreationTimestamp.Time}
		if source, isRecord := volume.MoveSource(pv); isRecord {
			c.Volume = source
		}
		if node, err := s.Cache.Nodes.Locate(c.Node); err == nil {
			c.Volume = c.On(node)
		}
		class, _ := s.Cache.Classes.Get(c.Class)
		var optsOut bool
		if c.schedule, optsOut, c.unreadable = snapshot.ScheduleOf(object.Annotations, class, s.PerClaim); !optsOut && c.Claim.UID == object.UID {
			claims = append(claims, c)
		}
	}
	slices.SortFunc(claims, func(a, b claim) int { return strings.Compare(a.Claim.String(), b.Claim.String()) })
	return claims
}

func (c claim) scheduled() bool { return len(c.schedule) > 0 || c.unreadable != nil }

func (s *Scheduler) syncNamespace(ctx context.Context, namespace string) error {
	claims := s.claimsIn(namespace)
	if err := s.Cache.Snapshots.Unavailable(); err != nil {
		for _, c := range slices.DeleteFunc(claims, func(c claim) bool { return !c.scheduled() }) {
			s.warn(c, err)
			s.queue.AddAfter(namespace, time.Minute)
		}
		return nil
	}
	if err := s.dropFailed(ctx, namespace); err != nil || !slices.ContainsFunc(claims, claim.scheduled) {
		return err
	}
	pods, err := workload.Pods(ctx, s.Client, s.Cache, namespace)
	if err != nil {
		return err
	}
	for _, members := range workload.Instants(claims, func(c claim) volume.Volume { return c.Volume }, pods) {
		err = errors.Join(err, s.syncGroup(ctx, s.groupOf(members)))
	}
	return err
}

// dropFailed deletes the scheduled snapshots that have not come about in time.
func (s *Scheduler) dropFailed(ctx context.Context, namespace string) (err error) {
	for _, object := range s.Cache.Snapshots.In(namespace) {
		at, scheduled := snapshot.ScheduledAt(object)
		content, ours := s.Cache.ContentOf(object)
		switch {
		case !scheduled || object.DeletionTimestamp != nil || snapshot.SourceClaim(object) == "":
		case ours && (snapshot.Taken(content) || snapshot.Failure(content) == ""):
			// One that has not failed may be a long copy.
		case !ours && !s.isOfOurClass(object):
		case time.Since(at) < replaceAfter:
			s.queue.AddAfter(namespace, time.Until(at.Add(replaceAfter)))
		default:
			err = errors.Join(err, s.Cache.Snapshots.Delete(ctx, object))
		}
	}
	return err
}

func (s *Scheduler) isOfOurClass(object *snapshotv1.VolumeSnapshot) bool {
	class, ok := s.Cache.Snapshots.Classes.Get(ptr.Deref(object.Spec.VolumeSnapshotClassName, ""))
	return ok && s.Cache.ServesDriver(class.Driver)
}

func (s *Scheduler) syncGroup(ctx context.Context, g group) error {
	for _, c := range g.claims {
		if c.unreadable != nil {
			s.warn(c, c.unreadable)
			s.queue.AddAfter(c.Claim.Namespace, remindEvery)
		}
	}
	if len(g.schedule) == 0 {
		return nil
	}
	leader := g.leader()
	if err := g.schedule.Fits(s.PerClaim); err != nil {
		s.warn(leader, fmt.Errorf("the claims of its pod share the rules of them all, and so %w", err))
		s.queue.AddAfter(leader.Claim.Namespace, remindEvery)
		return nil
	}
	for _, object := range g.surplus() {
		if err := s.Cache.Snapshots.Delete(ctx, object); err != nil {
			return err
		}
	}
	if g.pending {
		return nil
	}
	if wait := max(time.Until(g.due()), s.untilRetry(leader)); wait > 0 {
		s.queue.AddAfter(leader.Claim.Namespace, wait)
		return nil
	}
	err := s.create(ctx, g)
	if s.noteTry(leader, err); err != nil {
		s.warn(leader, err)
	}
	return err
}

// untilRetry is needed since a try that gets only some of a group past a quota deletes those, which queues their namespace at once.
func (s *Scheduler) untilRetry(c claim) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Until(s.sight(c.PV).retryAt)
}

func (s *Scheduler) noteTry(c claim, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.sight(c.PV)
	if failure == nil {
		seen.failures = 0
	} else {
		seen.failures, seen.retryAt = seen.failures+1, time.Now().Add(loop.Delay(seen.failures))
	}
	s.seen[c.PV] = seen
}

// create returns once the cache shows the new VolumeSnapshots, so that the next look does not make more.
func (s *Scheduler) create(ctx context.Context, g group) error {
	class, err := s.Cache.DefaultSnapshotClass()
	if err != nil {
		return err
	}
	var names []string
	for _, c := range g.claims {
		names = append(names, c.Claim.Name)
	}
	namespace := g.claims[0].Claim.Namespace
	objects := snapshot.NewScheduled(namespace, class.Name, names, time.Now())
	if err := s.Cache.Snapshots.CreateAll(ctx, objects); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return kube.Poll(ctx, func() (bool, error) {
		_, seen := s.Cache.Snapshots.Get(snapshot.Key(objects[len(objects)-1]))
		return seen, nil
	})
}

func (s *Scheduler) warn(c claim, cause error) {
	message := fmt.Sprintf("no scheduled snapshot is taken: %v", cause)
	s.mu.Lock()
	defer s.mu.Unlock()
	if seen := s.sight(c.PV); seen.warned != message || time.Since(seen.warnedAt) >= remindEvery {
		seen.warned, seen.warnedAt = message, time.Now()
		s.seen[c.PV] = seen
		s.Events.Warn(c.Claim.Ref(), events.SnapshotFailed, message)
	}
}

// sight needs the lock.
func (s *Scheduler) sight(pv string) sighting {
	if s.seen == nil {
		s.seen = map[string]sighting{}
	}
	if _, known := s.seen[pv]; !known {
		s.seen[pv] = sighting{since: time.Now()}
	}
	return s.seen[pv]
}
