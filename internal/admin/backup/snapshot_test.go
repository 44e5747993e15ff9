package backup

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestCleanPaths(t *testing.T) {
	got, err := CleanPaths([]string{"conf/app.ini", "/conf//x/", "./a b", "-rf", "..a/ü"})
	if want := []string{"conf/app.ini", "conf/x", "a b", "-rf", "..a/ü"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, typed := range [][]string{{""}, {"/"}, {"."}, {"a", "../b"}, {"a/../b"}, {"a\n"}, {"\xff"}, {strings.Repeat("x", 256)}, slices.Repeat([]string{"a"}, mostPaths+1)} {
		_, err := CleanPaths(typed)
		admintest.WantError(t, fmt.Sprintf("%.40q", typed), err, "--path")
	}
}

func TestPlanSnapshotExport(t *testing.T) {
	noon := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	taken := func(name, claim, node string, at time.Time) kubetest.Snapshot {
		return kubetest.TakenSnapshot(name, kubetest.Volume(claim, node, claim), at)
	}
	// The volumes of pg-1 have left n1 since, and the claim gone has been deleted.
	there := []kubetest.Snapshot{taken("a", "data-pg-1", "n1", noon), taken("a", "wal-pg-1", "n1", noon), taken("a", "gone", "n1", noon.Add(time.Second))}
	objects := kubetest.ObjectsOf(append(there, taken("missing", "site", "n1", noon), taken("lost", "site", "lost", noon))...)
	for _, test := range []struct {
		names, snapshot, path, groups, wrong string
		several                              bool
	}{
		{snapshot: "a", groups: "[ns/data-pg-1 ns/wal-pg-1][ns/gone]", several: true},
		{names: "gone", snapshot: "a", groups: "[ns/gone]"},
		{snapshot: "a-gone", path: "file", groups: "[ns/gone]"},
		{snapshot: "a", path: "file", wrong: "--path takes files out of one claim"},
		{names: "statefulset/pg", snapshot: "a", wrong: `claim ns/data-pg-0 has no snapshot "a"`},
		{snapshot: "missing", wrong: "missing-site is Missing"},
		{snapshot: "lost", wrong: "that node no longer exists"},
	} {
		c := shop(t).ServeSnapshots(objects...)
		c.Disks.Show("n1", wire.BaseReport{Snapshots: []wire.FoundSnapshot{there[0].OnDisk, there[1].OnDisk, there[2].OnDisk}})
		plan, err := PlanSnapshotExport(t.Context(), c.Session, admin.Selection{Names: strings.Fields(test.names)}, test.snapshot, strings.Fields(test.path))
		admintest.WantError(t, fmt.Sprint(test), err, test.wrong)
		var groups string
		for _, g := range plan.groups {
			groups += fmt.Sprint(g.claims())
			work := plan.taskFor(g, wire.Stream{})
			if !work.Volume.IsSnapshot() || work.Volume.Node.Name != "n1" || work.Request.Proof != nil || strings.Join(work.Request.Stream.Paths, "") != test.path {
				t.Errorf("%+v: the task is %+v", test, work)
			}
		}
		if groups != test.groups || plan.several != test.several {
			t.Errorf("%+v: got %s, with a folder for each: %t", test, groups, plan.several)
		}
	}
}

func TestAPodsSnapshotsOfDifferentInstantsAreNotConsistent(t *testing.T) {
	data := kubetest.TakenSnapshot("a", kubetest.Volume("data-pg-0", "n1", "data"), time.Unix(1, 0))
	wal := kubetest.TakenSnapshot("a", kubetest.Volume("wal-pg-0", "n1", "wal"), time.Unix(2, 0))
	c := shop(t).ServeSnapshots(kubetest.ObjectsOf(data, wal)...)
	c.Disks.Show("n1", wire.BaseReport{Snapshots: []wire.FoundSnapshot{data.OnDisk, wal.OnDisk}})
	plan, err := PlanSnapshotExport(t.Context(), c.Session, admin.Selection{}, "a", nil)
	if err != nil || !strings.Contains(c.Notes(), "Warning: pod ns/pg-0") {
		t.Fatalf("got %v, and the notes %q", err, c.Notes())
	}
	plan.RequireConsistent = true
	_, err = plan.Run(t.Context(), c.Session, io.Discard, &fakeMeter{})
	admintest.WantError(t, "export", err, "of different instants")
}
