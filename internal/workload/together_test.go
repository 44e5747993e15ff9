package workload

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTogether(t *testing.T) {
	scratch := replica("job", "e")
	scratch.Spec.Volumes = append(scratch.Spec.Volumes, corev1.Volume{Name: "tmp", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}})
	elsewhere := replica("other", "a", "z")
	elsewhere.Namespace = "other"
	pods := []corev1.Pod{replica("backup", "c", "d"), replica("web", "b", "c"), replica("db", "a", "b"), scratch, elsewhere}
	for name, c := range map[string]struct {
		from         []string
		ties         func(Use) bool
		others, pods string
	}{
		"a chain of pods":            {[]string{"ns/a"}, EveryUse, "ns/b ns/c ns/d", "backup web db"},
		"a claim that ties nothing":  {[]string{"ns/a"}, func(use Use) bool { return use.Claim != "ns/c" }, "ns/b", "web db"},
		"a claim that no pod uses":   {[]string{"ns/unused"}, EveryUse, "", ""},
		"claims known to go with it": {[]string{"ns/unused", "ns/e"}, EveryUse, "ns/e ns/job-tmp", "job"},
		"without ephemeral volumes":  {[]string{"ns/e"}, func(use Use) bool { return !use.Ephemeral }, "", "job"},
	} {
		group := Together(c.from, pods, c.ties)
		var users []string
		for _, pod := range group.Pods {
			users = append(users, pod.Name)
		}
		if got := strings.Join(group.Besides(c.from[0]), " "); got != c.others || !group.Claims.Has(c.from[0]) {
			t.Errorf("%s: the group is %v, want the claim and %q", name, group.Claims, c.others)
		}
		if got := strings.Join(users, " "); got != c.pods {
			t.Errorf("%s: the pods are %q, want %q", name, got, c.pods)
		}
	}
}
