package kube

import (
	"net"
	"net/http"
	"testing"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// client-go resumes a watch, and does not list again, after exactly the errors that IsConnectionRefused accepts.
func TestOnlyAWatchLosesTheTypeOfARefusedConnection(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = listener.Close()
	client := http.Client{Transport: RelistAfterOutage(http.DefaultTransport)}
	for query, resumed := range map[string]bool{"?watch=true": false, "": true} {
		_, err := client.Get("http://" + listener.Addr().String() + "/api/v1/pods" + query) //nolint:bodyclose // It has no response.
		if err == nil || utilnet.IsConnectionRefused(err) != resumed {
			t.Errorf("%q gives %v", query, err)
		}
	}
}
