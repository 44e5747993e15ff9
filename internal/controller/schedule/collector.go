package schedule

import (
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/metrics"
)

var (
	claimLabels = []string{"namespace", "persistentvolumeclaim"}

	countDesc   = prometheus.NewDesc(metrics.Prefix+"snapshots", "Snapshots of a claim's volume that are ready.", claimLabels, nil)
	newestDesc  = prometheus.NewDesc(metrics.Prefix+"snapshot_newest_timestamp_seconds", "When the newest of them was taken.", claimLabels, nil)
	overdueDesc = prometheus.NewDesc(metrics.Prefix+"snapshot_overdue_seconds", "For how long a scheduled snapshot of a claim has been due; 0 if none is.", claimLabels, nil)
)

// Describe implements prometheus.Collector.
func (s *Scheduler) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{countDesc, newestDesc, overdueDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (s *Scheduler) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, claim volume.Claim) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, claim.Namespace, claim.Name)
	}
	for _, object := range s.Cache.Claims.List() {
		var times []time.Time
		for _, content := range s.Cache.Snapshots.OfVolume(object.Spec.VolumeName) {
			if snapshot.Ready(content) && content.DeletionTimestamp == nil && s.Cache.ServesDriver(content.Spec.Driver) {
				times = append(times, snapshot.TakenAt(content))
			}
		}
		if of := (volume.Claim{Namespace: object.Namespace, Name: object.Name}); len(times) > 0 {
			gauge(countDesc, float64(len(times)), of)
			gauge(newestDesc, float64(slices.MaxFunc(times, time.Time.Compare).Unix()), of)
		}
	}
	claims := slices.DeleteFunc(s.claimsIn(metav1.NamespaceAll), func(c claim) bool { return !c.scheduled() })
	since := s.sightAll(claims)
	for _, c := range claims {
		due := since[c.PV].since
		if c.unreadable == nil {
			// A first snapshot is not late for the time before its schedule was seen.
			times := goodTimes(s.takenOf(c.PV))
			if next := c.due(c.schedule, times); len(times) > 0 || next.After(due) {
				due = next
			}
		}
		gauge(overdueDesc, max(0, time.Since(due).Seconds()), c.Claim)
	}
}

// sightAll takes all the claims that have a schedule, and forgets the others.
func (s *Scheduler) sightAll(claims []claim) map[string]sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := map[string]sighting{}
	for _, c := range claims {
		now[c.PV] = s.sight(c.PV)
	}
	s.seen = maps.Clone(now)
	return now
}
