package moving

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/kube/kubetest"
)

// splitScene has a pod that cannot start, since its claim c is on the node old and its claim d on small.
func splitScene(more ...runtime.Object) func(*scene) {
	return func(s *scene) {
		d := kubetest.Volume("d", "small", "d")
		claim := kubetest.Claim(d)
		claim.Spec.VolumeName = d.PV
		s.more = append([]runtime.Object{claim, kubetest.PV(d, corev1.VolumeBound)}, more...)
		s.pods = []corev1.Pod{replica("split", "c", "d")}
		s.pods[0].Spec.NodeName = ""
	}
}

func pvsOf(m move.Move) (pvs []string) {
	for _, v := range m.Volumes {
		pvs = append(pvs, v.Source.PV)
	}
	return pvs
}

func TestClaimsOnTwoNodesAreJoined(t *testing.T) {
	p := plannerFor(t, splitScene())
	for name, c := range map[string]struct {
		request move.Request
		want    []string
		refusal string
	}{
		"on the other's node":  {move.Request{Node: "small"}, []string{"pvc-c"}, ""},
		"with the other named": {move.Request{Node: "small", With: map[string]string{"pvc-d": ""}}, []string{"pvc-c"}, ""},
		"with its own base":    {move.Request{Node: "small", With: map[string]string{"pvc-d": kubetest.Base + "/"}}, []string{"pvc-c"}, ""},
		"on a third node":      {move.Request{Node: "large"}, []string{"pvc-c", "pvc-d"}, ""},
		"not on a default":     {move.Request{Path: kubetest.Base, With: map[string]string{"pvc-d": ""}}, nil, "name the node that both are to be on"},
	} {
		m, err := p.Plan(t.Context(), "pvc-c", c.request)
		wantError(t, name, err, c.refusal)
		if !slices.Equal(pvsOf(m), c.want) {
			t.Errorf("%s: %q move, want %q", name, pvsOf(m), c.want)
		}
	}
	if m, err := p.Choose(t.Context(), kubetest.Volume("c", "old", "c"), move.Request{}); err != nil || m.Node != "small" {
		t.Errorf("an evacuation chooses %q, and not the node that has the other claim: %v", m.Node, err)
	}
}

func TestClaimDoesNotJoinOneThatIsLeaving(t *testing.T) {
	leaving := move.Move{Volumes: []move.Volume{{Source: kubetest.Volume("d", "small", "d"), Target: kubetest.Volume("d", "large", "d")}}}
	p := plannerFor(t, splitScene(leaving.Record(leaving.Volumes[0], kubetest.Provisioner)))
	_, err := p.Plan(t.Context(), "pvc-c", move.Request{Node: "small"})
	wantError(t, "the plan", err, "claim ns/d: it is being moved already")
}
