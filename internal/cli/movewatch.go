package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// tracked is a move that has been asked for, as this command last saw it.
type tracked struct {
	move.Move
	// pv has the request, and then the result. Its claim is the first of claims.
	pv     string
	claims []string
	// begun says that the controller has made the record.
	begun  bool
	result *move.Result
	// earlier is the result that the PV had before this move, which tells the two apart if the request has no ID.
	earlier move.Result
	// pass is the first sight of the present pass, from which its rate is taken.
	pass struct {
		phase  move.Phase
		number int
		done   int64
		at     time.Time
	}
}

// trackedIn returns the move that a PV is part of, or nil.
func trackedIn(cache *kube.Cache, name string) *tracked {
	if record, ok := cache.MoveOf(name); ok {
		if first, ok := cache.Volumes.Get(record.Annotations[move.AnnFirst]); ok {
			if m, err := move.Of(first); err == nil {
				return &tracked{Move: m, pv: m.Volumes[0].Source.PV, claims: claimsOfMove(m), begun: true}
			}
		}
	}
	if pv, ok := cache.Volumes.Get(name); ok {
		if request, err := move.ParseRequest(pv.Annotations[move.AnnRequest]); err == nil {
			pvs := append([]string{name}, slices.Sorted(maps.Keys(request.With))...)
			return &tracked{Move: move.Move{Request: request}, pv: name, claims: claimsOfPVs(cache, pvs), earlier: move.ResultOf(pv)}
		}
	}
	return nil
}

func claimsOfMove(m move.Move) (claims []string) {
	for _, v := range m.Volumes {
		claims = append(claims, v.Source.Claim.String())
	}
	return claims
}

func claimsOfPVs(cache *kube.Cache, names []string) (claims []string) {
	for _, name := range names {
		if pv, ok := cache.Volumes.Get(name); ok {
			claims = append(claims, volume.FromPV(pv).Claim.String())
		}
	}
	return claims
}

// label names all claims of the move, since what holds it up or ends it may be due to any of them.
func (t *tracked) label() string { return strings.Join(t.claims, ", ") }

func (s *session) annotateRequest(ctx context.Context, pv string, request any) error {
	return kube.Patch(ctx, s.Client.CoreV1().PersistentVolumes().Patch, pv, kube.Fields{"metadata": kube.Fields{"annotations": kube.Fields{move.AnnRequest: request}}})
}

// ask names every volume and its place, so that the controller does what the plan showed.
func (s *session) ask(ctx context.Context, plan move.Move) (*tracked, error) {
	first, request := plan.Volumes[0], plan.Request
	request.ID, request.Path, request.With = rand.String(5), requestedPath(plan, first), map[string]string{}
	for _, v := range plan.Volumes[1:] {
		request.With[v.Source.PV] = requestedPath(plan, v)
	}
	t := &tracked{Move: move.Move{Request: request}, pv: first.Source.PV, claims: claimsOfMove(plan)}
	return t, s.annotateRequest(ctx, t.pv, move.Encode(request))
}

// requestedPath is the target's base. A copy that is promoted goes by its own path, since one base may hold several.
// A standby goes by its node alone, which puts the request ahead of those that have to measure a disk.
func requestedPath(plan move.Move, v move.Volume) string {
	switch {
	case plan.Promote:
		return cmp.Or(v.Archived, v.Target.Path)
	case plan.ToStandby:
		return ""
	}
	return v.Target.Base
}

