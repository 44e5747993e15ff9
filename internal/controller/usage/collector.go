package usage

import (
	"maps"

	"github.com/prometheus/client_golang/prometheus"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/metrics"
)

var (
	claimLabels = []string{"namespace", "persistentvolumeclaim"}
	baseLabels  = []string{"node", "path"}

	usedDesc      = prometheus.NewDesc(metrics.Prefix+"volume_used_bytes", "Bytes on disk in a claim's volume, at the last survey.", claimLabels, nil)
	requestedDesc = prometheus.NewDesc(metrics.Prefix+"volume_requested_bytes", "Bytes that a claim requests.", claimLabels, nil)
	totalDesc     = prometheus.NewDesc(metrics.Prefix+"base_total_bytes", "Size of a base path's filesystem.", baseLabels, nil)
	freeDesc      = prometheus.NewDesc(metrics.Prefix+"base_free_bytes", "Free bytes of a base path's filesystem, at the last survey.", baseLabels, nil)
	allocatedDesc = prometheus.NewDesc(metrics.Prefix+"base_promised_bytes", "Sum of the sizes of the volumes in a base path.", baseLabels, nil)
)

// Describe implements prometheus.Collector.
func (s *Surveyor) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{usedDesc, requestedDesc, totalDesc, freeDesc, allocatedDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. It goes by today's claims, so a series ends with its claim.
func (s *Surveyor) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for name, found := range s.latest() {
		node, exists := s.Cache.Nodes.Get(name)
		if !exists && name != sharedFilesystems {
			continue
		}
		allocated := map[string]float64{}
		for _, v := range s.Cache.OurVolumesOn(node) {
			if !v.IsArchive() {
				allocated[v.Root()] += float64(v.Bytes)
			}
			if requested, ok := s.requested(v); ok {
				gauge(requestedDesc, requested, v.Claim.Namespace, v.Claim.Name)
				if used, ok := found.used[v.PV]; ok {
					gauge(usedDesc, float64(used), v.Claim.Namespace, v.Claim.Name)
				}
			}
		}
		for _, standby := range s.Cache.StandbysOn(node) {
			allocated[standby.Root()] += float64(standby.Bytes)
		}
		for path, base := range found.bases {
			gauge(totalDesc, float64(base.TotalBytes), name, path)
			gauge(freeDesc, float64(base.FreeBytes), name, path)
			gauge(allocatedDesc, allocated[path], name, path)
		}
	}
}

// latest returns the last survey of each node.
func (s *Surveyor) latest() map[string]findings {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.found)
}

func (s *Surveyor) requested(v volume.Volume) (float64, bool) {
	claim, ok := s.Cache.Claim(v.Claim)
	if !ok || claim.Spec.VolumeName != v.PV {
		return 0, false
	}
	return claim.Spec.Resources.Requests.Storage().AsApproximateFloat64(), true
}
