//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

type listedSnapshot struct {
	Name, Claim, VolumeSnapshot, State, Node string
	ExclusiveBytes                           int64
}

// listSnapshots returns them by the names of their VolumeSnapshots.
func listSnapshots(e *kit.Env) map[string]listedSnapshot {
	e.T.Helper()
	var list struct{ Items []listedSnapshot }
	e.Must(json.Unmarshal([]byte(adminWant(e, 0, inNamespace(e, "snapshots", "-o", "json")).Stdout), &list))
	byName := map[string]listedSnapshot{}
	for _, item := range list.Items {
		byName[item.VolumeSnapshot] = item
	}
	return byName
}

// ofNewClass makes a VolumeSnapshotClass, and has a snapshot name it.
func ofNewClass(e *kit.Env, driver string, policy snapshotv1.DeletionPolicy) kit.SnapshotOption {
	class := &snapshotv1.VolumeSnapshotClass{ObjectMeta: metav1.ObjectMeta{Name: e.Unique("class")}, Driver: driver, DeletionPolicy: policy}
	e.Apply(class)
	return func(s *snapshotv1.VolumeSnapshot) { s.Spec.VolumeSnapshotClassName = &class.Name }
}

// inGroup declares in a VolumeSnapshot what the command snapshot does.
func inGroup(name, together string) kit.SnapshotOption {
	return func(s *snapshotv1.VolumeSnapshot) {
		s.Labels, s.Annotations = map[string]string{snapshot.LabelName: name}, map[string]string{snapshot.AnnTogether: together}
	}
}

// wantRestored sees that a new claim, made from a snapshot on a node, has a text in its file "f".
func wantRestored(e *kit.Env, name, node, text string, options ...kit.ClaimOption) {
	e.T.Helper()
	pv := e.Provision(e.Unique("restored"), node, append(options, kit.FromSnapshot(name))...)
	wantFile(e, node, kit.DirOf(pv)+"/f", text)
}

func TestSnapshotOutlivesItsClaimAndGivesClaimsOnAnyNode(t *testing.T) {
	e, file := withPauses(t).InstallWithSnapshots(), t.TempDir()+"/snapshot.tar"
	e.MountDisk(kit.Node2, e.Base, kit.Ext4, "100M")
	source := e.Provision("db", kit.Node2)
	dir := kit.DirOf(source)
	fillVolume(e, dir)
	described := describeVolume(e, dir)
	foreign := e.CreateSnapshot("foreign", "db", ofNewClass(e, "other.example.test", snapshotv1.VolumeSnapshotContentDelete))
	e.CreateClaim("early", kit.FromSnapshot("first"), kit.On(kit.Node1))
	first := e.TakeSnapshot("first", "db")
	wantText(e, "the class and the size", e.Kubectl("get", "volumesnapshot", "first", "-o", "jsonpath={.spec.volumeSnapshotClassName} {.status.restoreSize}"), e.Class+" 16Mi")

	e.WriteFile(kit.Node2, dir+"/f", "later")
	e.CreateSnapshot("second", "db")
	// A snapshot that has been asked for is still taken.
	deleteVolume(e, kit.Node2, source)
	second := e.TreeOf(e.AwaitSnapshot("second"))
	if listed := listSnapshots(e); len(listed) != 2 || listed["second"].ExclusiveBytes > 200<<10 || listed["second"].Node != kit.Node2 {
		t.Errorf("want two snapshots that share their large file, got %+v", listed)
	}
	adminWant(e, 0, []string{"disks", "--node", kit.Node2}, "SNAPSHOTS")
	if orphans := adminItems(e, "orphans"); len(orphans) > 0 {
		t.Errorf("these are listed as orphans: %+v", orphans)
	}

	e.CreateClaim("small", kit.FromSnapshot("first"), kit.On(kit.Node2), kit.Sized("1Mi"))
	for node, pv := range map[string]*corev1.PersistentVolume{kit.Node1: e.AwaitBound("early"), kit.Node2: e.Provision("here", kit.Node2, kit.FromSnapshot("first"))} {
		wantSameVolumes(e, describeOn(e, node, kit.DirOf(pv)), described)
		wantText(e, "the copy's consistency", pv.Annotations[volume.AnnCopy], string(wire.FromSnapshot))
	}
	e.AwaitEvent("small", "Warning", "restoreSize 16Mi")
	e.DeleteClaim("small")
	e.DeleteSnapshot("first")
	e.AwaitSnapshotGone("first")
	if e.Exists(kit.Node2, path.Dir(first)) || !e.Exists(kit.Node2, second+"/sub/f") {
		t.Error("the first snapshot is still there, or the second has lost the file that they shared")
	}

	adminWant(e, 0, inNamespace(e, "export", "--snapshot", "second", "db", "--path", "f", "--file", file))
	wantText(e, "the single file", e.Run("tar", "-tf", file)+e.Run("tar", "-xOf", file), "./f\nlater")
	e.Must(os.Remove(file))
	adminWant(e, 0, inNamespace(e, "export", "--snapshot", "second", "db", "--file", file, "--require-consistent"))
	adminWant(e, 0, []string{"import", "--file", file, "--node", kit.Node1})
	wantFile(e, kit.Node1, kit.DirOf(e.AwaitBound("db"))+"/f", "later")

	now, err := e.Snapshots.VolumeSnapshots(e.Namespace).Get(e.Ctx, "foreign", metav1.GetOptions{})
	if e.Must(err); now.ResourceVersion != foreign.ResourceVersion {
		t.Errorf("another driver's snapshot has been changed to %+v", now)
	}
}