// refresh reads the PV before the record: the record is made before the request goes, and goes after the result is written.
func (t *tracked) refresh(ctx context.Context, s *session) error {
	pvs := s.Client.CoreV1().PersistentVolumes()
	pv, pvErr := pvs.Get(ctx, t.pv, metav1.GetOptions{})
	record, err := pvs.Get(ctx, volume.MovePVName(t.pv), metav1.GetOptions{})
	if err == nil {
		m, err := move.Of(record)
		if err == nil && cmp.Or(t.ID, m.ID) == m.ID {
			t.update(s, m)
		}
		return nil
	}
	if !apierrors.IsNotFound(err) {
		return err
	}
	if pvErr == nil && pv.Annotations[move.AnnRequest] != "" && !t.begun {
		return nil
	}
	pv, err = pvs.Get(ctx, t.pv, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		t.result = &move.Result{Outcome: move.Failed, Message: "its PV is gone"}
		return nil
	}
	if err != nil {
		return err
	}
	result := move.ResultOf(pv)
	if result == t.earlier || cmp.Or(t.ID, result.ID) != result.ID {
		result = move.Result{Outcome: move.Cancelled, Message: "the request was withdrawn"}
	}
	t.result = &result
	return nil
}

var phaseNames = map[move.Phase]string{
	"":             "waiting for the controller",
	move.Preparing: "making the new directory",
	move.Copying:   "copying while the workload runs",
	move.Stopping:  "stopping the workload",
	move.LastPass:  "copying the last changes",
	move.Promoting: "marking the new directory as the volume",
	move.Switching: "switching to the new directory",
	move.Undoing:   "undoing the move",
}

// standbyPhaseNames has those that differ where the target is a standby.
var standbyPhaseNames = map[move.Phase]string{
	move.Preparing: "checking the standby",
	move.Copying:   "checking the standby",
	move.LastPass:  "syncing the last changes",
	move.Promoting: "marking the standby as the volume",
	move.Switching: "switching to the standby",
}

// doing words the present phase.
func (t *tracked) doing() string {
	switch {
	case t.RollsBack() && t.Phase == move.Copying:
		return "filling it from the snapshot while the workload runs"
	case !t.HasLastPass() && t.Phase == move.LastPass:
		return "the workload has stopped"
	case t.ToStandby && t.Phase == move.Copying && !t.Failover:
		return "waiting for the standby to be up to date"
	case t.ToStandby && standbyPhaseNames[t.Phase] != "":
		return standbyPhaseNames[t.Phase]
	}
	return phaseNames[t.Phase]
}

func (t *tracked) update(s *session, m move.Move) {
	t.claims = claimsOfMove(m)
	was, did := t.Move, t.doing()
	t.Move, t.begun = m, true
	if t.doing() != did {
		s.Note("%s: %s", t.label(), t.doing())
	}
	if m.Message != was.Message && m.Message != "" {
		s.Note("%s: %s", t.label(), printable(m.Message))
	}
	if p := m.Progress(); t.pass.phase != m.Phase || t.pass.number != p.Pass || p.Done < t.pass.done {
		t.pass.phase, t.pass.number, t.pass.done, t.pass.at = m.Phase, p.Pass, p.Done, time.Now()
	}
}

func (t *tracked) status() string {
	p := t.Progress()
	switch {
	case p.Waiting != "":
		return t.label() + ": still in use on its node"
	case t.Phase != move.Copying && t.Phase != move.LastPass || p.Pass == 0:
		return t.label() + ": " + t.doing()
	case p.MostlyFiles():
		return fmt.Sprintf("%s: pass %d %s %d/%d files", t.label(), p.Pass, bar(p.Files, p.TotalFiles), p.Files, p.TotalFiles)
	}
	rate := float64(p.Done-t.pass.done) / time.Since(t.pass.at).Seconds()
	return fmt.Sprintf("%s: pass %d %s", t.label(), p.Pass, describeProgress(p.Done, p.Total, rate))
}

