package mover

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

const (
	switchOverRequest = "node: b"
	failoverRequest   = "failover: true"
)

// syncs plays the resident helpers of a world whose claims have their standbys on b. Its fields need the world's lock.
type syncs struct {
	*world
	// behind keeps the standbys from catching up, and silent has a not answer.
	behind, silent bool
	// lastSyncErr is why last syncs fail, and reachErr why b cannot try a.
	lastSyncErr, reachErr error
	// instant is that of the standbys.
	instant time.Time
}

func withStandbys(t *testing.T, request string, test func(*syncs)) {
	t.Helper()
	inWorld(t, func(w *world) {
		s := &syncs{world: w, instant: time.Now().Add(-7500 * time.Millisecond)}
		w.standbys = s
		for _, name := range claims {
			standby := kubetest.Standby(kubetest.Volume(name, "a", name), "b", "pvc-data")
			s.editPV("pvc-"+name, func(pv *corev1.PersistentVolume) { kubetest.WithStandby(pv, standby) })
			w.copies["pvc-"+name] = w.version
			w.onB = append(w.onB, wire.FoundCopy{Dir: name, PV: "pvc-" + name, Standing: wire.Standing{Role: wire.Standby, ReadAt: s.instant}})
		}
		s.editPV("pvc-data", func(pv *corev1.PersistentVolume) { pv.Annotations[move.AnnRequest] = request })
		test(s)
	})
}

func (s *syncs) editPV(name string, edit func(*corev1.PersistentVolume)) {
	pv := s.pv(name)
	edit(pv)
	s.must(s.client.Tracker().Update(pvResource, pv, ""))
}

func (s *syncs) setSourceReady(ready bool) {
	node := kubetest.Node("a", "a")
	if !ready {
		node.Status.Conditions = nil
	}
	s.must(s.client.Tracker().Update(nodeResource, node, ""))
}

func (s *syncs) Ask(_ context.Context, pv, lastSync string) (wire.SourceStatus, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := wire.SourceStatus{CaughtUp: !s.behind, LastSync: "that of an earlier move"}
	switch {
	case lastSync == "":
		return status, nil
	case s.pod() != nil:
		s.Error("a last sync is asked for while the pod runs")
	case s.lastSyncErr != nil:
		return status, s.lastSyncErr
	}
	asked, _ := volume.StandbyOf(s.pv(pv))
	for name := range s.copies {
		if at, _ := volume.StandbyOf(s.pv(name)); at.Group == asked.Group && at.Copy.Node.Name == "b" {
			s.copies[name] = s.version
		}
	}
	status.LastSync = lastSync
	return status, nil
}

func (s *syncs) SourceAnswers(context.Context, string) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.silent, s.reachErr
}

// ending says where the claims, their standbys and their pod are, and what other PVs there are. It is long if the claims differ.
func (s *syncs) ending() string {
	list, err := s.client.Tracker().List(pvResource, corev1.SchemeGroupVersion.WithKind("PersistentVolume"), "")
	s.must(err)
	of := map[string]string{}
	for _, pv := range list.(*corev1.PersistentVolumeList).Items {
		v := volume.FromPV(&pv)
		standby, _ := volume.StandbyOf(&pv)
		switch {
		case v.Of == "" && !volume.Fenced(&pv) && pv.Annotations[move.AnnRequest] == "":
			of[v.PV] = fmt.Sprintf("on %s, standby on %q", v.Node.Name, standby.Copy.Node.Name) + of[v.PV]
		case v.Archive && v.ArchiveFor == 0:
			of[v.Of] += ", kept on " + v.Node.Name
		default:
			of[v.Owner()] += ", and PV " + pv.Name
		}
	}
	if pod := s.pod(); pod == nil || of["pvc-data"] != of["pvc-wal"] || !strings.HasPrefix(of["pvc-data"], "on "+pod.Spec.NodeName) {
		return fmt.Sprintf("%q, with the pod %v", of, pod)
	}
	return of["pvc-data"]
}

