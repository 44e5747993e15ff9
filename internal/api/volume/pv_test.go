package volume

import (
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestPVKeepsAllThatDeleteNeeds(t *testing.T) {
	local := Volume{
		PV: "pvc-1", Node: Node{Name: "n", UID: "u", LabelKey: "disk", LabelValue: "7"}, Base: "/b", Path: "/b/x/y", Bytes: 1024, LimitID: "id",
		Choices: Choices{RequireBase: true, RequireRoom: true, EnforceSize: true, Shareable: true, Archive: true, ArchiveFor: time.Hour},
	}
	shared := Volume{PV: "pvc-2", Node: Node{Name: "n"}, Shared: true, Base: "/b", Path: "/b/x", Bytes: 1024}
	for _, want := range []Volume{local, shared} {
		for _, kind := range []Type{Local, HostPath} {
			if got := FromPV(want.ToPV(PVOptions{Type: kind, Capacity: resource.MustParse("1Ki")})); !reflect.DeepEqual(got, want) {
				t.Errorf("as %s:\n got %+v\nwant %+v", kind, got, want)
			}
		}
	}
}

func TestKubeletMayRemakeOnlyAPlainDirectory(t *testing.T) {
	for want, volumes := range map[corev1.HostPathType][]Volume{
		corev1.HostPathDirectoryOrCreate: {{}},
		corev1.HostPathDirectory:         {{LimitID: "id"}, {Choices: Choices{RequireBase: true}}},
	} {
		for _, v := range volumes {
			if got := *v.ToPV(PVOptions{Type: HostPath}).Spec.HostPath.Type; got != want {
				t.Errorf("%+v has type %s, want %s", v, got, want)
			}
		}
	}
}

func TestAffinityOfOtherPVs(t *testing.T) {
	in := func(key string, values ...string) []corev1.NodeSelectorRequirement {
		return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}
	}
	for name, c := range map[string]struct {
		terms []corev1.NodeSelectorTerm
		want  Node
	}{
		"by label":   {[]corev1.NodeSelectorTerm{{MatchExpressions: in("k", "v")}}, Node{LabelKey: "k", LabelValue: "v"}},
		"by field":   {[]corev1.NodeSelectorTerm{{MatchFields: in("metadata.name", "n")}}, Node{Name: "n"}},
		"two values": {[]corev1.NodeSelectorTerm{{MatchExpressions: in("k", "v", "w")}}, Node{}},
		"two terms":  {[]corev1.NodeSelectorTerm{{MatchExpressions: in("k", "v")}, {MatchExpressions: in("k", "w")}}, Node{}},
	} {
		pv := &corev1.PersistentVolume{}
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: c.terms}}
		if got := FromPV(pv); got.Node != c.want || got.Shared {
			t.Errorf("%s: node %+v, shared %v", name, got.Node, got.Shared)
		}
	}
}
