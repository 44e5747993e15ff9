package metrics_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller/metrics"
)

func wantSeries(t *testing.T, m *metrics.Metrics, series ...string) {
	t.Helper()
	scrape := httptest.NewRecorder()
	m.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, line := range series {
		if !strings.Contains(scrape.Body.String(), "\n"+metrics.Prefix+line+"\n") {
			t.Errorf("%s is missing from:\n%s", line, scrape.Body)
		}
	}
}

func TestFirstTryMakesBothSeriesAndOnlySuccessesAreTimed(t *testing.T) {
	m := metrics.New("v1")
	m.Observe(task.Create, "fast", time.Now(), nil)
	wantSeries(t, m,
		`operations_total{action="create",class="fast",outcome="failure"} 0`,
		`operations_total{action="create",class="fast",outcome="success"} 1`)

	m.Observe(task.Create, "fast", time.Now(), errors.New("the disk is full"))
	wantSeries(t, m,
		`operations_total{action="create",class="fast",outcome="failure"} 1`,
		`operation_duration_seconds_count{action="create",class="fast"} 1`)
}

func TestWatchesAreCountedApartFromReads(t *testing.T) {
	m := metrics.New("v1")
	transport := m.CountRequests(promhttp.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		return httptest.NewRecorder().Result(), nil
	}))
	for _, url := range []string{"/pods", "/pods/watch", "/pods?watch=true"} {
		response, err := transport.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
		if err != nil {
			t.Fatalf("%s: %v", url, err)
		}
		response.Body.Close()
	}
	wantSeries(t, m, `api_requests_total{method="GET"} 2`, `api_requests_total{method="WATCH"} 1`)
}

func TestClaimThatFitsNowhereCountsAsAnUnfinishedCreate(t *testing.T) {
	m := metrics.New("v1")
	m.Registry.MustRegister(metrics.Backlog{
		Helpers:  func() (int, int) { return 3, 2 },
		Oldest:   func(task.Action) time.Duration { return time.Minute },
		Unplaced: func() time.Duration { return time.Hour },
	})
	wantSeries(t, m, `helpers{state="waiting"} 3`, `helpers{state="running"} 2`,
		`oldest_unfinished_seconds{action="create"} 3600`, `oldest_unfinished_seconds{action="delete"} 60`)
}
