package workload

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAPodAndAnAdminNameAWorkloadAlike(t *testing.T) {
	for _, test := range []struct{ kind, owner, typed string }{
		{"StatefulSet", "db", "sts/db"},
		{"StatefulSet", "db", "StatefulSets.apps/db"},
		{"ReplicaSet", "web-5d8f", "deploy/web"},
		{"ReplicaSet", "web-own", "rs/web-own"},
		{"DaemonSet", "logs", "ds/logs"},
		{"Cluster", "pg", "cluster/pg"},
		{"", "", "pods/bare"},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "bare", Labels: map[string]string{"pod-template-hash": "5d8f"}}}
		if test.kind != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: test.kind, Name: test.owner, Controller: new(true)}}
		}
		if got, want := Reference(pod), Canonical(test.typed); got != want {
			t.Errorf("the pod says %s, and the admin %s", got, want)
		}
	}
}
