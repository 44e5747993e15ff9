package snapshots

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestNewPlan(t *testing.T) {
	for _, test := range []struct{ names, name, class, want, note, wrong string }{
		{names: "pod/db site", name: "a", want: "[a-data a-wal][a-data a-wal][a-site]"},
		{names: "wal", name: "a", class: "snapshots", want: "[a-wal]", note: "together with ns/data"},
		{names: "pod/db", name: "old", wrong: "VolumeSnapshot ns/old-wal exists already"},
		{names: "site", name: "a", class: "nope", wrong: `there is no VolumeSnapshotClass "nope"`},
		{names: "nope", name: "a", wrong: "claim ns/nope"},
	} {
		c := shop(t, taken("old", "wal").Object)
		plan, err := NewPlan(t.Context(), c.Session, Options{Selection: admin.Selection{Names: strings.Fields(test.names)}, Name: test.name, Class: test.class, Keep: "2d"})
		admintest.WantError(t, test.names, err, test.wrong)
		var got string
		for _, object := range plan.Objects() {
			if object.Annotations[snapshot.AnnKeep] == "2d" {
				got += fmt.Sprint(snapshot.Together(object))
			}
		}
		if notes := c.Notes(); got != test.want || !strings.Contains(notes, test.note) || test.note == "" && notes != "" {
			t.Errorf("%+v: got %s and the notes %q", test, got, notes)
		}
	}
}

// answer plays the controller, which fails the snapshots of one claim.
func answer(c *admintest.Cluster, failing string) {
	c.FakeSnapshots.PrependReactor("get", "volumesnapshotcontents", func(action clienttesting.Action) (bool, runtime.Object, error) {
		list, err := c.FakeSnapshots.Tracker().List(snapshotv1.SchemeGroupVersion.WithResource("volumesnapshots"), snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshot"), "ns")
		if err != nil {
			return true, nil, err
		}
		for _, object := range list.(*snapshotv1.VolumeSnapshotList).Items {
			if claim := *object.Spec.Source.PersistentVolumeClaimName; snapshot.ContentName(&object) == action.(clienttesting.GetAction).GetName() {
				s := kubetest.TakenSnapshot("a", kubetest.Volume(claim, "n1", claim), noon)
				if claim == failing {
					failed(s, "the disk is full")
				}
				return true, s.Content, nil
			}
		}
		return false, nil, nil
	})
}

func TestRunLeavesAllOrNone(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*admintest.Cluster)
		left    int
		wrong   string
	}{
		"all are taken":      {func(c *admintest.Cluster) { answer(c, "") }, 3, ""},
		"one fails":          {func(c *admintest.Cluster) { answer(c, "site") }, 0, "claim ns/site: the disk is full"},
		"no controller runs": {func(*admintest.Cluster) {}, 0, "the controller has not taken up"},
		"another has just taken a name": {
			func(c *admintest.Cluster) { _ = c.FakeSnapshots.Tracker().Add(taken("a", "site").Object) }, 1, "creating VolumeSnapshot ns/a-site",
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := shop(t)
			plan, err := NewPlan(t.Context(), c.Session, Options{Selection: admin.Selection{All: true}, Name: "a"})
			if err != nil {
				t.Fatal(err)
			}
			test.prepare(c)
			_, err = plan.Run(t.Context(), c.Session)
			admintest.WantError(t, name, err, test.wrong)
			if left := inventory(t, c).Cache.Snapshots.List(); len(left) != test.left {
				t.Errorf("%s: %d are left, want %d", name, len(left), test.left)
			}
		})
	}
}
