package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/workload"
)

// gatherWithin is how long the rest of a group is waited for without a word.
const gatherWithin = 10 * time.Second

// takeGroupOf is called for each content of a group. The first that is not taken does the work for all.
// It marks itself as taken last, so that no other takes that work up meanwhile.
func (s *Snapshotter) takeGroupOf(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	object, ok := s.Cache.Snapshots.BoundTo(content)
	if !ok || object.DeletionTimestamp != nil {
		return nil
	}
	g, err := s.groupOf(object)
	if wait := time.Until(content.CreationTimestamp.Add(gatherWithin)); wait > 0 && errors.As(err, new(incompleteError)) {
		s.contents.AddAfter(content.Name, wait)
		return nil
	}
	if err != nil {
		return s.settle(ctx, group{{object, content}}, err)
	}
	pending := slices.DeleteFunc(slices.Clone(g), func(m member) bool { return snapshot.Taken(m.content) })
	switch {
	case len(pending) == 0 || pending[0].content.Name != content.Name:
		return nil
	case len(pending) < len(g):
		return s.settle(ctx, pending, errors.New("the others of its group have been taken without it; delete the group, and make it again"))
	}
	sources, err := s.sourcesOf(ctx, g)
	if err != nil {
		return s.settle(ctx, g, err)
	}
	if hasMoved(g, sources) {
		if left := s.adoptEarlierTry(ctx, g); len(left) < len(g) {
			return nil
		}
	}
	return s.takeInTurn(ctx, g, sources)
}

// settle is for snapshots that cannot be taken now. An earlier try may have taken them, and its controller have died before it knew.
func (s *Snapshotter) settle(ctx context.Context, g group, cause error) error {
	// What is blocked comes here at every change, and was looked for when it was told of this very cause.
	if !errors.As(cause, new(*task.BlockedError)) || snapshot.Failure(g[0].content) != cause.Error() {
		g = s.adoptEarlierTry(ctx, g)
	}
	return s.fail(ctx, cause, g.contents()...)
}

// hasMoved reports whether an earlier try was aimed at another place than the next one will be.
func hasMoved(g group, sources []source) bool {
	for i, m := range g {
		was, err := snapshot.StoredOf(m.content)
		if err == nil && was.Handle() != snapshot.Beside(sources[i].Volume, was.ID).Handle() {
			return true
		}
	}
	return false
}

// adoptEarlierTry returns the members that are still to be taken. What a node that does not answer has is left to `snapshots` to list.
func (s *Snapshotter) adoptEarlierTry(ctx context.Context, g group) (left group) {
	for _, m := range slices.Backward(g) {
		if !s.adopt(ctx, m.content) {
			left = slices.Insert(left, 0, m)
		}
	}
	return left
}

func (s *Snapshotter) adopt(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) (adopted bool) {
	was, err := snapshot.StoredOf(content)
	if err != nil {
		return false
	}
	found, err := s.find(ctx, was)
	if err != nil {
		return false
	}
	if err := s.markTaken(ctx, content, was, found.SnapshotMetadata); err != nil {
		s.Log.WithError(err).WithField("content", content.Name).Warn("Could not record a snapshot that has been taken")
		s.contents.AddAfter(content.Name, firstRetry)
	}
	return true
}

// takeInTurn keeps to the limits.
func (s *Snapshotter) takeInTurn(ctx context.Context, g group, sources []source) error {
	var pvs []string
	for _, one := range sources {
		pvs = append(pvs, one.PV)
	}
	if wait, resting := s.volumes.tryLock(pvs); wait > 0 {
		const message = "the claim's pods have just been paused for another snapshot, and this one waits for the gap between pauses"
		if resting && s.memory.noteTold(g[0].object.UID, message) {
			s.Events.Tell(snapshot.Ref(g[0].object), events.SnapshotDelayed, message)
		}
		s.contents.AddAfter(g[0].content.Name, wait)
		return nil
	}
	var rest time.Duration
	defer func() { s.volumes.unlock(pvs, rest) }()
	if err := s.checkCount(sources); err != nil {
		return s.settle(ctx, g, err)
	}
	begun := time.Now()
	mayHavePaused, err := s.take(ctx, g, sources)
	if mayHavePaused {
		rest = s.PauseGap
	}
	if errors.Is(err, task.ErrSkip) {
		return nil
	}
	if errors.As(err, new(unrecordedError)) {
		return err
	}
	if !errors.As(err, new(*task.BlockedError)) {
		s.Metrics.Observe(task.Snapshot, sources[0].Class, begun, err)
	}
	if err != nil {
		return s.fail(ctx, err, g.contents()...)
	}
	return nil
}

