package moving

import (
	"fmt"
	"testing"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestEachGroupIsPlannedOnceAndCountsOnThoseBefore(t *testing.T) {
	for want, free := range map[string]freeBytes{
		"[2 to large 1 to small] []":   {"large": 1000, "small": 25},
		"[2 to large] [[pvc-c]]":       {"large": 25, "small": 5},
		"[1 to large] [[pvc-a pvc-b]]": {"large": 15, "small": 5},
		"[] [[pvc-a pvc-b] [pvc-c]]":   {"large": 5, "small": 5},
	} {
		p := plannerFor(t, func(s *scene) { s.free = free })
		var sources []volume.Volume
		for _, pv := range []string{"pvc-c", "pvc-b", "pvc-a", "pvc-c"} {
			source, err := p.Source(pv, false)
			if err != nil {
				t.Fatal(err)
			}
			sources = append(sources, source)
		}
		plans, stuck := p.Elsewhere(t.Context(), kubetest.Client(), sources, move.Request{NoEvict: true})
		var moves []string
		var left [][]string
		for _, m := range plans {
			moves = append(moves, fmt.Sprint(len(m.Volumes), " to ", m.Node))
		}
		for _, group := range stuck {
			left = append(left, group.PVs)
		}
		if got := fmt.Sprint(moves, left); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
