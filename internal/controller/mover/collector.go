package mover

import (
	"github.com/prometheus/client_golang/prometheus"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/metrics"
)

var movesDesc = prometheus.NewDesc(metrics.Prefix+"moving_volumes", "Volumes that are being moved.", []string{"phase"}, nil)

// Describe implements prometheus.Collector.
func (m *Mover) Describe(out chan<- *prometheus.Desc) { out <- movesDesc }

// Collect implements prometheus.Collector.
func (m *Mover) Collect(out chan<- prometheus.Metric) {
	count := map[move.Phase]int{}
	for _, record := range m.Cache.Volumes.Moves() {
		if state, err := move.Of(record); err == nil && volume.MadeBy(record, m.Cache.Provisioner) {
			count[state.Phase] += len(state.Volumes)
		}
	}
	for _, phase := range move.Phases {
		out <- prometheus.MustNewConstMetric(movesDesc, prometheus.GaugeValue, float64(count[phase]), string(phase))
	}
}
