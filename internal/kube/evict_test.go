package kube

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestDryRunEvictionSaysSoInQueryAndBody(t *testing.T) {
	type sent struct {
		call     string
		query    []string
		eviction policyv1.Eviction
	}
	requests := make(chan sent, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got := sent{call: r.Method + " " + r.URL.Path, query: r.URL.Query()["dryRun"]}
		if err := json.NewDecoder(r.Body).Decode(&got.eviction); err != nil {
			t.Error(err)
		}
		requests <- got
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	client := kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}})
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0", UID: "uid"}}

	for dryRun, want := range map[bool][]string{true: {metav1.DryRunAll}, false: nil} {
		if err := Evict(t.Context(), client, pod, dryRun); !apierrors.IsTooManyRequests(err) {
			t.Fatalf("dry run %t: got %v, want the server's refusal", dryRun, err)
		}
		got := <-requests
		options := got.eviction.DeleteOptions
		if got.call != "POST /api/v1/namespaces/shop/pods/db-0/eviction" || *options.Preconditions.UID != pod.UID {
			t.Errorf("dry run %t: sent %s for UID %s", dryRun, got.call, *options.Preconditions.UID)
		}
		if !slices.Equal(got.query, want) || !slices.Equal(options.DryRun, want) {
			t.Errorf("dry run %t: the query has %q and the body %q, want %q in both", dryRun, got.query, options.DryRun, want)
		}
	}
}
