package workload

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
)

func TestInstants(t *testing.T) {
	volumeOf := func(name string) volume.Volume {
		v := volume.Volume{Claim: volume.Claim{Namespace: "ns", Name: name}, Node: volume.Node{Name: "n1"}, Shared: name == "shared"}
		if name == "far" {
			v.Node.Name = "n2"
		}
		return v
	}
	for name, c := range map[string]struct {
		claims []string
		pods   []corev1.Pod
		want   string
	}{
		"no claims":                {nil, nil, "[]"},
		"no pods":                  {[]string{"a", "b"}, nil, "[[a] [b]]"},
		"two pods":                 {[]string{"c", "b", "a"}, []corev1.Pod{replica("x", "a", "c"), replica("y", "b")}, "[[c a] [b]]"},
		"a claim between the two":  {[]string{"a", "c"}, []corev1.Pod{replica("x", "a", "b"), replica("y", "b", "c")}, "[[a c]]"},
		"a claim on another node":  {[]string{"a", "far", "b"}, []corev1.Pod{replica("x", "a", "b", "far")}, "[[a b] [far]]"},
		"a shared one ties nobody": {[]string{"a", "shared", "b"}, []corev1.Pod{replica("x", "a", "shared"), replica("y", "b", "shared")}, "[[a] [shared] [b]]"},
	} {
		if got := fmt.Sprint(Instants(c.claims, volumeOf, c.pods)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