// carryOut asks for the plans, so many at a time, and follows them and the moves that had begun before.
func (s *session) carryOut(ctx context.Context, running []*tracked, plans []move.Move, atOnce int, wait bool) error {
	var failures []error
	err := s.follow(ctx, running, func(running []*tracked) ([]*tracked, error) {
		running = slices.DeleteFunc(running, func(t *tracked) bool {
			switch {
			case t.result == nil && !wait && t.begun:
				s.say("%s: the move has begun", t.label())
			case t.result == nil:
				return false
			case t.result.Outcome == move.Moved:
				s.sayMoved(t)
			default:
				failures = append(failures, t.failure())
			}
			return true
		})
		for ; len(plans) > 0 && len(running) < atOnce; plans = plans[1:] {
			t, err := s.ask(ctx, plans[0])
			if err != nil {
				return running, err
			}
			running = append(running, t)
		}
		return running, nil
	})
	return errors.Join(append(failures, err)...)
}

func (s *session) sayMoved(t *tracked) {
	s.say("%s: %s", t.claims[0], printable(t.result.Message))
	for _, v := range t.Volumes[min(1, len(t.Volumes)):] {
		if v.Snapshot != nil {
			s.say("%s: the volume is back at %s, in %s", v.Source.Claim, v.Chosen, printable(v.Target.Where()))
		} else {
			s.say("%s: the volume is now at %s", v.Source.Claim, printable(v.Target.Where()))
		}
	}
}

func (t *tracked) failure() error {
	return fmt.Errorf("%s: %s: %s", t.label(), strings.ToLower(string(t.result.Outcome)), printable(t.result.Message))
}

// follow shows the moves' progress, until next leaves none to follow.
func (s *session) follow(ctx context.Context, running []*tracked, next func([]*tracked) ([]*tracked, error)) (err error) {
	var status atomic.Value
	status.Store("")
	done := s.Busy(func() string { return status.Load().(string) })
	defer done()
	for ticks := 0; ; ticks++ {
		running, err = next(running)
		if err != nil || len(running) == 0 {
			return err
		}
		if kube.Pause(ctx, 500*time.Millisecond) != nil {
			return errors.New("interrupted; the moves that have begun go on: run this command again to watch them, or `move --cancel` to end one")
		}
		for i, t := range running {
			// A move outlasts a restart of the API server, and so does its watcher.
			text := t.label() + ": cannot reach the API server"
			err := t.refresh(ctx, s)
			if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
				return err
			}
			if err == nil {
				text = t.status()
			}
			// The one line shows each move in turn.
			if i == ticks/6%len(running) {
				status.Store(text)
			}
		}
	}
}

// callOff withdraws a move's request, and cancels the move if that has begun.
func (s *session) callOff(ctx context.Context, t *tracked) error {
	if !t.begun {
		if err := s.annotateRequest(ctx, t.pv, nil); err != nil {
			return err
		}
	}
	return s.deleteRecord(ctx, t)
}

func (s *session) deleteRecord(ctx context.Context, t *tracked) error {
	return kube.IgnoreNotFound(s.Client.CoreV1().PersistentVolumes().Delete(ctx, volume.MovePVName(t.pv), metav1.DeleteOptions{}))
}

func (s *session) cancelMoves(ctx context.Context, moves []*tracked, wait bool) error {
	var late []error
	for _, t := range moves {
		if err := s.callOff(ctx, t); err != nil {
			return err
		}
	}
	if !wait {
		for _, t := range moves {
			s.say("%s: the move is being cancelled, unless it is too late for that", t.label())
		}
		return nil
	}
	err := s.follow(ctx, moves, func(running []*tracked) (left []*tracked, err error) {
		for _, t := range running {
			switch {
			case t.result == nil:
				// The controller may have made the record just as the request was withdrawn.
				left, err = append(left, t), errors.Join(err, s.deleteRecord(ctx, t))
			case t.result.Outcome == move.Moved:
				late = append(late, fmt.Errorf("%s: too late to cancel: %s", t.label(), printable(t.result.Message)))
			case t.result.Outcome == move.Cancelled:
				s.say("%s: cancelled: %s", t.label(), printable(t.result.Message))
			default:
				s.say("%s: cancelled, though it was ending by itself: %s", t.label(), printable(t.result.Message))
			}
		}
		return left, err
	})
	return errors.Join(append(late, err)...)
}
