package rollback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	eventrecord "k8s.io/client-go/tools/record"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

type spy struct {
	did     string
	failure error
}

func (s *spy) Run(_ context.Context, t task.Task, _ *task.Guard) (task.Result, error) {
	if s.did = "empty only"; t.Request.OwnCopy {
		s.did = "whole copy"
	} else if t.Request.Use == wire.MaybeUsed {
		s.did = "empty only, or not even its metadata"
	}
	if t.Action == task.Disown {
		s.did = "metadata only"
	}
	return task.Result{}, s.failure
}

type objects = []runtime.Object

func newController(t *testing.T, runner task.Runner, cached, live objects) *Controller {
	t.Helper()
	cache, operations := kubetest.Watch(t, kubetest.Client(cached...))
	recorder, _ := kubetest.Events()
	return &Controller{Reservations: reservation.NewStore(cache, operations), Env: loop.Env{
		Client: kubetest.Client(live...), Cache: cache, Operations: operations, Runner: runner, Events: recorder, Metrics: metrics.New("test"), Log: kubetest.Log(),
	}}
}

func TestRollbackTakesOnlyWhatNobodyCanHaveUsed(t *testing.T) {
	v := kubetest.Volume("db", "n", "pvc-db")
	v.Making = volume.Making{Source: volume.Source{PV: "source", Base: "/b", Path: "/b/s"}, OwnCopy: true}
	done := kubetest.Exited(0, "")
	helper := func(states ...corev1.ContainerState) runtime.Object {
		return kubetest.Helper(t, task.ForCreate(v, volume.Owner{}), states...).Pod
	}
	stopped := func(states ...corev1.ContainerState) runtime.Object {
		pod := kubetest.Helper(t, task.ForCreate(v, volume.Owner{}), states...).Pod
		pod.Spec.ActiveDeadlineSeconds, pod.Status.Phase = new(int64(pods.StopDeadline)), corev1.PodFailed
		return pod
	}
	for name, c := range map[string]struct {
		cached, live objects
		failure      error
		want         string
		dropped      bool
	}{
		"unfinished copy":               {cached: objects{stopped(done, kubetest.Exited(1, ""))}, want: "whole copy", dropped: true},
		"finished copy":                 {cached: objects{stopped(done, done)}, want: "empty only, or not even its metadata", dropped: true},
		"success that could be adopted": {cached: objects{helper(done, done)}},
		"copy still running":            {cached: objects{helper(done, kubetest.Running)}},
		"claim only the API shows":      {live: objects{kubetest.Claim(v)}},
		"PV only the API shows":         {live: objects{kubetest.PV(v, corev1.VolumeReleased)}},
		"another volume has it":         {cached: objects{kubetest.PV(kubetest.Volume("other", "n", "pvc-db"), corev1.VolumeBound)}, want: "metadata only", dropped: true},
		"rollback fails":                {failure: errors.New("read-only"), want: "whole copy"},
		"rollback can never run":        {failure: task.ErrNoBinary, want: "whole copy", dropped: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runner := &spy{failure: c.failure}
			w := newController(t, runner, append(c.cached, kubetest.Node("n", "n")), c.live)
			if dropped, err := w.stopCreateThenRemove(t.Context(), volume.Reservation{Volume: v}, Orphaned); runner.did != c.want || dropped != c.dropped {
				t.Errorf("rolled back %q, dropped %v, %v", runner.did, dropped, err)
			}
		})
	}
}

func TestRollbackIsGivenUpOnlyWhereThatFreesItsClaim(t *testing.T) {
	const never = 10
	down := task.BlockedOn("n", "node n is not Ready")
	for name, c := range map[string]struct {
		selected string
		failure  error
		tries    int
	}{
		"claim stays on the node that is down": {selected: "n", failure: down, tries: never},
		"claim has left that node":             {selected: "other", failure: down, tries: 1},
		"claim may go to any node":             {failure: down, tries: 1},
		"rollback keeps failing":               {selected: "n", failure: errors.New("read-only"), tries: patientTries},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := kubetest.Volume("db", "n", "pvc-db")
			node, claim := kubetest.Node("n", "n"), kubetest.Claim(v)
			claim.Annotations[volume.AnnSelectedNode] = c.selected
			if errors.Is(c.failure, down) {
				node.Status.Conditions = nil
			}
			w := newController(t, &spy{failure: c.failure}, objects{node, claim}, objects{claim})
			w.Reservations.Abandon(volume.Reservation{Volume: v})
			tries := 0
			for dropped := false; !dropped && tries < never; tries++ {
				res, reason := w.status(v.PV)
				dropped, _ = w.stopCreateThenRemove(t.Context(), res, reason)
			}
			if tries != c.tries {
				t.Errorf("it was tried %d times, want %d", tries, c.tries)
			}
		})
	}
}

// hung is a runner whose tasks never end on the node "hung".
type hung struct{ working atomic.Int32 }

func (h *hung) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	if t.Volume.Node.Name != "hung" {
		return task.Result{}, nil
	}
	h.working.Add(1)
	defer h.working.Add(-1)
	ctx, cancel := context.WithTimeout(ctx, t.Limit)
	defer cancel()
	for {
		if err := cmp.Or(ctx.Err(), guard.Wanted()); err != nil {
			return task.Result{}, err
		}
		time.Sleep(time.Second)
	}
}

func TestHungDiskHoldsFewWorkersAndNoMovedClaimForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		moved := kubetest.Volume("moved", "hung", "moved")
		claim := kubetest.Claim(moved)
		claim.Annotations[volume.AnnSelectedNode] = "well"
		runner := &hung{}
		w := newController(t, runner, objects{kubetest.Node("hung", "hung"), kubetest.Node("well", "well"), claim}, objects{claim})
		sink := eventrecord.NewFakeRecorder(1000)
		w.Events, w.Queue = events.To(sink, w.Log), loop.NewQueue(w.Log)
		const workers = 64
		go w.Queue.Run(t.Context(), workers, func(ctx context.Context, pv string) error {
			_, err := w.Reconcile(ctx, pv)
			return err
		})
		begin := func(v volume.Volume) {
			w.Reservations.Resume(volume.Reservation{Volume: v, Phase: volume.Creating})
			w.Consider(v.PV)
			synctest.Wait()
		}
		waits := func(v volume.Volume) bool {
			_, ok := w.Reservations.Get(v.PV)
			return ok
		}
		for i := range 2 * workers {
			begin(kubetest.Volume(fmt.Sprint("stuck-", i), "hung", fmt.Sprint(i)))
		}
		begin(moved)
		elsewhere := kubetest.Volume("elsewhere", "well", "x")
		if begin(elsewhere); waits(elsewhere) || runner.working.Load() != perNode {
			t.Fatalf("%d rollbacks wait for the hung disk, and another node's waits: %t", runner.working.Load(), waits(elsewhere))
		}

		time.Sleep(2 * patience)
		var told []string
		for len(sink.Events) > 0 {
			if event := <-sink.Events; strings.Contains(event, moved.Path) {
				told = append(told, strings.Fields(event)[1])
			}
		}
		if waits(moved) || !slices.Equal(told, []string{events.HelperSlow, events.NotRolledBack}) {
			t.Errorf("the moved claim waits: %t; it was told %q", waits(moved), told)
		}
		t.Cleanup(func() { time.Sleep(time.Minute) })
	})
}
