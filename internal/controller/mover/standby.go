package mover

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/switchover"
	"local-path-provisioner/internal/kube"
)

// This file has what differs for a move to the volumes' standbys.

const (
	// A standby that cannot be synced for so long counts as one failure of the move.
	failingFor = 30 * time.Second
	// lastSyncWithin bounds the time for which a workload stays down for a last sync.
	lastSyncWithin = 10 * time.Minute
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
	if !ok || !kube.Ready(node) || m.groupLacksDisk(at.Group) {
		return request, nil
	}
	// A node counts as Ready for most of a minute after its death.
	answers, err := m.Standbys.SourceAnswers(ctx, pv.Name)
	if err != nil {
		return request, fmt.Errorf("node %s is Ready, and the standby's helper cannot tell whether it is up: %w", node.Name, err)
	}
	if answers && (request.Node == "" || request.Node == at.Copy.Node.Name) {
		return move.Request{ID: request.ID, Node: at.Copy.Node.Name}, nil
	}
	return request, nil
}

func (m *Mover) groupLacksDisk(group string) bool {
	for _, pv := range m.Cache.WithStandby() {
		if at, _ := volume.StandbyOf(pv); at.Group == group && volume.DiskStateOf(pv) == volume.Missing {
			return true
		}
	}
	return false
}

// awaitCaughtUp takes the place of the pre-copy.
func (r *run) awaitCaughtUp(ctx context.Context) error {
	var failing failingSince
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
