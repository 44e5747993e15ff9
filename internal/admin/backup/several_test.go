package backup

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/moving"
)

// shop has the StatefulSet pg with two replicas of two claims, of which the first runs, and the claim site.
func shop(t *testing.T) *admintest.Cluster {
	t.Helper()
	running := admintest.Pod("pg-0", "data-pg-0", "wal-pg-0")
	running.UID, running.Spec.NodeName = types.UID("uid-0"), "n1"
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "pg"}}
	for _, name := range []string{"data", "wal"} {
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	c := admintest.New(t, running, set, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "unbound"}})
	for name, node := range map[string]string{"data-pg-0": "n1", "wal-pg-0": "n1", "data-pg-1": "n2", "wal-pg-1": "n2", "site": "n1"} {
		objects := admintest.Bound(name, node)
		objects[0].(*corev1.PersistentVolumeClaim).Labels = map[string]string{"kind": strings.Split(name, "-")[0]}
		c.Add(objects...)
	}
	return c
}

func TestWhichClaimsAreExportedTogether(t *testing.T) {
	const first, second = "[ns/data-pg-0 ns/wal-pg-0]", "[ns/data-pg-1 ns/wal-pg-1]"
	names := func(names ...string) admin.Selection { return admin.Selection{Names: names} }
	for _, test := range []struct {
		selection           admin.Selection
		groups, note, wrong string
	}{
		{selection: names("statefulset/pg"), groups: first + second},
		{selection: names("StatefulSets.apps/pg", "pvc/site"), groups: first + second + "[ns/site]"},
		{selection: names("pod/pg-0", "wal-pg-0"), groups: first},
		{selection: admin.Selection{All: true}, groups: first + second + "[ns/site]", note: "ns/unbound has no volume"},
		{selection: admin.Selection{Selector: "kind=wal"}, groups: "[ns/wal-pg-0][ns/wal-pg-1]", note: "the next pod of StatefulSet ns/pg uses claim ns/wal-pg-1 together with ns/data-pg-1"},
		{selection: names("data-pg-0"), groups: "[ns/data-pg-0]", note: "Warning: pod ns/pg-0 uses claim ns/data-pg-0 together with ns/wal-pg-0"},
		{selection: names("site", "unbound"), wrong: "claim ns/unbound: it is not bound"},
		{selection: names("deployment/pg"), wrong: `there is no "deployment/pg" in namespace ns`},
		{selection: names("ns/site"), wrong: "neither a claim's name nor statefulset/NAME"},
		{selection: admin.Selection{Selector: "kind=none"}, wrong: "no such claim"},
	} {
		c := shop(t)
		plan, err := PlanExport(t.Context(), c.Session, test.selection)
		admintest.WantError(t, fmt.Sprint(test.selection), err, test.wrong)
		var groups string
		for _, g := range plan.groups {
			groups += fmt.Sprint(g.claims())
		}
		if notes := c.Notes(); groups != test.groups || !strings.Contains(notes, test.note) || test.note == "" && notes != "" {
			t.Errorf("%v: got %s and the notes %q, want %s and %q", test.selection, groups, notes, test.groups, test.note)
		}
	}
}

// serveGroups has each helper of an export send an empty folder for each of its claims.
func serveGroups(c *admintest.Cluster) {
	c.Outcome = func(work task.Task, _ *task.Guard) (task.Result, error) {
		var framed bytes.Buffer
		frames := wire.NewStreamWriter(oneWay(strings.NewReader(""), &framed))
		w := tar.NewWriter(frames)
		var err error
		for _, m := range work.Request.Stream.Group {
			header := wire.ExportHeader{Claim: m.Metadata, Folder: m.Metadata.Claim.Name, UsedBytes: 7}
			err = errors.Join(err, w.WriteHeader(header.Tar()), w.WriteHeader(&tar.Header{Name: header.Folder + "/"}))
		}
		return task.Result{}, errors.Join(err, frames.Finish(wire.Progress{}), work.Stream.Use(oneWay(&framed, io.Discard)))
	}
}

