package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/moving"
)

const (
	// staleAfter is how old a pre-copy may be when the workload is stopped.
	staleAfter = time.Minute
	// A copy that reads nothing for so long is reported. A last pass is given up after twice that, since its workload is down.
	stalledAfter = 5 * time.Minute
)

// each works on all volumes at once, and stops at the first failure.
func (r *run) each(ctx context.Context, work func(ctx context.Context, i int, v move.Volume) error) error {
	group, ctx := errgroup.WithContext(ctx)
	volumes := r.now().Volumes
	for i, v := range volumes {
		group.Go(func() error {
			err := work(ctx, i, v)
			if err != nil && len(volumes) > 1 {
				// Every claim of the move is told of it.
				return fmt.Errorf("claim %s: %w", v.Source.Claim, err)
			}
			return err
		})
	}
	return group.Wait()
}

// prepare reserves each volume's directories, and makes its target as a new volume would be made.
func (r *run) prepare(ctx context.Context) error {
	m := r.now()
	for _, v := range m.Volumes[1:] {
		if err := kube.EnsureVolume(ctx, r.Client, m.Record(v, r.Cache.Provisioner)); err != nil {
			return err
		}
		record, err := r.Client.CoreV1().PersistentVolumes().Get(ctx, volume.MovePVName(v.Source.PV), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if record.Annotations[move.AnnFirst] != m.Name() {
			return calledOffError{outcome: move.Refused, why: fmt.Sprintf("claim %s is being moved already", v.Source.Claim)}
		}
	}
	if m.DataIsThere {
		return nil
	}
	return r.each(ctx, r.prepareVolume)
}

func (r *run) prepareVolume(ctx context.Context, i int, v move.Volume) error {
	claim, err := r.Client.CoreV1().PersistentVolumeClaims(v.Source.Claim.Namespace).Get(ctx, v.Source.Claim.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	pv, ok := r.Cache.Volumes.Get(v.Source.PV)
	if !ok {
		return errPVGone
	}
	if err := r.recordSource(ctx, i, v.Source.Metadata(volume.OptionsOf(pv), claim.ObjectMeta)); err != nil {
		return err
	}
	// The copy then gives the directory the source's owner and mode, so a pattern that no longer renders is no reason to fail.
	class, _ := moving.Class(r.Cache, v.Source)
	owner, _ := storageclass.Subject{PVName: v.Source.PV, PVC: claim.ObjectMeta}.Owner(class)
	v.Target.LimitID = ""
	result, err := r.Runner.Run(ctx, r.now().Filling(v).Prepare(owner, *v.Target.Metadata(volume.OptionsOf(pv), claim.ObjectMeta)), nil)
	if err == nil && v.Target.EnforceSize && result.LimitID == "" {
		err = fmt.Errorf("the helper did not confirm a limit on %s", v.Target.Where())
	}
	if err != nil {
		return err
	}
	return r.save(ctx, func(m *move.Move) {
		v := &m.Volumes[i]
		v.Prepared, v.Target.LimitID, v.Target.HasMetadata = true, result.LimitID, result.Recorded
	})
}

// recordSource gives a volume its metadata file before it gets a second copy. A disk that takes no more writes is the one
// that most needs leaving, so that goes without.
func (r *run) recordSource(ctx context.Context, i int, metadata *wire.Metadata) error {
	m := r.now()
	v := m.Volumes[i]
	if v.Prepared {
		return nil
	}
	record := task.ForRecord(v.Source, metadata)
	record.Action, record.Subject, record.About = task.Move, m.Subject(v)+"-source", v.Source.Claim.Ref()
	_, err := r.Runner.Run(ctx, record, nil)
	switch {
	case task.Refused(err, wire.Unwritable):
		return nil
	case err != nil || v.Source.HasMetadata:
		return err
	}
	// By this the file is removed with the volume, also if the move is undone.
	if err := r.patch(ctx, v.Source.PV, kube.Fields{"annotations": kube.Fields{volume.AnnMetadata: "true"}}); err != nil {
		return err
	}
	return r.save(ctx, func(m *move.Move) { m.Volumes[i].Source.HasMetadata = true })
}

// preCopy copies while the workload runs, and ends when that may be stopped.
func (r *run) preCopy(ctx context.Context) error {
	if err := r.restore(ctx); err != nil {
		return err
	}
	for m := r.now(); ; {
		if !m.DataIsThere {
			r.tell("copying while the volume is in use")
			transfer := wire.Transfer{Kind: wire.PreCopy, Bandwidth: (m.Bandwidth + int64(len(m.Volumes)) - 1) / int64(len(m.Volumes))}
			if err := r.transfer(ctx, transfer, nil); err != nil {
				return err
			}
		}
		copied := time.Now()
		if err := r.awaitServing(ctx); err != nil {
			return err
		}
		if err := r.awaitBudget(ctx); err != nil {
			return err
		}
		if err := r.checkNodes(m); err != nil {
			return err
		}
		if time.Since(copied) < staleAfter {
			return nil
		}
	}
}

// transfer asks mayBegin, if that is set, with the name of each PV whose helpers are ready.
func (r *run) transfer(ctx context.Context, transfer wire.Transfer, mayBegin func(pv string) bool) error {
	m := r.now()
	return r.each(ctx, func(ctx context.Context, i int, v move.Volume) error {
		copying, giveUp := context.WithCancelCause(ctx)
		defer giveUp(nil)
		var last wire.Progress
		changed := time.Now()
		result, err := r.Runner.Run(copying, m.Filling(v).Transfer(v.Used, transfer), &task.Guard{
			MayBegin: func() bool { return mayBegin == nil || mayBegin(v.Source.PV) },
			Progress: func(progress wire.Progress) {
				r.heard.Store(new(time.Now()))
				if progress != last {
					last, changed = progress, time.Now()
					r.noteProgress(ctx, i, progress)
				}
				stalled := fmt.Errorf("the copy of claim %s has read nothing for minutes; a disk of %s or %s may hang", v.Source.Claim, v.Source.Node, v.Target.Node)
				if idle := time.Since(changed); idle > 2*stalledAfter && transfer.Kind == wire.LastPass {
					giveUp(stalled)
				} else if idle > stalledAfter {
					r.delayed(ctx, stalled.Error())
				}
			},
		})
		if err != nil {
			return cmp.Or(context.Cause(copying), err)
		}
		r.Metrics.MoveBytes.WithLabelValues(string(transfer.Kind)).Add(float64(result.Sent))
		if result.Dropped != "" && transfer.Kind == wire.LastPass {
			r.Events.Warn(v.Source.Claim.Ref(), events.AttributesDropped, result.Dropped)
		}
		return r.save(ctx, func(m *move.Move) {
			p := &m.Volumes[i].Progress
			p.Done, p.Sent, p.Waiting = max(p.Done, cmp.Or(p.Total, v.Used)), result.Sent, ""
		})
	})
}

func (r *run) noteProgress(ctx context.Context, i int, progress wire.Progress) {
	if progress.Key = ""; progress.Pass == 0 && progress.Waiting == "" {
		return
	}
	// The next save that matters fails too.
	_ = r.save(ctx, func(m *move.Move) {
		v := &m.Volumes[i]
		if v.Progress, m.Message = progress, ""; progress.Done > v.Furthest {
			// A long copy over a link that breaks now and then does get there.
			v.Furthest, m.Failures = progress.Done, 0
		}
	})
}

// stopAndCopy fences the PVs, has the pods stop, and makes the last pass.
func (r *run) stopAndCopy(ctx context.Context) error {
	fenced, err := r.swapAll(ctx, fence)
	if err != nil {
		return err
	}
	m := r.now()
	for i, v := range m.Volumes {
		// After the promotion it would be too late to learn this.
		if err := r.tryCreate(ctx, m.Switched(v, fenced[i])); err != nil {
			return err
		}
	}
	if m.DataIsThere {
		err = r.stopPods(ctx, fenced)
	} else {
		err = r.lastPass(ctx, fenced)
	}
	if err != nil {
		return err
	}
	// A last pass counts only for the fences that stood when it began.
	if now, err := r.swapAll(ctx, fence); err != nil || uidsOf(now) != uidsOf(fenced) {
		return errors.Join(err, errors.New("a PV was replaced during the last pass"))
	}
	r.madeLastPass = true
	return r.save(ctx, func(m *move.Move) { m.Fences = uidsOf(fenced) })
}

func (r *run) lastPass(ctx context.Context, fenced []*corev1.PersistentVolume) (err error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	var bounding sync.WaitGroup
	bounding.Go(func() { giveUp(r.boundLastPass(ctx)) })
	defer bounding.Wait()
	defer giveUp(nil)
	// No earlier helper's result is taken for this one's: etcd may have gone back to it, and the workload have run since.
	last := wire.Transfer{Kind: wire.LastPass, Round: rand.String(12)}
	if !r.now().NoEvict {
		err = r.evictAndCopy(ctx, fenced, last)
	} else if err = r.stopPods(ctx, fenced); err == nil {
		err = r.transfer(ctx, last, nil)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// evictAndCopy starts the helpers before it evicts, so that their start adds nothing to the downtime, and their failure causes none.
func (r *run) evictAndCopy(ctx context.Context, fenced []*corev1.PersistentVolume, last wire.Transfer) error {
	var stopped atomic.Bool
	var ready sync.Map
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return r.transfer(ctx, last, func(pv string) bool {
			ready.Store(pv, true)
			return stopped.Load()
		})
	})
	group.Go(func() error {
		since, resumed := time.Now(), r.now().Phase == move.LastPass
		err := poll(ctx, func() (bool, error) {
			count := 0
			for range ready.Range {
				count++
			}
			if count < len(fenced) && time.Since(since) > quietFor {
				return false, task.BlockedOn(r.now().Node, "the helper pods for the last pass have not all started within %s", quietFor)
			}
			return count == len(fenced) || resumed, nil
		})
		if err == nil {
			err = r.stopPods(ctx, fenced)
		}
		stopped.Store(err == nil)
		return err
	})
	return group.Wait()
}

func uidsOf(pvs []*corev1.PersistentVolume) (uids string) {
	for _, pv := range pvs {
		uids += string(pv.UID) + " "
	}
	return uids
}

// stopHelpers does not wait. A helper that has not ended keeps its directory from being destroyed.
func (r *run) stopHelpers(ctx context.Context) (err error) {
	m := r.now()
	for _, v := range m.Volumes {
		for _, op := range r.Operations.List(task.Filter{Subject: m.Subject(v)}) {
			if op.State.Ended() || op.Action == task.Send {
				err = errors.Join(err, r.Operations.Forget(ctx, op))
			} else {
				err = errors.Join(err, r.Operations.Cancel(ctx, op))
			}
		}
	}
	return err
}
