// Package metrics holds the controller's Prometheus series. No label takes its value from an error or a user's text.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"local-path-provisioner/internal/api/task"
)

// Prefix begins the name of every series that is ours.
const Prefix = "local_path_"

// Metrics lasts as long as the process. What only a leader knows is registered while it leads.
type Metrics struct {
	Registry *prometheus.Registry

	ConfigValid    prometheus.Gauge
	Leader         prometheus.Gauge
	JanitorRemoved *prometheus.CounterVec
	MoveBytes      *prometheus.CounterVec

	operations *prometheus.CounterVec
	durations  *prometheus.HistogramVec
	requests   *prometheus.CounterVec
}

// New returns the series of a controller of that version.
func New(version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	in := promauto.With(prometheus.WrapRegistererWithPrefix(Prefix, registry))
	in.NewGauge(prometheus.GaugeOpts{
		Name: "build_info", Help: "Always 1; the label has the version.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	return &Metrics{
		Registry:    registry,
		ConfigValid: in.NewGauge(prometheus.GaugeOpts{Name: "config_valid", Help: "0 while the latest config is rejected, else 1."}),
		Leader:      in.NewGauge(prometheus.GaugeOpts{Name: "leader", Help: "1 while this replica does the work, else 0."}),
		JanitorRemoved: in.NewCounterVec(prometheus.CounterOpts{
			Name: "janitor_removed_total", Help: "Helper pods that the janitor removed.",
		}, []string{"reason"}),
		MoveBytes: in.NewCounterVec(prometheus.CounterOpts{
			Name: "move_sent_bytes_total", Help: "Bytes of data that the finished copies of moves sent.",
		}, []string{"step"}),
		operations: in.NewCounterVec(prometheus.CounterOpts{
			Name: "operations_total", Help: "Tries at an operation, by how they ended.",
		}, []string{"action", "class", "outcome"}),
		durations: in.NewHistogramVec(prometheus.HistogramOpts{
			Name: "operation_duration_seconds", Help: "Time that a successful try took.",
			Buckets: []float64{0.5, 1, 1.5, 2, 3, 5, 10, 20, 60, 120, 600, 3600},
		}, []string{"action", "class"}),
		requests: in.NewCounterVec(prometheus.CounterOpts{
			Name: "api_requests_total", Help: "Requests to the Kubernetes API server.",
		}, []string{"method"}),
	}
}

// Observe counts one try that began at start.
func (m *Metrics) Observe(action task.Action, class string, start time.Time, err error) {
	// Both series exist from the first try, so that rate() sees the first failure.
	failures := m.operations.WithLabelValues(string(action), class, "failure")
	successes := m.operations.WithLabelValues(string(action), class, "success")
	if err != nil {
		failures.Inc()
		return
	}
	successes.Inc()
	m.durations.WithLabelValues(string(action), class).Observe(time.Since(start).Seconds())
}

// Handler serves the series.
func (m *Metrics) Handler() http.Handler {
	// A compressor's tables would cost more memory than a scrape's bytes are worth.
	return promhttp.HandlerFor(m.Registry, promhttp.HandlerOpts{DisableCompression: true})
}

// CountRequests wraps a Kubernetes client's transport.
func (m *Metrics) CountRequests(next http.RoundTripper) http.RoundTripper {
	return promhttp.RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
		method := request.Method
		if request.URL.Query().Has("watch") {
			method = "WATCH"
		}
		m.requests.WithLabelValues(method).Inc()
		return next.RoundTrip(request)
	})
}
