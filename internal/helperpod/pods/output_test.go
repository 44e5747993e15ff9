package pods

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestLogIsReadPastADeadConnectionToTheKubelet(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			http.Error(w, "connection reset by peer", http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, "the result")
	}))
	defer server.Close()
	api := In(kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), "ns")
	if got, err := api.Log(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "helper"}}, &corev1.PodLogOptions{}); err != nil || got != "the result" {
		t.Errorf("read %q, %v", got, err)
	}
}
