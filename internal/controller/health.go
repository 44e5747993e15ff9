package controller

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

// readiness is what /ready answers. /health only shows that the process answers: a restart would not fix the API server.
type readiness struct {
	waitingFor atomic.Pointer[string]
	// lacks is a string that names the missing permissions.
	lacks atomic.Value
}

func (r *readiness) await(what string) { r.waitingFor.Store(&what) }

func (r *readiness) ready() { r.waitingFor.Store(nil) }

func (r *readiness) handler(metrics http.Handler) http.Handler {
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) }
	mux := http.NewServeMux()
	mux.Handle("/metrics", metrics)
	mux.HandleFunc("/health", ok)
	mux.HandleFunc("/ready", func(w http.ResponseWriter, request *http.Request) {
		if lacks, _ := r.lacks.Load().(string); lacks != "" {
			http.Error(w, "missing permission: "+lacks, http.StatusServiceUnavailable)
			return
		}
		if what := r.waitingFor.Load(); what != nil {
			http.Error(w, "waiting for "+*what, http.StatusServiceUnavailable)
			return
		}
		ok(w, request)
	})
	return mux
}

// serve listens on the port, and answers in the background until ctx ends.
func serve(ctx context.Context, port int, handler http.Handler, log logrus.FieldLogger) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return fmt.Errorf("--health-port: %w", err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() { log.WithError(server.Serve(listener)).Debug("Health server ended") }()
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return nil
}
