package orphans

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube/kubetest"
)

const (
	oldPV  = "pvc-11111111-1111-1111-1111-111111111111"
	oldDir = oldPV + "_ns_db"
)

func inventoryOf(t testing.TB, objects ...runtime.Object) *admin.Inventory {
	inv, err := admintest.New(t).ListHolders(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, pv := range objects {
		if err := inv.Cache.Volumes.Informer.GetStore().Add(pv); err != nil {
			t.Fatal(err)
		}
	}
	return inv
}

func TestAnOrphanIsWhatEveryPartOfALongListLeaves(t *testing.T) {
	reports := map[string][]wire.BaseReport{"n1": {
		{Path: kubetest.Base, Found: []wire.Found{{Dir: "known-to-second"}, {Dir: "lost"}, {Dir: "ns"}}},
		{Path: kubetest.Base, Found: []wire.Found{{Dir: "known-to-first"}, {Dir: "lost"}, {Dir: "ns/lost"}}},
	}}
	if got := orphansIn(reports, inventoryOf(t), nil); len(got) != 2 || got[0].Path != "/base/lost" || got[1].Path != "/base/ns/lost" {
		t.Errorf("got %v", got)
	}
}

func TestScanLeavesOutWhatIsInUseOrHoldsABase(t *testing.T) {
	live := kubetest.PV(kubetest.Volume("live", "n1", "live"), corev1.VolumeBound)
	reports := map[string][]wire.BaseReport{"n1": {{Path: kubetest.Base, Found: []wire.Found{{Dir: "live"}, {Dir: "lost"}, {Dir: "disks"}}}}}
	if got := orphansIn(reports, inventoryOf(t, live), []string{kubetest.Base, "/base/disks/ssd"}); len(got) != 1 || got[0].Path != "/base/lost" {
		t.Errorf("got %v", got)
	}
}

func TestScanGoesOnWithoutANodeThatIsDown(t *testing.T) {
	down := kubetest.Node("down", "down")
	down.Status.Conditions = nil
	c := admintest.New(t, down)
	c.Disks.Show("n1", wire.BaseReport{Found: []wire.Found{{Dir: oldDir}}})
	found, err := Scan(t.Context(), c.Session, Scope{})
	admintest.WantError(t, "scan", err, "down: the node is not Ready")
	if len(found) != 1 || found[0].Volume != oldPV || found[0].Claim != "db" {
		t.Errorf("found %+v", found)
	}
}

func TestAMetadataFileOutranksTheNameOnlyIfItIsValid(t *testing.T) {
	const otherPV = "pvc-22222222-2222-2222-2222-222222222222"
	for want, m := range map[string]*wire.Metadata{
		oldPV + " ns/db":       {PV: otherPV, Claim: wire.ClaimMetadata{Namespace: "shop", Name: "\x1b[2J"}},
		oldPV + " shop/logs":   {PV: "hand-made", Claim: wire.ClaimMetadata{Namespace: "shop", Name: "logs"}},
		otherPV + " shop/logs": {PV: otherPV, Claim: wire.ClaimMetadata{Namespace: "shop", Name: "logs"}},
	} {
		o := New("n1", kubetest.Base, wire.Found{Dir: oldDir, Metadata: m})
		if got := o.Volume + " " + o.Namespace + "/" + o.Claim; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestJSONHasOnlyTheReleasedKeys(t *testing.T) {
	o := New("n1", kubetest.Base, wire.Found{Dir: "lost", Owners: "someone"})
	o.Held, o.Rank, o.PurgePV = errors.New("held"), copies.Newer, &corev1.PersistentVolume{}
	got, err := json.Marshal(o)
	if want := `{"node":"n1","path":"/base/lost","base":"/base","archive":false,"bytes":0,"changed":"0001-01-01T00:00:00Z"}`; err != nil || string(got) != want {
		t.Errorf("got %s: %v", got, err)
	}
}

func TestImpliedBase(t *testing.T) {
	for dir, want := range map[string]string{
		"/old/" + oldDir:                 "/old",
		"/old/.archive/" + oldDir:        "/old",
		"/base/inner/.archive/" + oldDir: "/base/inner",
		"/base/.archive/" + oldDir:       "",
		"/base/inner/" + oldDir:          "",
		"/" + oldDir:                     "",
		"/old/any-name":                  "",
	} {
		if got := impliedBase(dir, []string{kubetest.Base}); got != want {
			t.Errorf("%s: got %q, want %q", dir, got, want)
		}
	}
}

// BenchmarkOrphans shows whether the time for each directory stays the same as their number grows.
func BenchmarkOrphans(b *testing.B) {
	for _, count := range []int{6000, 60000} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			report := wire.BaseReport{Path: kubetest.Base}
			var live []runtime.Object
			for i := range count {
				report.Found = append(report.Found, wire.Found{Dir: fmt.Sprint("lost-", i)})
				if i%10 == 0 {
					live = append(live, kubetest.PV(kubetest.Volume(fmt.Sprint(i), "n1", fmt.Sprint("live-", i)), corev1.VolumeBound))
				}
			}
			inv := inventoryOf(b, live...)
			for b.Loop() {
				if found := orphansIn(map[string][]wire.BaseReport{"n1": {report}}, inv, nil); len(found) != count {
					b.Fatalf("found %d", len(found))
				}
			}
		})
	}
}