func exportAll(t *testing.T, c *admintest.Cluster) []byte {
	t.Helper()
	serveGroups(c)
	plan, err := PlanExport(t.Context(), c.Session, admin.Selection{All: true})
	admintest.WantError(t, "plan", err, "")
	var file bytes.Buffer
	_, err = plan.Run(t.Context(), c.Session, &file, &fakeMeter{})
	admintest.WantError(t, "export", err, "")
	return file.Bytes()
}

func openFile(t *testing.T, file []byte) *tarfile.Input {
	t.Helper()
	in, err := tarfile.Open(t.Context(), tarfile.Pipe, bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return in
}

func TestEachGroupPausesItsOwnPodsIfThatIsAllowed(t *testing.T) {
	for _, allowed := range []bool{true, false} {
		c := shop(t)
		c.AllowPause = allowed
		exportAll(t, c)
		ran := c.Changes()
		if pause := ran[0].Request.Pause; len(ran) != 3 || pause.Possible() != allowed || !slices.Equal(pause.Pods, []string{"uid-0"}) || ran[1].Request.Pause.Possible() {
			t.Errorf("%d helpers ran, and the first had %+v", len(ran), pause)
		} else if allowed && pause.Limit != storageclass.DefaultMaxPause || pause.Limit > time.Minute {
			t.Errorf("the limit is %s", pause.Limit)
		}
	}
}

func TestOnlyAHelperThatWasKilledIsTidiedAfter(t *testing.T) {
	for _, answered := range []bool{true, false} {
		c := shop(t)
		c.Outcome = func(task.Task, *task.Guard) (task.Result, error) {
			return task.Result{Started: true, Answered: answered}, errors.New("it ended")
		}
		plan, err := PlanExport(t.Context(), c.Session, admin.Selection{Names: []string{"pod/pg-0"}})
		admintest.WantError(t, "plan", err, "")
		_, err = plan.Run(t.Context(), c.Session, io.Discard, &fakeMeter{})
		admintest.WantError(t, "export", err, "claims ns/data-pg-0, ns/wal-pg-0: it ended")
		if tidied := slices.ContainsFunc(c.Changes(), func(t task.Task) bool { return t.Action == task.Tidy }); tidied == answered {
			t.Errorf("it answered: %t, and was tidied after: %t", answered, tidied)
		}
	}
}

func TestEachGroupIsImportedToOneNodeAndReplicasApart(t *testing.T) {
	header := openFile(t, exportAll(t, shop(t))).Header
	c := admintest.New(t)
	// A node is preferred only if it has space.
	for _, node := range []string{"n1", "n2"} {
		c.Disks.Show(node, wire.BaseReport{TotalBytes: 1 << 40, FreeBytes: 1 << 40})
	}
	plans, err := PlanImport(t.Context(), c.Session, ImportOptions{}, header)
	admintest.WantError(t, "plan", err, "")
	nodes := map[string]string{}
	for _, plan := range plans {
		nodes[plan.For().Name] = plan.Volume.Node.Name
	}
	if len(nodes) != 5 || nodes["data-pg-0"] != nodes["wal-pg-0"] || nodes["data-pg-1"] != nodes["wal-pg-1"] || nodes["data-pg-0"] == nodes["data-pg-1"] {
		t.Errorf("they go to %v", nodes)
	}
	_, err = PlanImport(t.Context(), c.Session, ImportOptions{Claims: []string{"db"}}, header)
	admintest.WantError(t, "another name", err, `the export has no claim "db"`)
	if plans, err = PlanImport(t.Context(), c.Session, ImportOptions{Claims: []string{"wal-pg-1"}}, header); len(plans) != 1 || !strings.Contains(c.Notes(), `together with "data-pg-1"`) {
		t.Errorf("a part of a group gives %d plans and the notes %q: %v", len(plans), c.Notes(), err)
	}
}

func TestAFileThatEndsEarlyLeavesNoneOfItsClaims(t *testing.T) {
	file := exportAll(t, shop(t))
	c, in := admintest.New(t), openFile(t, file[:len(file)-1024])
	plans, err := PlanImport(t.Context(), c.Session, ImportOptions{Claims: []string{"data-pg-0", "wal-pg-0"}}, in.Header)
	admintest.WantError(t, "plan", err, "")
	admintest.WantError(t, "fill", Fill(t.Context(), c.Session, in, []*Destination{&plans[0].Destination, &plans[1].Destination}, &fakeMeter{}), "cut short")
	var verbs []wire.Verb
	for _, work := range c.Changes() {
		verbs = append(verbs, work.Steps[len(work.Steps)-1].Verb)
	}
	if want := []wire.Verb{wire.Import, wire.Import, wire.Remove, wire.Remove}; !slices.Equal(verbs, want) || plans[0].DataBytes != 7 {
		t.Errorf("ran %q, want %q", verbs, want)
	}
}

func TestAReplacementIsAnIncomingCopyBesideItsVolume(t *testing.T) {
	c := shop(t)
	header := openFile(t, exportAll(t, c)).Header
	c.Disks.Vacant = true
	plan := func(o ImportOptions) ([]Replacements, error) {
		inv, err := c.ListHolders(t.Context())
		admintest.WantError(t, "inventory", err, "")
		version, _ := c.Version()
		pods := []corev1.Pod{*admintest.Pod("pg-0", "data-pg-0", "wal-pg-0")}
		return PlanReplace(t.Context(), c.Session, &moving.Planner{State: inv.State, Config: version.Config, Runner: c.Session, Pods: pods}, o, header)
	}
	plans, err := plan(ImportOptions{})
	if err != nil || len(plans) != 3 {
		t.Fatalf("got %d plans: %v", len(plans), err)
	}
	data, wal := plans[0][0], plans[0][1]
	if m := data.metadata; m.PV != data.Old.PV || m.Role != wire.Incoming || m.Epoch != data.Old.Epoch || data.volume.SamePlace(data.Old) || data.volume.Node.Name != "n1" {
		t.Errorf("%s is to have %+v", data.Where(), m)
	}
	if pv, request := plans[0].Promotion(); pv != data.Old.PV || !request.Promote || request.Path != data.volume.Path || request.With[wal.Old.PV] != wal.volume.Path {
		t.Errorf("PV %s gets %+v", pv, request)
	}
	if _, err = plan(ImportOptions{Claims: []string{"wal-pg-0"}}); err != nil || !strings.Contains(c.Notes(), "ns/data-pg-0, whose data is not replaced") {
		t.Errorf("for a part of a group, the notes are %q: %v", c.Notes(), err)
	}
	_, err = plan(ImportOptions{Claims: []string{"wal-pg-0"}, Node: "n2"})
	admintest.WantError(t, "a part of a group on another node", err, "ns/data-pg-0, which would not get to n2")
	_, err = plan(ImportOptions{Claims: []string{"data-pg-0", "wal-pg-0"}, Node: "n2"})
	admintest.WantError(t, "a group on another node", err, "")
	_, err = plan(ImportOptions{Namespace: "other"})
	admintest.WantError(t, "claims that do not exist", err, "import it without --replace")
}

func TestAPodWhoseClaimsAreOfTwoInstantsIsNotConsistent(t *testing.T) {
	c := shop(t)
	c.Add(admintest.Pod("split", "site", "data-pg-1"))
	plan, err := PlanExport(t.Context(), c.Session, admin.Selection{Names: []string{"pod/split"}})
	admintest.WantError(t, "plan", err, "")
	plan.RequireConsistent = true
	_, err = plan.Run(t.Context(), c.Session, io.Discard, &fakeMeter{})
	admintest.WantError(t, "export", err, "pod ns/split has claims on a shared filesystem or on several nodes")
}

func TestReplicasShareANodeIfTheOtherIsFull(t *testing.T) {
	header := openFile(t, exportAll(t, shop(t))).Header
	c := admintest.New(t)
	c.Disks.Show("n1", wire.BaseReport{TotalBytes: 1 << 40, FreeBytes: 1 << 10})
	c.Disks.Show("n2", wire.BaseReport{TotalBytes: 1 << 40, FreeBytes: 1 << 39})
	plans, err := PlanImport(t.Context(), c.Session, ImportOptions{}, header)
	admintest.WantError(t, "plan", err, "")
	for _, plan := range plans {
		if plan.Volume.Node.Name != "n2" {
			t.Errorf("%s goes to %s", plan.For(), plan.Where())
		}
	}
}
