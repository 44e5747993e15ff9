package backup

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/admin/binding"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

type fakeMeter struct{ total int64 }

func (*fakeMeter) String() string                  { return "" }
func (m *fakeMeter) Expect(total int64)            { m.total = total }
func (*fakeMeter) Counting(to io.Writer) io.Writer { return to }

// oneWay is a connection whose other end never answers.
func oneWay(from io.Reader, to io.Writer) io.ReadWriter {
	return struct {
		io.Reader
		io.Writer
	}{from, to}
}

// exportOf returns the header for the claim ns/db of 16Mi.
func exportOf(usedBytes int64, usedWith ...string) *wire.ExportHeader {
	claim := wire.Metadata{Claim: wire.ClaimMetadata{Namespace: "ns", Name: "db"}, Size: "16Mi", StorageClass: "class"}
	return &wire.ExportHeader{Claim: claim, UsedBytes: usedBytes, UsedWith: usedWith}
}

func importOf(t *testing.T, c *admintest.Cluster, o ImportOptions, header *wire.ExportHeader) *Import {
	t.Helper()
	plan, err := PlanImport(t.Context(), c.Session, o, header)
	if err != nil {
		t.Fatal(err)
	}
	return plan[0]
}

func fill(t *testing.T, c *admintest.Cluster, plan *Import, tar string, meter Meter) error {
	t.Helper()
	return Fill(t.Context(), c.Session, &tarfile.Input{Reader: strings.NewReader(tar)}, []*Destination{&plan.Destination}, meter)
}

func TestWhatIsNotImported(t *testing.T) {
	db := func(o binding.Overrides) ImportOptions { return ImportOptions{Claims: []string{"db"}, Overrides: o} }
	for _, test := range []struct {
		options ImportOptions
		header  *wire.ExportHeader
		want    string
	}{
		{ImportOptions{Claims: []string{"db"}}, nil, "give the claim's size with --size"},
		{ImportOptions{Claims: []string{"No Name"}}, exportOf(0), "is not a claim's namespace and name"},
		{ImportOptions{Claims: []string{"db"}}, &wire.ExportHeader{Claim: wire.Metadata{Size: "lots"}}, "in the export's header"},
		{ImportOptions{Claims: []string{"db"}, Node: "n3"}, exportOf(0), `there is no node "n3"`},
		{db(binding.Overrides{Size: "8Mi"}), exportOf(10 << 20), "give a larger size"},
		{db(binding.Overrides{Class: "limited"}), exportOf(20 << 20), "give a larger size"},
		{db(binding.Overrides{AccessModes: "ReadWriteMany"}), exportOf(0), "ReadWriteMany is not supported"},
		{ImportOptions{Claims: []string{"db"}}, exportOf(0, "stranded"), "claim ns/stranded on down, where it cannot go: the node is not Ready"},
	} {
		down := kubetest.Node("down", "down")
		down.Status.Conditions = nil
		c := admintest.New(t, down, admintest.Class("limited", map[string]string{"enforceSize": "true"}))
		c.Add(admintest.Bound("stranded", "down")...)
		_, err := PlanImport(t.Context(), c.Session, test.options, test.header)
		admintest.WantError(t, "plan", err, test.want)
	}
}

func TestAnImportGoesWhereItsWorkloadCanRun(t *testing.T) {
	for _, node := range []string{"n1", "n2"} {
		pinned := admintest.Pod("web", "site")
		pinned.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
		c := admintest.New(t, pinned, admintest.Pod("app", "cache", "wal"))
		c.Add(admintest.Bound("wal", node)...)
		for claim, header := range map[string]*wire.ExportHeader{"db": exportOf(0, "wal"), "cache": exportOf(0), "site": exportOf(0)} {
			if got := importOf(t, c, ImportOptions{Claims: []string{claim}}, header).Volume.Node.Name; got != node {
				t.Errorf("%s goes to %s, want %s", claim, got, node)
			}
		}
	}
}

func TestOnlyTheClaimOfTheExportsNameHasItsCompanions(t *testing.T) {
	for claim, want := range map[string]bool{"db": true, "copy": false} {
		c := admintest.New(t, admintest.Bound("wal", "n1")...)
		importOf(t, c, ImportOptions{Claims: []string{claim}, Node: "n2"}, exportOf(0, "wal")).WarnIfApart(t.Context(), c.Session)
		if strings.Contains(c.Notes(), "on n2 is used together with claim ns/wal on n1") != want {
			t.Errorf("%s: the notes are %q", claim, c.Notes())
		}
	}
}