const (
	asBefore     = `on a, standby on "b"`
	switchedOver = `on b, standby on "a"`
	failedOver   = `on b, standby on "", kept on a`
)

func (s *syncs) want(ending string, outcome move.Outcome, message string) {
	s.Helper()
	if got, result := s.ending(), move.ResultOf(s.pv("pvc-data")); got != ending || result.Outcome != outcome || !strings.Contains(result.Message, message) {
		s.Errorf("it ended %s, with %+v; want %s, and %s with %q", got, result, ending, outcome, message)
	}
}

// crashEverywhere has the controller die after each of its writes, and the next one find the move as it is, or cancelled.
func crashEverywhere(t *testing.T, request, ending string, prepare func(*syncs)) {
	t.Helper()
	var writes int
	withStandbys(t, request, func(s *syncs) {
		prepare(s)
		s.run(0)
		s.want(ending, move.Moved, "")
		writes = s.writes
	})
	for last := 1; last < writes; last++ {
		t.Run(fmt.Sprint("after write ", last), func(t *testing.T) {
			withStandbys(t, request, func(s *syncs) {
				prepare(s)
				s.run(last)
				s.stop()
				cancel := last%2 == 0
				if cancel {
					_ = s.deletePV(volume.MovePVName("pvc-data"))
				}
				if s.run(0); cancel && move.ResultOf(s.pv("pvc-data")).Outcome == move.Cancelled {
					s.want(asBefore, move.Cancelled, "")
				} else {
					s.want(ending, move.Moved, "")
				}
			})
		})
	}
}

func TestSwitchOverEndsWellWhereverTheControllerDies(t *testing.T) {
	crashEverywhere(t, switchOverRequest, switchedOver, func(*syncs) {})
}

func TestFailoverEndsWellWhereverTheControllerDies(t *testing.T) {
	crashEverywhere(t, failoverRequest, failedOver, func(s *syncs) { s.setSourceReady(false) })
}

func TestFailoverLosesWritesOnlyIfTheVolumesCannotBeRead(t *testing.T) {
	const lost = "at most 8 seconds of writes are lost"
	for name, c := range map[string]struct {
		prepare func(*syncs)
		ending  string
		outcome move.Outcome
		message string
	}{
		"a is not Ready":       {func(s *syncs) { s.setSourceReady(false) }, failedOver, move.Moved, lost},
		"a is gone":            {func(s *syncs) { s.must(s.client.Tracker().Delete(nodeResource, "", "a")) }, failedOver, move.Moved, lost},
		"a has only just died": {func(s *syncs) { s.silent = true }, failedOver, move.Moved, lost},
		"a budget has no say":  {func(s *syncs) { s.silent, s.budgetRefuses = true, true }, failedOver, move.Moved, lost},
		"one disk has failed": {func(s *syncs) {
			s.editPV("pvc-wal", func(pv *corev1.PersistentVolume) { pv.Annotations[volume.AnnDiskState] = string(volume.Missing) })
		}, failedOver, move.Moved, lost},
		"a is well":        {func(*syncs) {}, switchedOver, move.Moved, "the old directory is the standby now"},
		"b cannot tell":    {func(s *syncs) { s.reachErr = errors.New("no helper") }, asBefore, move.Refused, "cannot tell whether it is up"},
		"standbys are off": {func(s *syncs) { s.standbys = nil }, asBefore, move.Refused, "standbys are switched off"},
	} {
		t.Run(name, func(t *testing.T) {
			withStandbys(t, failoverRequest, func(s *syncs) {
				c.prepare(s)
				s.run(0)
				s.want(c.ending, c.outcome, c.message)
			})
		})
	}
}

