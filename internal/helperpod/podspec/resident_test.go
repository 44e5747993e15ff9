package podspec_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/kube/kubetest"
)

func TestResidentLeavesToPodsWhatItWouldDoDifferently(t *testing.T) {
	secure := func(security corev1.SecurityContext) func(*corev1.PodSpec) {
		return func(spec *corev1.PodSpec) { spec.Containers[0].SecurityContext = &security }
	}
	for want, edit := range map[string]func(*corev1.PodSpec){
		"<nil>":                   func(*corev1.PodSpec) {},
		"another image, theirs":   func(spec *corev1.PodSpec) { spec.Containers[0].Image = "theirs" },
		"a namespace of the node": func(spec *corev1.PodSpec) { spec.HostNetwork = true },
		"volumes of their own":    func(spec *corev1.PodSpec) { spec.Volumes = []corev1.Volume{{Name: "tools"}} },
		"a deadline":              func(spec *corev1.PodSpec) { spec.ActiveDeadlineSeconds = new(int64(5)) },
		"another user":            secure(corev1.SecurityContext{RunAsUser: new(int64(1000))}),
		"privileges":              secure(corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"CAP_SYS_ADMIN"}}}),
		"drops capabilities":      secure(corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}),
	} {
		version := *kubetest.Version(t, nil)
		version.Template = version.Template.DeepCopy()
		edit(&version.Template.Spec)
		plan := kubetest.Install().PlanResident(&version)
		if got := fmt.Sprint(cmp.Or(plan.Unusable, plan.NoScripts, plan.NoBuiltins)); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
