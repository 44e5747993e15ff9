package controller

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"k8s.io/apimachinery/pkg/util/wait"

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
			kube.Offer(p.forbidden, struct{}{})
		}
		return response, err
	})
}

// followPermissions keeps the controller unready while it lacks a permission that every install needs.
// Without one it may not even be able to raise an event.
func (p *Process) followPermissions(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		select {
		case <-ctx.Done():
		case <-p.forbidden:
			if !p.checkPermissions(ctx) {
				kube.Offer(p.forbidden, struct{}{})
			}
		}
	}, recheckEvery)
}

func (p *Process) checkPermissions(ctx context.Context) (granted bool) {
	missing, err := kube.Missing(ctx, p.Client, kube.NeededPermissions(p.Flags.Namespace))
	if err != nil {
		return false
	}
	now := strings.Join(missing, "; ")
	switch was, _ := p.status.lacks.Swap(now).(string); {
	case now == was:
	case now != "":
		p.Log.Error("Missing permission: " + now + ". Another install may have rewritten the role or its binding; apply the manifest or chart again")
	default:
		p.Log.Info("The missing permissions have been granted")
		kube.Offer(p.worthRetrying, struct{}{})
	}
	return now == ""
}
