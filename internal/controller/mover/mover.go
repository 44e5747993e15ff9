// Package mover moves volumes to another node or disk. docs/reference/moves.md follows a move through its phases.
//
// Each phase is written to the move's record before its work begins, and can be repeated. So a new controller goes on where the last one stopped.
package mover

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/moving"
	"local-path-provisioner/internal/ownership"
	"local-path-provisioner/internal/ownership/placement"
	"local-path-provisioner/internal/workload"
)

// Mover also runs where moves are not allowed: it then refuses requests, and ends the moves that were begun before.
type Mover struct {
	loop.Env
	Placer               *placement.Placer
	Allowed, AllowQuotas bool
	// Standbys is nil where they are switched off.
	Standbys Standbys

	// admitting has the PVs, or their standbys' groups, whose requests are being planned, by either of two queues.
	admitting sync.Map
}

// Run works until ctx ends.
func (m *Mover) Run(ctx context.Context) {
	requests, urgent, records := loop.NewQueue(m.Log), loop.NewQueue(m.Log), loop.NewQueue(m.Log)
	m.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		pv := change.Object
		if _, asked := pv.Annotations[move.AnnRequest]; asksForStandby(pv) {
			urgent.Add(pv.Name)
		} else if asked || volume.Fenced(pv) {
			requests.Add(pv.Name)
		}
		if source, ok := volume.MoveSource(pv); ok && (change.Old == nil || change.Old.UID != pv.UID || pv.DeletionTimestamp != nil) {
			records.Add(pv.Name)
			requests.Add(source.PV)
			// If this record has been removed by force, the others of its move must go too.
			state, _ := move.Of(pv)
			for _, v := range state.Volumes {
				records.Add(volume.MovePVName(v.Source.PV))
			}
		}
	})
	m.Cache.Claims.OnChange(m.refuseOnClaim)
	var loops sync.WaitGroup
	// One at a time, so that each plan counts the moves before it.
	loops.Go(func() { requests.Run(ctx, 1, m.admitFrom(requests)) })
	// These take no space, so they wait for no plan that measures a disk.
	const urgentWorkers = 8
	loops.Go(func() { urgent.Run(ctx, urgentWorkers, m.admitFrom(urgent)) })
	// A move holds a worker until it ends. The limit on helper pods bounds the work on each node.
	const workers = 128
	loops.Go(func() { records.Run(ctx, workers, m.carryOut) })
	loops.Wait()
}

// admitFrom returns a queue's work. A request waits for the plan of another for its group, since two moves that began at once would each refuse the other.
func (m *Mover) admitFrom(queue loop.Queue) func(context.Context, string) error {
	return func(ctx context.Context, name string) error {
		group := name
		if pv, ok := m.Cache.OurVolume(name); ok {
			at, _ := volume.StandbyOf(pv)
			group = cmp.Or(at.Group, name)
		}
		if _, taken := m.admitting.LoadOrStore(group, true); taken {
			queue.AddAfter(name, 200*time.Millisecond)
			return nil
		}
		defer m.admitting.Delete(group)
		return m.admit(ctx, name)
	}
}

