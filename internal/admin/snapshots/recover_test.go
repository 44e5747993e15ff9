package snapshots

import (
	"strings"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestRecoveryNamesASnapshotAsItWasNamedIfItCan(t *testing.T) {
	lost := taken("a", "data")
	earlierTry := func(status snapshotv1.VolumeSnapshotStatus) []runtime.Object {
		object, _ := snapshot.Recovered(lost.OnDisk.SnapshotMetadata, lost.Stored, kubetest.Provisioner)
		object.Status = &status
		return []runtime.Object{object}
	}
	for name, test := range map[string]struct {
		there []runtime.Object
		want  string
	}{
		"in an empty cluster":        {nil, "a-data"},
		"after a try that broke off": {earlierTry(snapshotv1.VolumeSnapshotStatus{Error: &snapshotv1.VolumeSnapshotError{}}), "a-data"},
		"beside one without content": {earlierTry(snapshotv1.VolumeSnapshotStatus{BoundVolumeSnapshotContentName: new("gone")}), lost.Stored.ID},
		"beside one with its name":   {[]runtime.Object{lost.Object}, lost.Stored.ID},
	} {
		c := shop(t, test.there...)
		c.Disks.Show("n1", onDisk(taken("a", "data").OnDisk))
		plans, err := PlanRecovery(t.Context(), c.Session, inventory(t, c), Scope{}, "")
		if err != nil || len(plans) != 1 {
			t.Fatalf("%s: got %v, %v", name, plans, err)
		}
		admintest.WantError(t, name, plans[0].Apply(t.Context(), c.Session), "")
		inv := inventory(t, c)
		object, ok := inv.Cache.Snapshots.Get("ns/" + test.want)
		contents := inv.Cache.ContentsAt(lost.Stored)
		if !ok || len(contents) != 1 || snapshot.ContentName(object) != contents[0].Name || snapshot.SnapshotKey(contents[0]) != snapshot.Key(object) {
			t.Errorf("%s: got %v and %v", name, object, contents)
		}
		if plans, err = PlanRecovery(t.Context(), c.Session, inv, Scope{}, ""); err != nil || len(plans) > 0 {
			t.Errorf("%s: a second run gives %v, %v", name, plans, err)
		}
	}
}

func TestWhatRecoveryPassesOver(t *testing.T) {
	known, meanwhile, theirs := taken("known", "data"), taken("meanwhile", "data"), taken("theirs", "data")
	theirs.OnDisk.Volume.Claim.Namespace = "other"
	c := shop(t, known.Object, known.Content)
	c.Disks.Show("n1", onDisk(known.OnDisk, meanwhile.OnDisk, theirs.OnDisk, wire.FoundSnapshot{SnapshotMetadata: wire.SnapshotMetadata{ID: "\x1b[2J"}, Damage: "torn"}))
	inv := inventory(t, c)
	_, err := c.Snapshots.SnapshotV1().VolumeSnapshotContents().Create(t.Context(), meanwhile.Content, metav1.CreateOptions{})
	admintest.WantError(t, "creating a content", err, "")
	plans, err := PlanRecovery(t.Context(), c.Session, inv, Scope{}, "ns")
	if notes := c.Notes(); err != nil || len(plans) > 0 || !strings.Contains(notes, "torn") || strings.Contains(notes, "\x1b") {
		t.Errorf("got %v, %v and the notes %q", plans, err, notes)
	}
}

func TestRecoveryLooksInABaseThatHasLeftTheConfig(t *testing.T) {
	c := shop(t)
	scope := Scope{Sites: []string{admin.SharedSite}, Besides: orphans.Scope{Bases: []string{"/old/"}, Shared: true}}
	survey, err := Find(t.Context(), c.Session, inventory(t, c), scope)
	if shared := survey.Reports[admin.SharedSite]; err != nil || len(survey.Reports) != 1 || len(shared) != 1 || shared[0].Path != "/old" {
		t.Errorf("got %v, %v", survey.Reports, err)
	}
	_, err = Find(t.Context(), c.Session, inventory(t, c), Scope{Besides: orphans.Scope{Bases: []string{"old"}}})
	admintest.WantError(t, "a relative base", err, "is not the full path")
}
