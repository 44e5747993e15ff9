package usage

import (
	"maps"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/kubetest"
)

// gather returns each series by the end of its name.
func gather(t *testing.T, s *Surveyor) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(VolumeStats{Surveyor: s})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			got[strings.TrimPrefix(family.GetName(), "kubelet_volume_stats_")] += series.GetGauge().GetValue()
		}
	}
	return got
}

func TestVolumeStats(t *testing.T) {
	roomy := wire.BaseReport{FreeBytes: 5000, TotalInodes: 900, FreeInodes: 600}
	stats := func(used, available, inodes, usedInodes, freeInodes float64) map[string]float64 {
		return map[string]float64{
			"capacity_bytes": 100, "used_bytes": used, "available_bytes": available, "inodes": inodes, "inodes_used": usedInodes, "inodes_free": freeInodes,
		}
	}
	of := func(figure int64) map[string]int64 { return map[string]int64{"pvc-db": figure} }
	for name, c := range map[string]struct {
		disk         wire.BaseReport
		used, inodes map[string]int64
		released     bool
		want         map[string]float64
	}{
		"it has space":              {disk: roomy, used: of(30), inodes: of(7), want: stats(30, 70, 607, 7, 600)},
		"it is past its size":       {disk: roomy, used: of(130), inodes: of(7), want: stats(130, 0, 607, 7, 600)},
		"its disk is fuller":        {disk: wire.BaseReport{FreeBytes: 2, TotalInodes: 900}, used: of(30), inodes: of(7), want: stats(30, 2, 7, 7, 0)},
		"its limit gave the bytes":  {disk: roomy, used: of(30), want: stats(30, 70, 900, 300, 600)},
		"inodes are made as needed": {disk: wire.BaseReport{FreeBytes: 5000}, used: of(30), inodes: of(7), want: stats(30, 70, 0, 7, 0)},
		"it is missing":             {disk: roomy},
		"its claim is gone":         {disk: roomy, used: of(30), inodes: of(7), released: true},
	} {
		t.Run(name, func(t *testing.T) {
			v := kubetest.Volume("db", "a", "db")
			v.Bytes = 100
			claim := kubetest.Claim(v)
			if !c.released {
				claim.Spec.VolumeName = v.PV
			}
			s := &Surveyor{Env: loop.Env{Cache: kubetest.Cache(t, kubetest.Node("a", "a"), kubetest.PV(v, corev1.VolumeBound), claim)}}
			s.store("a", &findings{bases: map[string]wire.BaseReport{v.Root(): c.disk}, used: c.used, inodes: c.inodes})
			if got := gather(t, s); !maps.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}