func TestFailoverThatWasHeldUpLooksAgain(t *testing.T) {
	heldUp := func(s *syncs) {
		s.setSourceReady(false)
		for last := 1; s.pv(volume.MovePVName("pvc-data")) == nil; last++ {
			s.run(last)
			s.stop()
		}
		time.Sleep(time.Until(s.instant.Add(time.Hour)))
	}
	withStandbys(t, failoverRequest, func(s *syncs) {
		heldUp(s)
		s.setSourceReady(true)
		s.run(0)
		s.want(asBefore, move.Cancelled, "node a has come back")
	})
	withStandbys(t, failoverRequest, func(s *syncs) {
		heldUp(s)
		s.run(0)
		// Without a lease, nothing shows that a has not run meanwhile.
		s.want(failedOver, move.Moved, "at most 3601 seconds")
	})
}

func TestFailoverWhosePromotionFailsRemovesNothing(t *testing.T) {
	withStandbys(t, failoverRequest, func(s *syncs) {
		s.setSourceReady(false)
		s.fail = func(t task.Task) error {
			if t.Request.Promotion != nil && (t.Volume.PV == "pvc-wal" || t.Volume.Node.Name == "a") {
				return wire.Refuse(wire.Missing, "it holds only a part of the volume")
			}
			return nil
		}
		s.run(0)
		s.want(asBefore, move.Failed, "only a part of the volume; the standby at /base/data on b is kept")
	})
}

func TestTwoRequestsForOneGroupMakeOneFailover(t *testing.T) {
	withStandbys(t, failoverRequest, func(s *syncs) {
		s.setSourceReady(false)
		s.editPV("pvc-wal", func(pv *corev1.PersistentVolume) { pv.Annotations[move.AnnRequest] = failoverRequest })
		if s.run(0); s.ending() != failedOver {
			s.Errorf("it ended %s", s.ending())
		}
	})
}

func TestFailingLastSyncGivesTheWorkloadItsSourceAgain(t *testing.T) {
	withStandbys(t, switchOverRequest, func(s *syncs) {
		s.lastSyncErr = errors.New("the disk is full")
		s.run(0)
		time.Sleep(time.Hour)
		s.want(asBefore, move.Failed, "the disk is full")
	})
}

func TestSwitchOverThatWaitsForItsStandby(t *testing.T) {
	change := func(edit func(*volume.Standby)) func(*syncs) {
		return func(s *syncs) {
			s.editPV("pvc-wal", func(pv *corev1.PersistentVolume) {
				standby, _ := volume.StandbyOf(pv)
				edit(&standby)
				kubetest.WithStandby(pv, standby)
			})
		}
	}
	for name, c := range map[string]struct {
		meanwhile func(*syncs)
		outcome   move.Outcome
		message   string
	}{
		"nothing happens":         {func(*syncs) {}, move.Moved, ""},
		"it is cancelled":         {func(s *syncs) { s.must(s.deletePV(volume.MovePVName("pvc-data"))) }, move.Cancelled, "it was cancelled"},
		"a standby is made again": {change(func(s *volume.Standby) { s.Copy.Node.Name = "c" }), move.Failed, "claim ns/wal has been changed"},
		"the group is split":      {change(func(s *volume.Standby) { s.Group = "pvc-wal" }), move.Failed, "claim ns/wal has been changed"},
		"standbys are off":        {func(s *syncs) { s.standbys = nil }, move.Cancelled, "standbys have been switched off"},
	} {
		t.Run(name, func(t *testing.T) {
			withStandbys(t, switchOverRequest, func(s *syncs) {
				s.behind = true
				s.run(0)
				time.Sleep(time.Minute)
				s.stop()
				if m, err := move.Of(s.pv(volume.MovePVName("pvc-data"))); err != nil || !strings.Contains(m.Message, "has not caught up") || s.version != 1 {
					s.Fatalf("while it waits, the pod has ended %d times, and it says %q: %v", s.version-1, m.Message, err)
				}
				s.behind = false
				c.meanwhile(s)
				s.run(0)
				result := move.ResultOf(s.pv("pvc-data"))
				if result.Outcome != c.outcome || !strings.Contains(result.Message, c.message) || (s.version > 1) != (c.outcome == move.Moved) || s.pod() == nil {
					s.Errorf("the pod has ended %d times, and the move with %+v", s.version-1, result)
				}
			})
		})
	}
}
