package job

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/admin/backup/restic"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// memory is a repository. It does not exist until Init.
type memory struct {
	exists, staleLock bool
	snapshots         []restic.Snapshot
	files             map[string][]byte
}

func (m *memory) Init(context.Context) error {
	m.exists, m.files = true, map[string][]byte{}
	return nil
}

func (m *memory) Unlock(context.Context) error {
	m.staleLock = false
	return nil
}

func (m *memory) CheckWritable(context.Context) error {
	switch {
	case !m.exists:
		return restic.ErrNoRepository
	case m.staleLock:
		return restic.ErrLocked
	}
	return nil
}

func (m *memory) Snapshots(context.Context, string) ([]restic.Snapshot, error) {
	return m.snapshots, nil
}

func (m *memory) Save(_ context.Context, file restic.File, write func(io.Writer) error) (restic.Summary, error) {
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return restic.Summary{}, err
	}
	id := fmt.Sprint("id", len(m.files))
	m.files[id] = content.Bytes()
	at := time.Now().Add(time.Duration(len(m.files)) * time.Millisecond)
	m.snapshots = append(m.snapshots, restic.Snapshot{ID: id, Time: at, Host: file.Host, Paths: []string{"/" + file.Name}, Tags: file.Tags})
	return restic.Summary{ID: id, Bytes: int64(content.Len())}, nil
}

func (m *memory) Forget(_ context.Context, ids []string) error {
	m.snapshots = slices.DeleteFunc(m.snapshots, func(s restic.Snapshot) bool { return slices.Contains(ids, s.ID) })
	return nil
}

func (m *memory) Dump(_ context.Context, id, _ string) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(m.files[id])), nil
}

type noMeter struct{}

func (noMeter) String() string                  { return "" }
func (noMeter) Expect(int64)                    {}
func (noMeter) Counting(to io.Writer) io.Writer { return to }

// rig is a job that keeps one backup of each volume, and a cluster in which each volume has one file.
type rig struct {
	Job
	*admintest.Cluster
	t          *testing.T
	repository *memory
	// broken has the cause for which a claim's export fails, and busy the claims whose files change meanwhile.
	broken map[string]error
	busy   map[string]bool
	// onImport turns the content that a scratch claim is sent into what its disk then has.
	onImport func(content string) (string, error)
	scratch  string
	// made has the scratch claims and PVs as they were created.
	made []runtime.Object
}

func newRig(t *testing.T, claims ...string) *rig {
	t.Helper()
	retention, err := catalog.NewRetention(1, "none")
	admintest.WantError(t, "retention", err, "")
	r := &rig{t: t, Cluster: admintest.New(t), repository: &memory{}, broken: map[string]error{}, busy: map[string]bool{}}
	r.onImport = func(content string) (string, error) { return content, nil }
	r.Job = Job{
		Session: r.In("system"), Settings: options.Backup{On: true, Cluster: "here", MaxAge: time.Hour}, Retention: retention,
		Open: func() (Repository, error) { return r.repository, nil }, NewMeter: func() backup.Meter { return noMeter{} },
		Self: backup.Pod{Name: "job", UID: "job-uid"},
	}
	for _, name := range claims {
		r.addClaim(name, "n1", nil)
	}
	for _, node := range []string{"n1", "n2"} {
		r.Disks.Show(node, wire.BaseReport{TotalBytes: 1 << 30, FreeBytes: 1 << 29})
	}
	r.Outcome = r.onNode
	r.Fake.PrependReactor("create", "*", r.bindScratch)
	r.Fake.PrependReactor("delete", "persistentvolumeclaims", r.reclaim)
	return r
}

func (r *rig) addClaim(name, node string, labels map[string]string) {
	objects := admintest.Bound(name, node)
	claim := objects[0].(*corev1.PersistentVolumeClaim)
	claim.Labels, claim.CreationTimestamp.Time = labels, time.Now()
	r.Add(objects...)
}

// bindScratch does what Kubernetes would.
func (r *rig) bindScratch(action clienttesting.Action) (bool, runtime.Object, error) {
	object := action.(clienttesting.CreateAction).GetObject()
	r.made = append(r.made, object.DeepCopyObject())
	switch object := object.(type) {
	case *corev1.PersistentVolume:
		object.Status.Phase, object.Spec.ClaimRef.UID = corev1.VolumeBound, "scratch"
	case *corev1.PersistentVolumeClaim:
		object.UID = "scratch"
	}
	return false, nil, nil
}

