package volume

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

func TestFenceLeavesNoHostnamePossibleAndComesOffAgain(t *testing.T) {
	for _, key := range []string{corev1.LabelHostname, "disk"} {
		pv := Volume{PV: "pvc-1", Node: Node{Name: "n", LabelKey: key, LabelValue: "n"}, Base: "/b", Path: "/b/x"}.ToPV(PVOptions{Type: Local})
		fenced := WithFence(pv, true)

		var possible sets.Set[string]
		for _, requirement := range termsOf(fenced)[0].MatchExpressions {
			if named := sets.New(requirement.Values...); requirement.Key == corev1.LabelHostname && possible == nil {
				possible = named
			} else if requirement.Key == corev1.LabelHostname {
				possible = possible.Intersection(named)
			}
		}
		if possible.Len() > 0 {
			t.Errorf("by %s: a scheduler would try only %v", key, sets.List(possible))
		}
		if Fenced(pv) || !Fenced(fenced) || !reflect.DeepEqual(FromPV(fenced), FromPV(pv)) || !reflect.DeepEqual(WithFence(fenced, false), pv) {
			t.Errorf("by %s: the fence changes what the PV says: %+v", key, fenced.Spec.NodeAffinity)
		}
	}
}
