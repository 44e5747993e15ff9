package move

import (
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
)

func TestRequestsAsPeopleTypeThem(t *testing.T) {
	for _, text := range []string{`{"node": "b"}`, "node: b", "{node: b}", "\ufeffnode: b\r\n"} {
		if r, err := ParseRequest(text); err != nil || r.Node != "b" {
			t.Errorf("%q gives %+v: %v", text, r, err)
		}
	}
	for text, cause := range map[string]string{
		"": "neither node nor path", "b": "not a request such as", "to: b": `unknown field "to"`,
		"{node: b, id: ../x}": "id may have", "{node: b, bandwidth: -1}": "negative", "{node: b, bandwidth: 50Mi}": "bandwidth",
	} {
		if _, err := ParseRequest(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", text, err, cause)
		}
	}
}

func TestRequestForARollback(t *testing.T) {
	const snapshots = "snapshots: {pvc-a: before-a}\n"
	for _, more := range []string{"", "noEvict: true", "node: b"} {
		if r, err := ParseRequest(snapshots + more); err != nil || !r.RollsBack() || r.HasLastPass() || r.Snapshots["pvc-a"] != "before-a" {
			t.Errorf("%q gives %+v: %v", more, r, err)
		}
	}
	for _, option := range []string{"dataIsThere: true", "promote: true", "verify: true", "purgeSource: true", "bandwidth: 1"} {
		if _, err := ParseRequest(snapshots + option); err == nil || !strings.Contains(err.Error(), "only noEvict goes with snapshots") {
			t.Errorf("%q: got %v", option, err)
		}
	}
	if _, err := ParseRequest("snapshots: {}"); err == nil || !strings.Contains(err.Error(), "neither node nor path") {
		t.Errorf("no snapshots: got %v", err)
	}
}

func TestPVNamesItsSnapshotUntilTheNextSwitch(t *testing.T) {
	v := Volume{Source: volume.Volume{PV: "pv", Path: "/a/old"}, Target: volume.Volume{PV: "pv", Path: "/a/new"}}
	rollback := Move{Request: Request{ID: "one", Snapshots: map[string]string{"pv": "before", "other": "another"}}}
	pv := rollback.Switched(v, v.Source.ToPV(volume.PVOptions{Type: volume.Local}))
	if got := pv.Annotations[AnnRolledBack]; got != "before" {
		t.Errorf("after the rollback it names %q", got)
	}
	if got, named := (Move{Request: Request{ID: "two"}}).Switched(v, pv).Annotations[AnnRolledBack]; named {
		t.Errorf("after a move it names %q", got)
	}
}

func TestFenceAndSwitchChangeOnlyWhereTheDataIs(t *testing.T) {
	on := func(node string) volume.Volume {
		return volume.Volume{PV: "pv", Base: "/" + node, Path: "/" + node + "/dir", Node: volume.Node{Name: node, LabelKey: corev1.LabelHostname, LabelValue: node}}
	}
	v, m := Volume{Source: on("a"), Target: on("b")}, Move{Request: Request{ID: "one"}}
	v.Source.LimitID, v.Source.EnforceSize = "project-1", true
	pv := v.Source.ToPV(volume.PVOptions{Type: volume.HostPath, ReclaimPolicy: corev1.PersistentVolumeReclaimRetain})
	pv.Annotations["theirs"], pv.Finalizers = "kept", []string{"example.com/theirs"}

	fenced := volume.WithFence(pv, true)
	if !volume.Fenced(fenced) || !reflect.DeepEqual(volume.FromPV(fenced), v.Source) || !reflect.DeepEqual(Unstored(fenced), pv) {
		t.Errorf("the fenced PV is %+v", fenced)
	}
	switched := m.Switched(v, fenced)
	if volume.Fenced(switched) || !m.HasSwitched(switched) || m.HasSwitched(fenced) || !reflect.DeepEqual(volume.FromPV(switched), v.Target) ||
		switched.Annotations["theirs"] != "kept" || len(switched.Finalizers) != 1 || switched.Spec.HostPath == nil ||
		switched.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		t.Errorf("the switched PV is %+v", switched)
	}
}
