// Package health serves the probes and the metrics.
package health

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
)

// Status is what /ready answers. /health only shows that the process answers: a restart would not mend the API server.
type Status struct {
	waitingFor atomic.Pointer[string]
}

// Await makes the replica unready.
func (s *Status) Await(what string) { s.waitingFor.Store(&what) }

// Ready makes it ready.
func (s *Status) Ready() { s.waitingFor.Store(nil) }

// Handler returns the routes.
func (s *Status) Handler(metrics http.Handler) http.Handler {
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) }
	mux := http.NewServeMux()
	mux.Handle("/metrics", metrics)
	mux.HandleFunc("/health", ok)
	mux.HandleFunc("/ready", func(w http.ResponseWriter, r *http.Request) {
		if what := s.waitingFor.Load(); what != nil {
			http.Error(w, "waiting for "+*what, http.StatusServiceUnavailable)
			return
		}
		ok(w, r)
	})
	return mux
}

// Serve listens on the port, and answers in the background until stop.
func Serve(ctx context.Context, port int, handler http.Handler, log logrus.FieldLogger) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return nil, fmt.Errorf("--health-port: %w", err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() { log.WithError(server.Serve(listener)).Debug("Health server ended") }()
	return func() { _ = server.Close() }, nil
}
