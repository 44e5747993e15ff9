package rollback

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/helperapi"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/metrics"
	"local-path-provisioner/internal/podspec"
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
	return task.Result{}, s.failure
}

func TestRollbackTakesOnlyWhatNobodyCanHaveUsed(t *testing.T) {
	type objects = []runtime.Object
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
		"another volume has it":         {cached: objects{clustertest.PV(clustertest.Volume("other", "n", "pvc-db"), corev1.VolumeBound)}, dropped: true},
		"rollback fails":                {failure: errors.New("read-only"), want: "whole copy"},
		"rollback can never run":        {failure: task.ErrNoBinary, want: "whole copy", dropped: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cache, live := clustertest.Cache(t, append(c.cached, clustertest.Node("n", "n"))...), clustertest.Client(c.live...)
			recorder, _ := clustertest.Events()
			runner := &spy{failure: c.failure}
			w := &Winder{
				Client: live, Cache: cache, Ledger: ledger.New(cache), Pods: helperapi.In(live, clustertest.System),
				Runner: runner, Events: recorder, Metrics: metrics.New("test"), Log: clustertest.Log(),
			}
			if dropped, err := w.undo(t.Context(), ledger.Draft{Volume: v}, sweep.Orphaned); runner.did != c.want || dropped != c.dropped {
				t.Errorf("rolled back %q, dropped %v, %v", runner.did, dropped, err)
			}
		})
	}
}