func TestRetainedSnapshotComesBackAsAPreProvisionedOne(t *testing.T) {
	e := withPauses(t).InstallWithSnapshots()
	old := earlierVolume(e, "old", func(*corev1.PersistentVolume) {})
	e.WriteFile(kit.Node2, kit.DirOf(old)+"/f", "kept")
	e.CreateSnapshot("retained", "old", ofNewClass(e, e.Provisioner, snapshotv1.VolumeSnapshotContentRetain))
	content := e.AwaitSnapshot("retained")
	e.DeleteSnapshot("retained")
	e.AwaitSnapshotGone("retained")
	wantText(e, "its state", listSnapshots(e)["retained"].State, "Retained")
	e.Kubectl("delete", "volumesnapshotcontent", content.Name)
	wantFile(e, kit.Node2, e.TreeOf(content)+"/f", "kept")

	for name, handle := range map[string]string{"again": snapshot.HandleOf(content), "absent": snapshot.HandleOf(content) + "-x"} {
		given := &snapshotv1.VolumeSnapshotContent{ObjectMeta: metav1.ObjectMeta{Name: e.Unique("content")}, Spec: snapshotv1.VolumeSnapshotContentSpec{
			Driver: e.Provisioner, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete, Source: snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: &handle},
			VolumeSnapshotRef: corev1.ObjectReference{Namespace: e.Namespace, Name: name}, SourceVolumeMode: new(corev1.PersistentVolumeFilesystem),
		}}
		e.Apply(given)
		e.CreateSnapshot(name, "", func(s *snapshotv1.VolumeSnapshot) {
			s.Spec.Source = snapshotv1.VolumeSnapshotSource{VolumeSnapshotContentName: &given.Name}
		})
	}
	e.AwaitSnapshot("again")
	e.AwaitEvent("absent", "Warning SnapshotFailed", "there is no snapshot at")
	wantRestored(e, "again", kit.Node2, "kept")
	e.Kubectl("annotate", "volumesnapshot", "again", snapshot.AnnKeep+"=1s")
	e.AwaitSnapshotGone("again")
	e.AwaitRemoved(kit.Node2, e.Base+"/"+wire.SnapshotStore)
}

func TestSnapshotIsOfOneInstantOrSaysWhyNot(t *testing.T) {
	e := withPauses(t).InstallWithSnapshots(kit.WithEnv("SNAPSHOTS_PER_CLAIM", "2"))
	e.MountDisk(kit.Node2, e.Base, kit.Ext4, "64M")
	e.Provision("db", kit.Node2, kit.Annotated(wire.AnnMaxPause, "0"))
	_, dir := startCounting(e)
	take := func(name string) []string { return inNamespace(e, "snapshot", "pod/counter", "--name", name) }
	wantNothingLeft := func() {
		e.Await("nothing to be left", func() error {
			left := e.Kubectl("get", "volumesnapshots", "-o", "name") + strings.Join(volumesIn(e, e.Base), " ")
			return kit.Expect(!strings.Contains(left, "snapshot"), "there are %s", left)
		})
	}

	e.Part("no pause is allowed", func() {
		adminWant(e, 1, take("busy"), "no snapshot was taken", "forbids a pause")
		wantNothingLeft()
	})
	annotateClaim(e, "db", wire.AnnMaxPause, "30s")
	e.Part("a full disk", func() {
		e.OnNode(kit.Node2, `head -c 30M /dev/urandom >"$1/large"`, dir)
		adminWant(e, 1, take("full"), "too little free space")
		wantNothingLeft()
		awaitCounting(e, dir)
		e.OnNode(kit.Node2, `rm "$1/large"`, dir)
	})
	e.Part("the most that a claim may have", func() {
		for _, name := range []string{"a", "b"} {
			tree := e.TakeSnapshot(name, "db")
			e.AwaitEvent(name, "Normal SnapshotTaken", "paused")
			wantCounted(e, e.ReadFile(kit.Node2, tree+"/first"), e.ReadFile(kit.Node2, tree+"/second"))
		}
		e.CreateSnapshot("c", "db")
		e.AwaitEvent("c", "Warning SnapshotFailed", "the most that it may have")
		e.DeleteSnapshot("a")
		e.AwaitSnapshot("c")
	})
	e.Part("a removal needs no space", func() {
		e.DeletePod("counter")
		e.OnNode(kit.Node2, `! cat /dev/zero >"$1/filler" 2>/dev/null`, dir)
		e.Kubectl("delete", "volumesnapshots", "--all", "--timeout=3m")
		wantNothingLeft()
	})
}

