package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/switchover"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/moving"
)

// This file has what differs for a move to the volumes' standbys.

const (
	// A standby that cannot be synced for so long counts as one failure of the move.
	failingFor = 30 * time.Second
	// lastSyncWithin bounds the time for which a workload stays down for a last sync.
	lastSyncWithin = 10 * time.Minute
	// A failover that has not ended after so long is no longer taken to be as it was planned.
	heldUpAfter = 30 * time.Second
)

// Standbys is what a move needs of the syncs. Each method takes the name of any PV of a group.
type Standbys interface {
	// Ask has the volumes' node tell how the syncs stand. Unless lastSync is empty, it also asks for a last sync by that name, until the next call.
	// The error is the cause of a sync that fails, on either node.
	Ask(ctx context.Context, pv, lastSync string) (wire.SourceStatus, error)
	// SourceAnswers reports whether the standby's helper can reach the volumes' node.
	SourceAnswers(ctx context.Context, pv string) (bool, error)
}

func asksForStandby(pv *corev1.PersistentVolume) bool {
	text, asked := pv.Annotations[move.AnnRequest]
	if !asked {
		return false
	}
	request, err := move.ParseRequest(text)
	at, ok := volume.StandbyOf(pv)
	return err == nil && ok && (request.Failover || request.HasLastPass() && request.Path == "" && request.Node == at.Copy.Node.Name)
}

// failoverOrMove returns a failover's request as it is or, if the volumes can still be read, as that of a move which loses nothing.
func (m *Mover) failoverOrMove(ctx context.Context, pv *corev1.PersistentVolume, request move.Request) (move.Request, error) {
	if m.Standbys == nil {
		return request, standby.ErrNotAllowed
	}
	at, ok := volume.StandbyOf(pv)
	node, _ := m.Cache.Nodes.Locate(volume.FromPV(pv).Node)
	if !ok || !kube.Ready(node) || groupLacksDisk(m.Cache, at) {
		return request, nil
	}
	// A node counts as Ready for most of a minute after its death.
	answers, err := m.sourceAnswers(ctx, pv.Name)
	if err != nil {
		return request, fmt.Errorf("node %s is Ready, and the standby's helper cannot tell whether it is up: %w", node.Name, err)
	}
	if answers && (request.Node == "" || request.Node == at.Copy.Node.Name) {
		return move.Request{ID: request.ID, Node: at.Copy.Node.Name}, nil
	}
	return request, nil
}

// sourceAnswers waits for a standby's helper that is just starting, as after a power cut of both nodes.
func (m *Mover) sourceAnswers(ctx context.Context, pv string) (answers bool, err error) {
	since := time.Now()
	stopped := kube.Poll(ctx, func() (bool, error) {
		answers, err = m.Standbys.SourceAnswers(ctx, pv)
		return err == nil || time.Since(since) > failingFor, nil
	})
	return answers, errors.Join(err, stopped)
}

func groupLacksDisk(cache *kube.Cache, at volume.Standby) bool {
	return slices.ContainsFunc(cache.SyncedAs(at), func(pv *corev1.PersistentVolume) bool { return volume.DiskStateOf(pv) == volume.Missing })
}

// checkStandbys calls a move off unless each PV still has its target as its standby, and all in one group.
// A standby that was given up just as the move began gets no last sync, and would be promoted without it.
func checkStandbys(m move.Move, pvs []*corev1.PersistentVolume) error {
	first, _ := volume.StandbyOf(pvs[0])
	for i, v := range m.Volumes {
		at, _ := volume.StandbyOf(pvs[i])
		if !at.Prepared || at.Group != first.Group || at.Copy.Path != v.Target.Path || at.Copy.Node.Name != v.Target.Node.Name {
			return failed(fmt.Sprintf("the standby of claim %s has been changed or given up meanwhile; ask again", v.Source.Claim))
		}
	}
	return nil
}

// checkStillDown calls off a failover that has been held up until its source is back. The workload may have run there since, without syncs.
func (r *run) checkStillDown(ctx context.Context) error {
	m := r.State()
	source := m.Volumes[0].Source
	if !m.Failover || time.Since(m.Begun) < heldUpAfter || !r.Cache.Nodes.IsReady(source.Node.Name) {
		return nil
	}
	if pv, ok := r.Cache.Volumes.Get(source.PV); ok {
		if at, _ := volume.StandbyOf(pv); groupLacksDisk(r.Cache, at) {
			return nil
		}
	}
	answers, err := r.standbys.SourceAnswers(ctx, source.PV)
	switch {
	case err != nil:
		return fmt.Errorf("node %s is Ready, and the standby's helper cannot tell whether it is up: %w", source.Node.Name, err)
	case answers:
		return cancelled(fmt.Sprintf("node %s has come back before the failover could be made", source.Node.Name))
	}
	return nil
}

// lost returns the most that a failover loses. The node of one that has been held up may have run again meanwhile.
func (r *run) lost(ctx context.Context) time.Duration {
	m := r.State()
	if !m.Failover || time.Since(m.Begun) < heldUpAfter {
		return m.Lost
	}
	return max(m.Lost, moving.Loss(ctx, r.Client, m))
}

// awaitCaughtUp takes the place of the pre-copy.
func (r *run) awaitCaughtUp(ctx context.Context) error {
	var failing failingSince
	since := time.Now()
	return kube.Poll(ctx, func() (bool, error) {
		m := r.State()
		if err := errors.Join(r.Cache.Nodes.CheckReady(m.Volumes[0].Source.Node.Name), r.Cache.Nodes.CheckReady(m.Node)); err != nil {
			return false, err
		}
		// A workload that cannot be paused makes every sync fail, and its last one is short all the same.
		status, problem := r.standbys.Ask(ctx, m.Volumes[0].Source.PV, "")
		if status.CaughtUp {
			return true, nil
		}
		if problem == nil && time.Since(since) > staleAfter {
			r.Delayed(ctx, "the standby has not caught up with the volume yet; annotation "+standby.AnnBandwidth+" may be slowing it down")
		}
		return false, failing.tooLong(problem, failingFor)
	})
}

// failingSince is the time since which every look has found a problem.
type failingSince struct{ time.Time }

// tooLong returns the problem once it has lasted that long.
func (f *failingSince) tooLong(problem error, limit time.Duration) error {
	switch {
	case problem == nil:
		f.Time = time.Time{}
	case f.IsZero():
		f.Time = time.Now()
	case time.Since(f.Time) > limit:
		return fmt.Errorf("the standby cannot be synced: %w", problem)
	}
	return nil
}

// lastSync takes the place of the last pass.
func (r *run) lastSync(ctx context.Context, fenced switchover.Fences) error {
	if err := r.enterLastPass(ctx, fenced); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, lastSyncWithin, fmt.Errorf("the last sync has not ended within %s", lastSyncWithin))
	defer cancel()
	// No earlier sync is taken for this one: etcd may have gone back, and the workload have run since.
	pv, name := r.State().Volumes[0].Source.PV, rand.String(12)
	var status wire.SourceStatus
	var failing failingSince
	err := kube.Poll(ctx, func() (bool, error) {
		var problem error
		if status, problem = r.standbys.Ask(ctx, pv, name); status.LastSync == name {
			return true, nil
		}
		return false, failing.tooLong(problem, failingFor)
	})
	if err != nil {
		return err
	}
	r.Metrics.MoveBytes.WithLabelValues(string(wire.LastPass)).Add(float64(status.Sent))
	// A sync is counted for the whole group.
	return r.Save(ctx, func(m *move.Move) { m.Volumes[0].Progress.Sent = status.Sent })
}
