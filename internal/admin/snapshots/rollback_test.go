package snapshots

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/moving"
)

func planner(t *testing.T, c *admintest.Cluster) *moving.Planner {
	t.Helper()
	inv, err := c.ListHolders(t.Context())
	if err == nil {
		err = c.AddSnapshots(t.Context(), inv.Cache)
	}
	if err != nil {
		t.Fatal(err)
	}
	return &moving.Planner{State: inv.State, Pods: []corev1.Pod{*admintest.Pod("db", "data", "wal")}}
}

func TestPlanRollback(t *testing.T) {
	broken := taken("broken", "data")
	failed(broken, "\x1b[2J")
	objects := kubetest.ObjectsOf(taken("a", "data"), taken("a", "wal"), taken("a", "site"), taken("a", "deleted"), taken("a", "lost"), taken("half", "data"), broken,
		taken("apart", "data"), kubetest.TakenSnapshot("apart", kubetest.Volume("wal", "n1", "wal"), noon.Add(time.Millisecond)))
	for _, test := range []struct{ names, to, want, note, wrong string }{
		{names: "pod/db site", to: "a", want: "pvc-data map[pvc-data:a-data pvc-wal:a-wal];pvc-site map[pvc-site:a-site];"},
		{names: "wal", to: "a", want: "pvc-wal map[pvc-wal:a-wal];", note: "claim ns/data is used by the same pods, and keeps its data"},
		{names: "pod/db", to: "apart", want: "pvc-data map[pvc-data:apart-data pvc-wal:apart-wal];", note: "of different instants"},
		{names: "pod/db", to: "half", wrong: `claim ns/wal has no snapshot "half"`},
		{names: "site", to: "a-data", wrong: `claim ns/site has no snapshot "a-data"`},
		{names: "pod/db", to: "broken", wrong: `broken-data is Missing: "\x1b[2J"`},
		{names: "deleted", to: "a", wrong: "a new claim can have a snapshot as its dataSource"},
		{names: "lost", to: "a", wrong: "that node is gone or not Ready"},
	} {
		c := shop(t, objects...)
		c.Add(admintest.Bound("lost", "gone")...)
		rollbacks, err := PlanRollback(t.Context(), c.Session, planner(t, c), admin.Selection{Names: strings.Fields(test.names)}, test.to)
		admintest.WantError(t, test.names, err, test.wrong)
		var got string
		for _, r := range rollbacks {
			got += fmt.Sprintf("%s %v;", r.PV, r.Request.Snapshots)
		}
		if notes := c.Notes(); got != test.want || !strings.Contains(notes, test.note) || test.note == "" && notes != "" {
			t.Errorf("%+v: got %s and the notes %q", test, got, notes)
		}
	}
}

func TestUndoTakesTheCopyThatTheRollbackReplaced(t *testing.T) {
	retired := func(dir string, epoch int64, partial bool) wire.FoundCopy {
		return wire.FoundCopy{Dir: dir, PV: "pvc-app", Standing: wire.Standing{Role: wire.Retired, Epoch: epoch}, HasMetadata: true, Partial: partial}
	}
	for name, test := range map[string]struct {
		rolledBackTo string
		copies       []wire.FoundCopy
		wrong        string
	}{
		"beside an older one":  {"a", []wire.FoundCopy{retired("older", 0, false), retired("replaced", 1, false)}, ""},
		"after it was purged":  {"a", []wire.FoundCopy{retired("older", 0, false)}, "is no longer there"},
		"while it is purged":   {"a", []wire.FoundCopy{retired("replaced", 1, true)}, "is no longer there"},
		"after another switch": {"", []wire.FoundCopy{retired("replaced", 1, false)}, "claim ns/app has not been rolled back"},
	} {
		c, v := shop(t), kubetest.Volume("app", "n1", "app")
		v.Epoch = 2
		pv := kubetest.PV(v, corev1.VolumeBound)
		pv.Annotations[move.AnnRolledBack] = test.rolledBackTo
		c.Add(pv, kubetest.BoundClaim(v))
		c.Disks.Show("n1", wire.BaseReport{Copies: test.copies})
		undo, err := PlanUndo(t.Context(), c.Session, planner(t, c), admin.Selection{Names: []string{"app"}})
		admintest.WantError(t, name, err, test.wrong)
		if err == nil && (len(undo) != 1 || !undo[0].Request.Promote || undo[0].Request.Path != kubetest.Base+"/replaced") {
			t.Errorf("%s: got %+v", name, undo)
		}
	}
}