// admit turns a PV's request into a record, or refuses it.
func (m *Mover) admit(ctx context.Context, name string) error {
	pv, ok := m.Cache.OurVolume(name)
	if !ok {
		return nil
	}
	record, moving := m.Cache.MoveOf(name)
	if volume.Fenced(pv) && !moving && !volume.StaysFenced(pv) {
		return m.begin(ctx, unfencing(pv))
	}
	text, asked := pv.Annotations[move.AnnRequest]
	if !asked {
		return nil
	}
	if moving {
		if amended, err := m.amend(ctx, pv, record, text); amended {
			return err
		}
	}
	request, err := move.ParseRequest(text)
	if request.ID == "" {
		request.ID = rand.String(5)
	}
	var plan move.Move
	if err == nil {
		plan, err = m.plan(ctx, pv, request)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if now, ok := m.Cache.Volumes.Get(name); !ok || now.Annotations[move.AnnRequest] != text {
		return nil // It was withdrawn meanwhile.
	}
	if err != nil {
		m.Events.Warn(subjectOf(pv), events.MoveRefused, err.Error())
		return m.answer(ctx, pv, &move.Result{ID: request.ID, Outcome: move.Refused, Message: err.Error()})
	}
	plan.Asked = text
	return m.begin(ctx, plan)
}

func subjectOf(pv *corev1.PersistentVolume) *corev1.ObjectReference {
	if pv.Status.Phase == corev1.VolumeBound {
		return volume.FromPV(pv).Claim.Ref()
	}
	return volume.FromPV(pv).Ref()
}

func (m *Mover) plan(ctx context.Context, pv *corev1.PersistentVolume, request move.Request) (move.Move, error) {
	if !m.Allowed {
		return move.Move{}, move.ErrNotAllowed
	}
	if move.ResultOf(pv).ID == request.ID || pv.Annotations[move.AnnSwitched] == request.ID {
		return move.Move{}, fmt.Errorf("the id %s is that of an earlier move of the volume", request.ID)
	}
	missing, err := kube.Missing(ctx, m.Client, kube.MovePermissions())
	if err == nil && len(missing) > 0 {
		err = fmt.Errorf("the controller may not %s; the chart value allowMove, or deploy/move, grants that", strings.Join(missing, "; "))
	}
	if err != nil {
		return move.Move{}, err
	}
	planner := moving.Planner{
		State: ownership.State{Cache: m.Cache, Operations: m.Operations}, Config: m.Config().Config, Runner: m.Runner, AllowQuotas: m.AllowQuotas,
	}
	if planner.Pods, err = workload.Pods(ctx, m.Client, m.Cache, volume.FromPV(pv).Claim.Namespace); err != nil {
		return move.Move{}, err
	}
	if request.Failover {
		if request, err = m.failoverOrMove(ctx, pv, request); err != nil {
			return move.Move{}, err
		}
	}
	plan, err := planner.Plan(ctx, pv.Name, request)
	if err == nil {
		err = planner.Rehearse(ctx, m.Client, plan)
	}
	if err == nil && plan.ToStandby && m.Standbys == nil {
		err = standby.ErrNotAllowed
	}
	if err == nil && plan.Failover {
		plan.Lost = moving.Loss(ctx, m.Client, plan)
	}
	if err == nil && plan.HasLastPass() && !plan.ToStandby {
		err = m.checkAllocation(ctx, plan)
	}
	if err != nil {
		return plan, err
	}
	return plan, m.forewarn(ctx, &planner, plan)
}

func (m *Mover) checkAllocation(ctx context.Context, plan move.Move) error {
	node, _ := m.Cache.Nodes.Get(plan.Node)
	var targets []volume.Volume
	for _, v := range plan.Volumes {
		targets = append(targets, v.Target)
	}
	return m.Placer.CheckRoomFor(ctx, node, targets)
}

// unfencing returns the move that fixes a fenced PV whose record has been removed by force.
// It raises the epoch on the disk, so that the removed move cannot go on if a restore of etcd brings it back.
func unfencing(pv *corev1.PersistentVolume) move.Move {
	v := volume.FromPV(pv)
	return move.Move{
		Request: move.Request{ID: rand.String(5), Node: v.Node.Name, DataIsThere: true}, Volumes: []move.Volume{{Source: v, Target: v}},
		Phase: move.Undoing, Outcome: move.Cancelled, Message: "no move was keeping its PV fenced; any copy stays as an orphan",
		Doubt: move.MaybePromoted, Unfencing: true,
	}
}

// begin returns once the cache shows the move's records. The others' are made by whoever carries it out.
func (m *Mover) begin(ctx context.Context, plan move.Move) error {
	plan.Begun = time.Now()
	if err := kube.EnsureVolume(ctx, m.Client, plan.Record(plan.Volumes[0], m.Cache.Provisioner)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, v := range plan.Volumes {
		// A move that ends at once may never be seen.
		_ = kube.Poll(ctx, func() (bool, error) { _, seen := m.Cache.MoveOf(v.Source.PV); return seen, nil })
	}
	return nil
}

// answer takes the request off the PV, unless that has changed meanwhile.
func (m *Mover) answer(ctx context.Context, pv *corev1.PersistentVolume, result *move.Result) error {
	annotations := kube.Fields{move.AnnRequest: nil}
	if result != nil {
		annotations[move.AnnResult] = move.Encode(result)
	}
	return kube.PatchVolume(ctx, m.Client, pv.Name, kube.Fields{"resourceVersion": pv.ResourceVersion, "annotations": annotations})
}
