package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"local-path-provisioner/internal/api/task"
)

var (
	helpersDesc = prometheus.NewDesc(Prefix+"helpers",
		"Helpers that are queued or wait for their pod to start, and helpers that run.", []string{"state"}, nil)
	oldestDesc = prometheus.NewDesc(Prefix+"oldest_unfinished_seconds",
		"Age of the oldest create or delete that has not succeeded, or 0.", []string{"action"}, nil)
)

// Backlog reports the leader's unfinished work at each scrape.
type Backlog struct {
	Helpers func() (waiting, running int)
	Oldest  func(task.Action) time.Duration
	// Unplaced, if set, is the age of the oldest claim that never comes to us because it fits on no node.
	Unplaced func() time.Duration
}

// Describe implements prometheus.Collector.
func (b Backlog) Describe(out chan<- *prometheus.Desc) {
	out <- helpersDesc
	out <- oldestDesc
}

// Collect implements prometheus.Collector.
func (b Backlog) Collect(out chan<- prometheus.Metric) {
	waiting, running := b.Helpers()
	out <- prometheus.MustNewConstMetric(helpersDesc, prometheus.GaugeValue, float64(waiting), "waiting")
	out <- prometheus.MustNewConstMetric(helpersDesc, prometheus.GaugeValue, float64(running), "running")
	for _, action := range []task.Action{task.Create, task.Delete} {
		oldest := b.Oldest(action)
		if action == task.Create && b.Unplaced != nil {
			oldest = max(oldest, b.Unplaced())
		}
		out <- prometheus.MustNewConstMetric(oldestDesc, prometheus.GaugeValue, oldest.Seconds(), string(action))
	}
}
