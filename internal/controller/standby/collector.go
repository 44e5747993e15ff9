package standby

import (
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/controller/metrics"
)

var (
	claimLabels = []string{"namespace", "persistentvolumeclaim"}

	ageDesc    = prometheus.NewDesc(metrics.Prefix+"standby_age_seconds", "Age of a claim's standby, or +Inf while it has no whole one.", claimLabels, nil)
	maxAgeDesc = prometheus.NewDesc(metrics.Prefix+"standby_max_age_seconds", "Age beyond which only an admin promotes a claim's standby.", claimLabels, nil)
	pauseDesc  = prometheus.NewDesc(metrics.Prefix+"standby_pause_seconds", "How long the latest sync of a claim's standby paused its pods.", claimLabels, nil)
)

// Describe implements prometheus.Collector.
func (s *Syncs) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{ageDesc, maxAgeDesc, pauseDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. A claim that asks for a standby and has none counts too, so that an alert finds it.
func (s *Syncs) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, claim api.Claim) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, claim.Namespace, claim.Name)
	}
	covered := map[string]bool{}
	for _, g := range groupsOf(s.Env, s.Cache.WithStandby()) {
		now, age := s.statusOf(g), math.Inf(1)
		if !now.asOf.IsZero() {
			age = time.Since(now.asOf).Seconds()
		}
		for _, m := range g.members {
			covered[m.PV] = true
			gauge(ageDesc, age, m.claim)
			gauge(maxAgeDesc, g.policy.MaxAge.Seconds(), m.claim)
			gauge(pauseDesc, now.source.Paused.Seconds(), m.claim)
		}
	}
	for _, claim := range s.Cache.Claims.List() {
		asking := s.Cache.StandbyClaim(claim)
		if _, eligible := eligibleVolume(s.Cache, claim); eligible && asking.Asks() && !covered[claim.Spec.VolumeName] {
			policy, _ := api.PolicyOf(asking)
			gauge(ageDesc, math.Inf(1), asking)
			gauge(maxAgeDesc, policy.MaxAge.Seconds(), asking)
		}
	}
}