func TestScheduleTakesAGroupTogetherAndPrunesOnlyItsOwn(t *testing.T) {
	e := withPauses(t).InstallWithSnapshots()
	e.MountDisk(kit.Node2, e.Base, kit.XFS, "320M")
	class := e.CreateClass(nil)
	provisionFilled(e, map[string]kit.ClaimOption{"data": kit.OfClass(class), "wal": kit.OfClass(class), "typo": kit.Annotated(volume.AnnSchedule, "hourly")})
	e.StartPod("db", "data", kit.Mount("wal", "/wal"))
	e.TakeSnapshot("by-hand", "data")
	e.Kubectl("annotate", "storageclass", class, volume.AnnSchedule+"=10s=2")
	e.AwaitEvent("typo", "Warning SnapshotFailed", "needs the number of snapshots")

	first := awaitScheduled(e, "")
	if data, wal := e.AwaitSnapshot(first+"-data"), e.AwaitSnapshot(first+"-wal"); !snapshot.TakenAt(data).Equal(snapshot.TakenAt(wal)) {
		t.Errorf("the group is of %s and %s", snapshot.TakenAt(data), snapshot.TakenAt(wal))
	}
	awaitScheduled(e, first)
	e.AwaitSnapshotGone(first + "-data")
	e.AwaitSnapshotGone(first + "-wal")
	e.Kubectl("annotate", "storageclass", class, volume.AnnSchedule+"-")
	e.AwaitSnapshot("by-hand")
	metrics := e.Metrics()
	if metrics.Sum("local_path_snapshot_newest_timestamp_seconds", "persistentvolumeclaim=wal") == 0 || metrics.Sum("local_path_snapshot_overdue_seconds", "persistentvolumeclaim=typo") == 0 {
		t.Error("the metrics lack the newest snapshot, or the schedule that is behind")
	}
}

// awaitScheduled returns the name of a scheduled snapshot that is later than another.
func awaitScheduled(e *kit.Env, after string) (name string) {
	e.T.Helper()
	e.Await("a scheduled snapshot", func() error {
		names := strings.Fields(e.Kubectl("get", "volumesnapshots", "-o", `jsonpath={.items[*].metadata.labels.local\.path\.provisioner/snapshot}`))
		name = slices.Max(append(names, after))
		return kit.Expect(name > after, "there are %q", names)
	})
	return name
}

func TestChartWorksWithoutTheCRDsAndItsUninstallKeepsSnapshots(t *testing.T) {
	e := kit.Exclusive(t)
	e.Run("kubectl", "delete", "--ignore-not-found", "--timeout=3m", "--filename", kit.SnapshotCRDs())
	if notes := helmInstall(e, chartDir, "--set", "snapshots=true"); !strings.Contains(notes, "lacks the VolumeSnapshot CRDs") {
		t.Errorf("the notes are:\n%s", notes)
	}
	provisionFilled(e, map[string]kit.ClaimOption{"db": kit.OfClass(e.Class)})
	deleteVolume(e, kit.Node2, e.Provision("other", kit.Node2))
	adminWant(e, 1, inNamespace(e, "snapshot", "db"), "snapshot-crds.yaml")
	if count := strings.Count(e.ControllerLogs(), "VolumeSnapshot"); count != 1 {
		t.Errorf("the log speaks of the CRDs %d times", count)
	}

	e.InstallSnapshotCRDs()
	helmRelease(e, "upgrade", chartDir, "--reuse-values")
	tree := e.TakeSnapshot("kept", "db")
	adminWant(e, 0, []string{"doctor", "--node", kit.Node2}, "the default VolumeSnapshotClass is "+e.Class)
	helmRelease(e, "uninstall", "--wait")
	e.AwaitSnapshot("kept")
	wantFile(e, kit.Node2, tree+"/f", "db")
}
