package snapshots

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// taken returns a snapshot of a claim on n1.
func taken(name, claim string) kubetest.Snapshot {
	return kubetest.TakenSnapshot(name, kubetest.Volume(claim, "n1", claim), noon)
}

// shop has the claims data and wal of the pod db on n1, and site on n2.
func shop(t *testing.T, snapshots ...runtime.Object) *admintest.Cluster {
	t.Helper()
	objects := slices.Concat(admintest.Bound("data", "n1"), admintest.Bound("wal", "n1"), admintest.Bound("site", "n2"))
	return admintest.New(t, append(objects, admintest.Pod("db", "data", "wal"))...).ServeSnapshots(snapshots...)
}

func inventory(t *testing.T, c *admintest.Cluster) *admin.Inventory {
	t.Helper()
	inv, err := c.ListSnapshots(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

func onDisk(found ...wire.FoundSnapshot) wire.BaseReport { return wire.BaseReport{Snapshots: found} }

func failed(s kubetest.Snapshot, why string) {
	s.Content.Status.ReadyToUse, s.Content.Status.Error = new(false), &snapshotv1.VolumeSnapshotError{Message: &why}
}

func TestStates(t *testing.T) {
	found := taken("a", "data").OnDisk
	damaged, earlierTry := wire.FoundSnapshot{SnapshotMetadata: wire.SnapshotMetadata{ID: found.ID}, Damage: "torn"}, found
	earlierTry.TakenAt = noon.Add(-time.Hour)
	asItIs, unknown := func(kubetest.Snapshot) {}, func(s kubetest.Snapshot) { s.Content.Spec.Driver = "csi" }
	for name, c := range map[string]struct {
		edit   func(kubetest.Snapshot)
		n1, n2 wire.BaseReport
		want   string
	}{
		"whole":                      {edit: asItIs, n1: onDisk(found), want: "Ready on n1"},
		"seen from two nodes":        {edit: asItIs, n1: onDisk(found), n2: onDisk(found), want: "Ready on n1"},
		"with an earlier try":        {edit: asItIs, n1: onDisk(found), n2: onDisk(earlierTry), want: "OnDiskOnly on n2, Ready on n1"},
		"not on its disk":            {edit: asItIs, want: "Missing on n1"},
		"on a disk that fails":       {edit: asItIs, n1: wire.BaseReport{Error: "I/O error"}, want: "Ready on n1"},
		"damaged":                    {edit: asItIs, n1: onDisk(damaged), want: "Damaged on n1"},
		"without its objects":        {edit: unknown, n1: onDisk(found), n2: onDisk(found), want: "OnDiskOnly on n1"},
		"damaged, without them":      {edit: unknown, n1: onDisk(damaged), want: "Damaged on n1"},
		"without its VolumeSnapshot": {edit: func(s kubetest.Snapshot) { s.Object.UID = "new" }, n1: onDisk(found), want: "Retained on n1"},
		"being deleted":              {edit: func(s kubetest.Snapshot) { s.Object.DeletionTimestamp = new(metav1.Now()) }, want: "Deleting on n1"},
		"begun":                      {edit: func(s kubetest.Snapshot) { s.Content.Status = nil }, want: "Pending on n1"},
		"failed":                     {edit: func(s kubetest.Snapshot) { failed(s, "full"); s.Content.Status.CreationTime = nil }, want: "Failed on n1"},
		"on a disk that was carried": {edit: func(s kubetest.Snapshot) { failed(s, "gone") }, n2: onDisk(found), want: "Missing on n1, OnDiskOnly on n2"},
	} {
		s := taken("a", "data")
		c.edit(s)
		cluster := shop(t, s.Object, s.Content)
		cluster.Disks.Show("n1", c.n1)
		cluster.Disks.Show("n2", c.n2)
		survey, err := Find(t.Context(), cluster.Session, inventory(t, cluster), Scope{})
		admintest.WantError(t, name, err, c.n1.Error)
		var got []string
		for _, one := range survey.Snapshots {
			state, _ := one.State()
			got = append(got, fmt.Sprintf("%s on %s", state, one.Node.Name))
		}
		if slices.Sort(got); strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestNamed(t *testing.T) {
	theirs, twin, retained := kubetest.Volume("theirs", "n1", "theirs"), taken("twin", "data"), taken("retained", "data")
	theirs.Claim.Namespace, twin.Object.Labels[snapshot.LabelName] = "other", "b"
	lost := taken("lost", "data")
	object, content := snapshot.Recovered(lost.OnDisk.SnapshotMetadata, lost.Stored, kubetest.Provisioner)
	objects := kubetest.ObjectsOf(taken("a", "data"), taken("a", "wal"), kubetest.TakenSnapshot("a", theirs, noon), taken("b", "data"), twin)
	cache := inventory(t, shop(t, append(objects, retained.Content, object, content)...)).Cache
	for name, c := range map[string]struct{ claims, wrong string }{
		"a":         {claims: "data wal"},
		"a-wal":     {claims: "wal"},
		"twin-data": {claims: "data"},
		"b":         {wrong: "both b-data and twin-data are snapshots of claim ns/data"},
		"lost":      {wrong: "VolumeSnapshot lost-data is Pending"},
		"retained":  {wrong: "there is no snapshot"},
		"a-theirs":  {wrong: "there is no snapshot"},
		"":          {wrong: "there is no snapshot"},
		"\x1b[2J":   {wrong: `there is no snapshot "\x1b[2J" in namespace ns`},
	} {
		named, err := Named(cache, "ns", name)
		admintest.WantError(t, name, err, c.wrong)
		if got := strings.Join(slices.Sorted(maps.Keys(named)), " "); got != c.claims {
			t.Errorf("%s: got %q, want %q", name, got, c.claims)
		}
	}
}