func TestFillSendsTheTarAndNotesWhatTheNodeFound(t *testing.T) {
	c, meter := admintest.New(t), &fakeMeter{}
	var sent bytes.Buffer
	c.Outcome = func(work task.Task, _ *task.Guard) (task.Result, error) {
		return task.Result{LimitID: "7", Moment: wire.Moment{Consistency: wire.Changed}}, work.Stream.Use(oneWay(strings.NewReader(""), &sent))
	}
	plan := importOf(t, c, ImportOptions{Claims: []string{"db"}}, exportOf(20<<20))
	err := fill(t, c, plan, "the tar", meter)
	admintest.WantError(t, "fill", err, "")
	if got, err := io.ReadAll(wire.NewStreamReader(oneWay(&sent, io.Discard))); err != nil || string(got) != "the tar" {
		t.Errorf("the node got %q: %v", got, err)
	}
	if stream := c.Changes()[0].Request.Stream; !stream.AnySize || stream.UsedBytes != 20<<20 || meter.total != 20<<20 {
		t.Errorf("asked for %+v, and expected %d bytes", stream, meter.total)
	}
	admintest.WantError(t, "bind", plan.Bind(t.Context(), c.Session), "")
	if got := c.PV(plan.PV.Name).Annotations; got[volume.AnnLimit] != "7" || got[volume.AnnCopy] != string(wire.Changed) {
		t.Errorf("the PV has %v", got)
	}
}

func TestAFailedFillIsRolledBack(t *testing.T) {
	for want, failure := range map[string]error{"evicted": errors.New("evicted"), "did not confirm a limit": nil} {
		c := admintest.New(t, admintest.Class("limited", map[string]string{"enforceSize": "true"}))
		c.Disks.Show("n1", wire.BaseReport{TotalBytes: 1 << 30, FreeBytes: 1 << 30})
		c.Fail(failure)
		plan := importOf(t, c, ImportOptions{Claims: []string{"db"}, Overrides: binding.Overrides{Class: "limited"}}, exportOf(0))
		err := fill(t, c, plan, "", &fakeMeter{})
		admintest.WantError(t, "fill", err, want)
		if ran := c.Changes(); len(ran) != 2 || ran[1].Steps[0].Verb != wire.Rollback || ran[1].Request.Path != plan.Volume.Path {
			t.Errorf("%s: ran %+v", want, ran)
		}
		if told := strings.Contains(c.Notes(), "A part may be left"); told != (failure != nil) {
			t.Errorf("%s: the notes are %q", want, c.Notes())
		}
	}
}

func TestFillLeavesADirectoryThatHasGotAPV(t *testing.T) {
	c := admintest.New(t)
	plan := importOf(t, c, ImportOptions{Claims: []string{"db"}, Node: "n1"}, exportOf(0))
	c.Add(kubetest.PV(kubetest.Volume("other", "n1", plan.Volume.Dir()), corev1.VolumeBound))
	err := fill(t, c, plan, "", &fakeMeter{})
	admintest.WantError(t, "fill", err, "import under another name")
	if ran := c.Changes(); len(ran) > 0 {
		t.Errorf("ran %+v", ran)
	}
}

// streamOf returns an export's tar, and the stream in which a node sends it.
func streamOf(t *testing.T, header *wire.ExportHeader, trailer wire.Progress) (file, stream []byte) {
	t.Helper()
	var plain, framed bytes.Buffer
	frames := wire.NewStreamWriter(oneWay(strings.NewReader(""), &framed))
	w := tar.NewWriter(io.MultiWriter(&plain, frames))
	if err := errors.Join(w.WriteHeader(header.Tar()), w.Close(), frames.Finish(trailer)); err != nil {
		t.Fatal(err)
	}
	return plain.Bytes(), framed.Bytes()
}

func TestExportCountsOnlyAWholeStream(t *testing.T) {
	file, stream := streamOf(t, exportOf(42), wire.Progress{Skipped: 2})
	c := admintest.New(t, admintest.Pod("app", "db", "wal"), admintest.Pod("other", "logs"))
	c.Add(admintest.Bound("db", "n1")...)
	c.Outcome = func(work task.Task, _ *task.Guard) (task.Result, error) {
		return task.Result{}, work.Stream.Use(oneWay(bytes.NewReader(stream), io.Discard))
	}
	export, err := PlanExport(t.Context(), c.Session, admin.Selection{Names: []string{"db"}})
	if err != nil {
		t.Fatal(err)
	}
	export.RequireConsistent = true
	var out bytes.Buffer
	meter := &fakeMeter{}
	trailer, err := export.Run(t.Context(), c.Session, &out, meter)
	if err != nil || !bytes.Equal(out.Bytes(), file) || trailer[0].Skipped != 2 || meter.total != 42 {
		t.Errorf("wrote %d of %d bytes, expected %d, and ended with %+v: %v", out.Len(), len(file), meter.total, trailer, err)
	}
	if asked := c.Changes()[0].Request.Stream; !asked.RequireConsistent || !slices.Equal(asked.UsedWith, []string{"wal"}) {
		t.Errorf("asked for %+v", asked)
	}
	stream = stream[:len(stream)-1]
	_, err = export.Run(t.Context(), c.Session, io.Discard, meter)
	admintest.WantError(t, "a stream without its end", err, wire.ErrCutShort.Error())
}