func (s *Snapshotter) checkCount(sources []source) error {
	for _, one := range sources {
		taken := slices.DeleteFunc(s.Cache.Snapshots.OfVolume(one.PV), func(content *snapshotv1.VolumeSnapshotContent) bool { return !snapshot.Taken(content) })
		if len(taken) >= s.PerClaim {
			return task.BlockedOn(one.PV, "claim %s has %d snapshots, which is the most that it may have; delete one, or have the admin raise snapshotsPerClaim",
				one.Claim, len(taken))
		}
	}
	return nil
}

// unrecordedError says that the disk has the snapshots, and that the API server has not been told of all. The next try finds them.
type unrecordedError struct{ error }

// take is one try, with one helper pod.
func (s *Snapshotter) take(ctx context.Context, g group, sources []source) (mayHavePaused bool, err error) {
	work, err := s.taskFor(ctx, sources)
	if err != nil {
		return false, err
	}
	work.About = snapshot.Ref(g[0].object)
	places := make([]snapshot.Stored, len(g))
	for i, m := range g {
		places[i] = snapshot.Beside(sources[i].Volume, sources[i].metadata.ID)
		places[i].TakenBy = work.Subject
		if err := s.notePlace(ctx, m.content, places[i]); err != nil {
			return false, err
		}
	}
	result, err := s.Runner.Run(ctx, work, s.guard(g, sources))
	if err != nil {
		s.tidyAfter(ctx, work, result)
		return result.Started && work.Request.Pause.Possible(), err
	}
	s.DiskChanged(places[0].Node.Name)
	if result.Dropped != "" {
		s.Events.Warn(work.About, events.AttributesDropped, result.Dropped)
	}
	paused := result.Consistency == wire.Paused
	for i, m := range slices.Backward(g) {
		taken := sources[i].metadata
		taken.TakenAt, taken.Moment = result.TakenAt, result.Moment
		if err := kube.IgnoreStale(s.markTaken(ctx, m.content, places[i], taken)); err != nil {
			return paused, unrecordedError{fmt.Errorf("recording a snapshot that has been taken: %w", err)}
		}
	}
	return paused, nil
}

func (s *Snapshotter) taskFor(ctx context.Context, sources []source) (task.Task, error) {
	var volumes []volume.Volume
	var copied []workload.Copied
	var metadata []wire.SnapshotMetadata
	for _, one := range sources {
		volumes, copied, metadata = append(volumes, one.Volume), append(copied, one.Copied), append(metadata, one.metadata)
	}
	pods, err := kube.LivePods(ctx, s.Client, volumes[0].Claim.Namespace)
	if err != nil {
		return task.Task{}, fmt.Errorf("looking for the pods to pause: %w", err)
	}
	pause, err := workload.PauseFor(copied, pods, true)
	return task.ForSnapshots(volumes, metadata).WithPause(pause), err
}

// tidyAfter follows a helper that may have been killed, with its workload frozen or a copy put aside. If this fails too, the next helper on that node does the same.
func (s *Snapshotter) tidyAfter(ctx context.Context, work task.Task, result task.Result) {
	op, there := s.Operations.Get(work.Action, work.Subject)
	if !result.Started || result.Answered || there && !op.State.Ended() || ctx.Err() != nil {
		return
	}
	for _, source := range work.Request.Snapshots {
		_, _ = s.Runner.Run(ctx, task.ForTidy(volume.Volume{Node: work.Volume.Node, Shared: work.Volume.Shared, Base: source.Base}, work.Subject), nil)
	}
}
