package kube

import (
	"errors"
	"net/http"
)

// RelistAfterOutage wraps a transport, so that a cache whose watch could not reach the API server is filled afresh.
//
// client-go takes a refused connection for a passing fault, and later resumes the watch where it was. But if etcd has been
// restored meanwhile, no event says what has gone back, and the cache would show the lost present for good.
func RelistAfterOutage(next http.RoundTripper) http.RoundTripper { return relisting{next} }

type relisting struct{ next http.RoundTripper }

func (r relisting) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil && request.URL.Query().Get("watch") == "true" && request.Context().Err() == nil {
		// Not wrapped, since the cause's type is what has the watch resumed.
		err = errors.New(err.Error())
	}
	return response, err
}