// reclaim does what the controller would.
func (r *rig) reclaim(action clienttesting.Action) (bool, runtime.Object, error) {
	pvs := corev1.SchemeGroupVersion.WithResource("persistentvolumes")
	list, err := r.Fake.Tracker().List(pvs, corev1.SchemeGroupVersion.WithKind("PersistentVolume"), "")
	if err != nil {
		return true, nil, err
	}
	for _, pv := range list.(*corev1.PersistentVolumeList).Items {
		ref := pv.Spec.ClaimRef
		if ref.UID != "" && ref.Name == action.(clienttesting.DeleteAction).GetName() && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			err = r.Fake.Tracker().Delete(pvs, "", pv.Name)
		}
	}
	return err != nil, nil, err
}

type connection struct {
	io.Reader
	io.Writer
}

func (r *rig) onNode(work task.Task, _ *task.Guard) (task.Result, error) {
	if work.Action == task.Import {
		return task.Result{}, r.receive(work)
	}
	var framed bytes.Buffer
	frames := wire.NewStreamWriter(connection{strings.NewReader(""), &framed})
	w, trailer := tar.NewWriter(frames), wire.Progress{Moment: wire.Moment{Consistency: wire.Unchanged}}
	for _, m := range work.Request.Stream.Group {
		name, content := m.Metadata.Claim.Name, "data of "+m.Metadata.Claim.Name
		if err := r.broken[name]; err != nil {
			return task.Result{}, err
		}
		if r.busy[name] && work.Request.Stream.RequireConsistent {
			return task.Result{}, errors.New("files changed while they were read")
		} else if r.busy[name] {
			trailer.Consistency = wire.Changed
		}
		if _, ok := m.Metadata.Claim.Labels[volume.LabelScratch]; ok {
			content = r.scratch
		}
		err := errors.Join(w.WriteHeader(wire.ExportHeader{Claim: m.Metadata, Folder: name}.Tar()), w.WriteHeader(&tar.Header{Name: name + "/file", Size: int64(len(content))}))
		_, written := io.WriteString(w, content)
		admintest.WantError(r.t, "the node's tar", errors.Join(err, written, w.Flush()), "")
	}
	return task.Result{}, errors.Join(frames.Finish(trailer), work.Stream.Use(connection{&framed, io.Discard}))
}

func (r *rig) receive(work task.Task) error {
	var sent bytes.Buffer
	if err := work.Stream.Use(connection{strings.NewReader(""), &sent}); err != nil {
		return err
	}
	archive := tar.NewReader(wire.NewStreamReader(connection{&sent, io.Discard}))
	for {
		h, err := archive.Next()
		if err != nil {
			return err
		}
		if h.Typeflag == tar.TypeReg {
			content, err := io.ReadAll(archive)
			admintest.WantError(r.t, "the command's tar", err, "")
			r.scratch, err = r.onImport(string(content))
			return err
		}
	}
}

// night runs the job, which must fail with the text or, for "", succeed.
func (r *rig) night(failure string) {
	r.t.Helper()
	admintest.WantError(r.t, "the job", r.Run(r.t.Context()), failure)
}

// wantStored checks the claims of each backup, the oldest first.
func (r *rig) wantStored(want string) {
	r.t.Helper()
	var got string
	for _, b := range slices.Backward(catalog.Of(r.repository.snapshots)) {
		got += fmt.Sprint(b.Claims())
	}
	if got != want {
		r.t.Errorf("the repository has %s, want %s; the notes are:\n%s", got, want, r.Notes())
	}
}

func (r *rig) wantStatus(want string) {
	r.t.Helper()
	scope, _ := r.Settings.Scope()
	survey, err := Find(r.t.Context(), r.Job.Session, scope, "")
	admintest.WantError(r.t, "the survey", err, "")
	var got []string
	for _, c := range survey.Claims {
		status, _ := c.Status(r.Settings)
		got = append(got, c.Name+":"+string(status))
	}
	if strings.Join(got, " ") != want {
		r.t.Errorf("the claims are %q, want %s", got, want)
	}
}
