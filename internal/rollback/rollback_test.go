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

	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/events"
	"local-path-provisioner/internal/helperapi"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/metrics"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/reconcile"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/sweep"
	"local-path-provisioner/internal/task"
)

type spy struct {
	did     string
	failure error
}

func (s *spy) Run(_ context.Context, t task.Task) (task.Result, error) {
	if s.did = "empty only"; t.Request.OwnCopy {
		s.did = "whole copy"
	}
	if t.Action == task.Disown {
		s.did = "metadata only"
	}
	return task.Result{}, s.failure
}

type objects = []runtime.Object

func newWinder(t *testing.T, runner task.Runner, cached, live objects) *Winder {
	t.Helper()
	cache, client := clustertest.Cache(t, cached...), clustertest.Client(live...)
	recorder, _ := clustertest.Events()
	return &Winder{
		Client: client, Cache: cache, Ledger: ledger.New(cache), Pods: helperapi.In(client, clustertest.System),
		Runner: runner, Events: recorder, Metrics: metrics.New("test"), Log: clustertest.Log(),
	}
}

func TestRollbackTakesOnlyWhatNobodyCanHaveUsed(t *testing.T) {
	v := clustertest.Volume("db", "n", "pvc-db")
	v.Making = record.Making{Source: record.Source{PV: "source", Base: "/b", Path: "/b/s"}, OwnCopy: true}
	done := clustertest.Exited(0, "")
	helper := func(states ...corev1.ContainerState) runtime.Object {
		return clustertest.Helper(t, task.ForCreate(v, layout.Owner{}), states...).Pod
	}
	stopped := func(states ...corev1.ContainerState) runtime.Object {
		pod := clustertest.Helper(t, task.ForCreate(v, layout.Owner{}), states...).Pod
		pod.Spec.ActiveDeadlineSeconds, pod.Status.Phase = new(int64(podspec.StopDeadline)), corev1.PodFailed
		return pod
	}
	for name, c := range map[string]struct {
		cached, live objects
		failure      error
		want         string
		dropped      bool
	}{
		"unfinished copy":               {cached: objects{stopped(done, clustertest.Exited(1, ""))}, want: "whole copy", dropped: true},
		"finished copy":                 {cached: objects{stopped(done, done)}, want: "empty only", dropped: true},
		"success that could be adopted": {cached: objects{helper(done, done)}},
		"copy still running":            {cached: objects{helper(done, clustertest.Running)}},
		"claim only the API shows":      {live: objects{clustertest.Claim(v)}},
		"PV only the API shows":         {live: objects{clustertest.PV(v, corev1.VolumeReleased)}},
		"another volume has it":         {cached: objects{clustertest.PV(clustertest.Volume("other", "n", "pvc-db"), corev1.VolumeBound)}, want: "metadata only", dropped: true},
		"rollback fails":                {failure: errors.New("read-only"), want: "whole copy"},
		"rollback can never run":        {failure: task.ErrNoBinary, want: "whole copy", dropped: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runner := &spy{failure: c.failure}
			w := newWinder(t, runner, append(c.cached, clustertest.Node("n", "n")), c.live)
			if dropped, err := w.undo(t.Context(), ledger.Draft{Volume: v}, sweep.Orphaned); runner.did != c.want || dropped != c.dropped {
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
			v := clustertest.Volume("db", "n", "pvc-db")
			node, claim := clustertest.Node("n", "n"), clustertest.Claim(v)
			claim.Annotations[record.AnnSelectedNode] = c.selected
			if errors.Is(c.failure, down) {
				node.Status.Conditions = nil
			}
			w := newWinder(t, &spy{failure: c.failure}, objects{node, claim}, objects{claim})
			w.Ledger.Update(ledger.Draft{Volume: v, Started: true, Abandoned: true})
			tries := 0
			for dropped := false; !dropped && tries < never; tries++ {
				draft, reason := w.judge(v.PV)
				dropped, _ = w.undo(t.Context(), draft, reason)
			}
			if tries != c.tries {
				t.Errorf("it was tried %d times, want %d", tries, c.tries)
			}
		})
	}
}

// hung is a runner whose tasks never end on the node "hung".
type hung struct{ working atomic.Int32 }

func (h *hung) Run(ctx context.Context, t task.Task) (task.Result, error) {
	if t.Volume.Node.Name != "hung" {
		return task.Result{}, nil
	}
	h.working.Add(1)
	defer h.working.Add(-1)
	for {
		if err := cmp.Or(ctx.Err(), t.Wanted()); err != nil {
			return task.Result{}, err
		}
		time.Sleep(time.Second)
	}
}

func TestHungDiskHoldsFewWorkersAndNoMovedClaimForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		moved := clustertest.Volume("moved", "hung", "moved")
		claim := clustertest.Claim(moved)
		claim.Annotations[record.AnnSelectedNode] = "well"
		runner := &hung{}
		w := newWinder(t, runner, objects{clustertest.Node("hung", "hung"), clustertest.Node("well", "well"), claim}, objects{claim})
		sink := eventrecord.NewFakeRecorder(1000)
		w.Events, w.Queue, w.Freed = events.To(sink, w.Log), reconcile.NewQueue(w.Log), func(record.Volume) {}
		go w.Run(t.Context())
		begin := func(v record.Volume) {
			w.Ledger.Update(ledger.Draft{Volume: v, Started: true})
			w.Consider(v.PV)
			synctest.Wait()
		}
		waits := func(v record.Volume) bool {
			_, ok := w.Ledger.Draft(v.PV)
			return ok
		}
		for i := range 2 * workers {
			begin(clustertest.Volume(fmt.Sprint("stuck-", i), "hung", fmt.Sprint(i)))
		}
		begin(moved)
		elsewhere := clustertest.Volume("elsewhere", "well", "x")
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
