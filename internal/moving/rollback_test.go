package moving

import (
	"context"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

// withSnapshots has the snapshots of the claims a and b, which take 10 bytes each, on the nodes' disks.
type withSnapshots struct {
	freeBytes
	a, b    kubetest.Snapshot
	changes wire.Detection
	request move.Request
}

func (w *withSnapshots) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	result, err := w.freeBytes.Run(ctx, t, guard)
	for _, s := range []kubetest.Snapshot{w.a, w.b} {
		if s.OnDisk.ID == t.Request.SnapshotSearch.ID && s.OnDisk.ID != "" {
			s.OnDisk.UsedBytes = 10
			result.Report.Bases[0].Snapshots, result.Report.Bases[0].Changes = []wire.FoundSnapshot{s.OnDisk}, w.changes
		}
	}
	return result, err
}

func snapshotOn(node, claim string) kubetest.Snapshot {
	return kubetest.TakenSnapshot("before", kubetest.Volume(claim, node, claim), time.Now())
}

func planRollback(t *testing.T, edit func(*withSnapshots)) (move.Move, error) {
	t.Helper()
	w := &withSnapshots{
		freeBytes: freeBytes{"old": 25}, a: snapshotOn("old", "a"), b: snapshotOn("old", "b"),
		request: move.Request{ID: "back", Snapshots: map[string]string{"pvc-a": "before-a", "pvc-b": "before-b"}},
	}
	edit(w)
	p := plannerFor(t, func(*scene) {})
	p.Runner = w
	if err := p.Cache.ListSnapshots(t.Context(), kubetest.SnapshotClient(kubetest.ObjectsOf(w.a, w.b)...)); err != nil {
		t.Fatal(err)
	}
	return p.Plan(t.Context(), "pvc-a", w.request)
}

func TestRollbackGetsANewDirectoryBesideEachVolume(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*withSnapshots)
		used int64
	}{
		"a copy":        {func(*withSnapshots) {}, 10},
		"shared blocks": {func(w *withSnapshots) { w.changes, w.freeBytes["old"] = wire.ByExtents, 5 }, 0},
		"from before their move": {func(w *withSnapshots) {
			w.changes, w.a, w.b = wire.ByExtents, snapshotOn("large", "a"), snapshotOn("large", "b")
		}, 10},
	} {
		t.Run(name, func(t *testing.T) {
			m, err := planRollback(t, c.edit)
			if err != nil || len(m.Volumes) != 2 || m.Node != "old" {
				t.Fatalf("got %+v: %v", m, err)
			}
			for _, v := range m.Volumes {
				beside := v.Target.Node.Name == "old" && v.Target.Base == v.Source.Base && v.Target.Path != v.Source.Path
				if !beside || v.Target.Epoch != v.Source.Epoch+1 || v.Snapshot.PV != v.Source.PV || v.Used != c.used {
					t.Errorf("got %+v", v)
				}
			}
		})
	}
}

func TestRollbackIsRefused(t *testing.T) {
	for want, edit := range map[string]func(*withSnapshots){
		"no room":                   func(w *withSnapshots) { w.freeBytes["old"] = 15 },
		"does not exist":            func(w *withSnapshots) { w.request.Snapshots["pvc-b"] = "other" },
		"is of claim ns/a":          func(w *withSnapshots) { w.request.Snapshots["pvc-b"] = "before-a" },
		"names a snapshot for each": func(w *withSnapshots) { delete(w.request.Snapshots, "pvc-a") },
		"leaves them on their node": func(w *withSnapshots) { w.request.Node = "large" },
		"is not ready yet":          func(w *withSnapshots) { w.b.Content.Status = nil; w.b.Object.Status = nil },
		"is being deleted": func(w *withSnapshots) {
			w.b.Object.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-time.Minute)))
		},
		"expand the claim first":  func(w *withSnapshots) { w.b.Content.Status.RestoreSize = new(int64(2 << 20)) },
		"cannot be read":          func(w *withSnapshots) { w.b = snapshotOn("gone", "b") },
		"its disk is not mounted": func(w *withSnapshots) { w.b.OnDisk.ID = "" },
		"cannot be used":          func(w *withSnapshots) { w.b.OnDisk.Damage = "it has no metadata file" },
	} {
		t.Run(want, func(t *testing.T) {
			if _, err := planRollback(t, edit); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}
