package standbys

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
)

// protected returns a bound claim with a standby on n2.
func protected(name, node, group string, prepared bool) []runtime.Object {
	objects := admintest.Bound(name, node)
	standby := volume.Standby{ID: "s", Group: group, Copy: kubetest.Volume(name, "n2", name), Prepared: prepared}
	objects[1].(*corev1.PersistentVolume).Annotations[volume.AnnStandbyCopy] = standby.Encode()
	return objects
}

func TestSelect(t *testing.T) {
	c := admintest.New(t)
	c.Add(protected("data", "n1", "pvc-wal", true)...)
	c.Add(protected("wal", "n1", "pvc-wal", true)...)
	c.Add(protected("new", "n1", "pvc-new", false)...)
	c.Add(protected("n2", "deleted", "pvc-n2", true)...)
	c.Add(admintest.Bound("plain", "n1")...)
	ephemeral := admintest.Bound("scratch", "n1")
	ephemeral[0].(*corev1.PersistentVolumeClaim).OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Name: "pod", Controller: new(true)}}
	c.Add(ephemeral...)
	inv, err := c.ListHolders(t.Context())
	admintest.WantError(t, "list", err, "")
	for _, test := range []struct {
		target    Target
		want, err string
	}{
		{Target{Name: "n1", Namespace: "other"}, "[ns/wal ns/data] -ns/new -ns/plain ", ""},
		{Target{Name: "n1", Namespace: "other", OnlyNamespace: true}, "", ""},
		{Target{Name: "deleted", Namespace: "ns"}, "[ns/n2] ", ""},
		{Target{Name: "data", Namespace: "ns"}, "[ns/wal ns/data] ", ""},
		{Target{Name: "plain", Namespace: "ns"}, "-ns/plain ", ""},
		{Target{Name: "n2", Namespace: "ns"}, "", "say node/n2 or pvc/n2"},
		{Target{Name: "pvc/n2", Namespace: "ns"}, "[ns/n2] ", ""},
		{Target{Name: "node/n2", Namespace: "ns"}, "", ""},
		{Target{Name: "node/data", Namespace: "ns"}, "", `there is no node "data"`},
		{Target{Name: "pvc/n1", Namespace: "ns"}, "", `there is no claim "n1"`},
		{Target{Name: "data", Namespace: "other"}, "", "no claim of that name in namespace other"},
		{Target{Name: "ns/data", Namespace: "ns"}, "", "with -n"},
	} {
		selection, err := Select(inv, test.target)
		admintest.WantError(t, test.target.Name, err, test.err)
		var got string
		for _, g := range selection.Groups {
			got += fmt.Sprintf("%v ", g.Claims())
		}
		for _, v := range selection.Without {
			got += fmt.Sprintf("-%s ", v.Claim)
		}
		if got != test.want {
			t.Errorf("%+v: got %q, want %q", test.target, got, test.want)
		}
	}
}

func TestSelectFindsAVolumeWhosePVAMoveIsReplacing(t *testing.T) {
	objects := protected("db", "n1", "pvc-db", true)
	pv := objects[1].(*corev1.PersistentVolume)
	v := move.Volume{Source: volume.FromPV(pv), Target: kubetest.Volume("db", "n2", "other"), Swapping: pv}
	record := move.Move{Phase: move.Stopping, Volumes: []move.Volume{v}}.Record(v, kubetest.Provisioner)
	for _, stored := range [][]runtime.Object{{objects[0], record}, {objects[0], record, pv}} {
		inv, err := admintest.New(t, stored...).ListHolders(t.Context())
		admintest.WantError(t, "list", err, "")
		for _, name := range []string{"n1", "db"} {
			if got, err := Select(inv, Target{Name: name, Namespace: "ns"}); err != nil || len(got.Groups) != 1 || len(got.Groups[0]) != 1 {
				t.Errorf("%s, among %d objects: got %+v, with the error %v", name, len(stored), got, err)
			}
		}
	}
}
