package verify

import (
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/metrics"
)

var stateDesc = prometheus.NewDesc(metrics.Prefix+"volume_disk_state", "1 for each claim whose volume is Missing from its disk, or whose PV is Outdated.",
	[]string{"namespace", "persistentvolumeclaim", "state"}, nil)

// Describe implements prometheus.Collector.
func (v *Verifier) Describe(out chan<- *prometheus.Desc) { out <- stateDesc }

// Collect implements prometheus.Collector.
func (v *Verifier) Collect(out chan<- prometheus.Metric) {
	for _, pv := range v.Cache.Volumes.List() {
		state := volume.DiskStateOf(pv)
		if state == "" || pv.Status.Phase != corev1.VolumeBound || !volume.MadeBy(pv, v.Cache.Provisioner) {
			continue
		}
		if claim, ok := v.Cache.Claim(volume.FromPV(pv).Claim); ok && claim.Spec.VolumeName == pv.Name {
			out <- prometheus.MustNewConstMetric(stateDesc, prometheus.GaugeValue, 1, claim.Namespace, claim.Name, string(state))
		}
	}
}
