package ownership_test

import (
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership"
)

func stateWithSnapshots(t *testing.T, snapshots []runtime.Object, objects ...runtime.Object) ownership.State {
	t.Helper()
	s := stateOf(t, objects...)
	csi := &snapshotv1.VolumeSnapshotClass{ObjectMeta: metav1.ObjectMeta{Name: "csi"}, Driver: "csi"}
	if err := s.Cache.ListSnapshots(t.Context(), kubetest.SnapshotClient(append(snapshots, kubetest.SnapshotClass(), csi)...)); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestASnapshotThatIsStillToBeTakenHoldsItsVolume(t *testing.T) {
	const held = "VolumeSnapshot ns/a-db is still to be taken"
	db, released := kubetest.Volume("db", "n", "db"), metav1.Now().Rfc3339Copy()
	pv, earlierClaim := kubetest.PV(db, corev1.VolumeReleased), db
	pv.Status.LastPhaseTransitionTime, earlierClaim.PV = &released, "pvc-earlier"
	asked := func(edit func(*snapshotv1.VolumeSnapshot)) []runtime.Object {
		object := kubetest.BegunSnapshot("a", db).Object
		edit(object)
		return []runtime.Object{object}
	}
	for name, c := range map[string]struct {
		snapshots []runtime.Object
		reason    string
	}{
		"without a content":  {asked(func(*snapshotv1.VolumeSnapshot) {}), held},
		"without a class":    {asked(func(s *snapshotv1.VolumeSnapshot) { s.Spec.VolumeSnapshotClassName = nil }), held},
		"with a content":     {kubetest.ObjectsOf(kubetest.BegunSnapshot("a", db)), held},
		"taken":              {kubetest.ObjectsOf(kubetest.TakenSnapshot("a", db, released.Time)), ""},
		"of an earlier PV":   {kubetest.ObjectsOf(kubetest.BegunSnapshot("a", earlierClaim)), ""},
		"asked for too late": {asked(func(s *snapshotv1.VolumeSnapshot) { s.CreationTimestamp.Time = released.Add(time.Second) }), ""},
		"being deleted":      {asked(func(s *snapshotv1.VolumeSnapshot) { s.DeletionTimestamp = &released }), ""},
		"another driver's":   {asked(func(s *snapshotv1.VolumeSnapshot) { s.Spec.VolumeSnapshotClassName = new("csi") }), ""},
		"another tenant's":   {asked(func(s *snapshotv1.VolumeSnapshot) { s.Namespace = "other" }), ""},
		"scheduled":          {[]runtime.Object{snapshot.NewScheduled("ns", "snapshots", []string{"db"}, released.Time)[0]}, ""},
	} {
		wantRefusal(t, name, stateWithSnapshots(t, c.snapshots, pv).MayDestroy(ownership.Directory{Volume: db}), c.reason)
	}
}

func TestTheHelperOfAGroupHoldsEachOfItsVolumes(t *testing.T) {
	data, wal := kubetest.Volume("data", "n", "data"), kubetest.Volume("wal", "n", "wal")
	first, second := kubetest.BegunSnapshot("a", data), kubetest.BegunSnapshot("a", wal)
	second.Stored.TakenBy = first.Stored.ID
	second.Content.Annotations[snapshot.AnnStored] = second.Stored.Encode()
	work := task.ForSnapshots([]volume.Volume{data, wal}, []wire.SnapshotMetadata{first.OnDisk.SnapshotMetadata, second.OnDisk.SnapshotMetadata})
	leftByAMove := wal
	leftByAMove.PV, leftByAMove.Of = "pvc-wal-moved", wal.PV
	for reason, state := range map[string]corev1.ContainerState{"is being taken of": kubetest.Running, "": kubetest.Exited(1, "")} {
		s := stateWithSnapshots(t, kubetest.ObjectsOf(first, second), kubetest.Helper(t, work, state).Pod)
		for _, v := range []volume.Volume{data, wal, leftByAMove} {
			wantRefusal(t, v.PV, s.MayDestroy(ownership.Directory{Volume: v}), reason)
		}
		wantRefusal(t, "its copy on another node", s.MayDestroy(ownership.Directory{Volume: kubetest.Volume("wal", "m", "wal")}), "")
	}
}

func TestACopyOfASnapshotNeedsNoSourcePV(t *testing.T) {
	tree, restored := kubetest.BegunSnapshot("a", kubetest.Volume("db", "n", "db")).Stored.Tree(), kubetest.Volume("copy", "n", "copy")
	restored.Making.Source = volume.Source{PV: tree.PV, Base: tree.Base, Path: tree.Path}
	_, err := stateOf(t).MayTake(ownership.Directory{Volume: restored})
	wantRefusal(t, "taking its directory", err, "")
}
