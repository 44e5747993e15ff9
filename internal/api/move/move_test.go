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
