package controller

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"local-path-provisioner/internal/kube"
)

// recheckEvery is the least time between two checks of the permissions.
const recheckEvery = 5 * time.Second

// noticeRefusals wraps the client's transport, and has the permissions checked when a request is forbidden.
// So an idle controller asks nothing.
func (p *Process) noticeRefusals(next http.RoundTripper) http.RoundTripper {
	return promhttp.RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil && response.StatusCode == http.StatusForbidden {
			signal(p.forbidden)
		}
		return response, err
	})
}

// followPermissions keeps the controller unready while it lacks a permission that every install needs.
// Without one it may not even be able to raise an event.
func (p *Process) followPermissions(ctx context.Context) {
	for was := ""; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
			return
		case <-p.forbidden:
		}
		missing, err := kube.Missing(ctx, p.Client, kube.NeededPermissions(p.Flags.Namespace))
		if now := strings.Join(missing, "; "); err == nil && now != was {
			was = now
			if p.status.lacks.Store(now); now != "" {
				p.Log.Error("Missing permission: " + now + ". Another install may have rewritten the role or its binding; apply the manifest or chart again")
			} else {
				p.Log.Info("The missing permissions have been granted")
				signal(p.reloaded)
			}
		}
		if err != nil || was != "" {
			signal(p.forbidden)
		}
		select {
		case <-ctx.Done():
		case <-time.After(recheckEvery):
		}
	}
}

// signal leaves a value in a channel of size one, unless it has one.
func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
