//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

const (
	policyListedTwice = "is listed twice in spec.volumes"
	policyLeaksMount  = "under a Bidirectional mount"
)

// applyPolicy installs the policy for the test's own namespaces, and awaits its effect.
func applyPolicy(e *kit.Env, manifest string) {
	e.T.Helper()
	for _, object := range e.Decode(manifest) {
		switch object := object.(type) {
		case *admissionv1.ValidatingAdmissionPolicy:
			object.Name = e.Name
		case *admissionv1.ValidatingAdmissionPolicyBinding:
			object.Name, object.Spec.PolicyName = e.Name, e.Name
			object.Spec.MatchResources = &admissionv1.MatchResources{NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: []string{e.Namespace, e.System}},
			}}}
		}
		e.Apply(object)
	}
	e.Await("the policy to take effect", func() error {
		_, answer := policyVerdict(e, kit.Mount("db", "/again"))
		return kit.Expect(strings.Contains(answer, policyListedTwice), "the answer is %q", answer)
	})
}

// policyVerdict submits, as a dry run, a pod with claim db at /data. It returns the refusal or the warnings.
func policyVerdict(e *kit.Env, options ...kit.PodOption) (admitted bool, answer string) {
	result := e.Client.CoreV1().RESTClient().Post().Namespace(e.Namespace).Resource("pods").Param("dryRun", metav1.DryRunAll).
		Body(e.NewPod("trial", "db", "true", options...)).Do(e.Ctx)
	if err := result.Error(); err != nil {
		return false, err.Error()
	}
	return true, fmt.Sprint(result.Warnings())
}

func bidirectionalWithMessage(path string) kit.PodOption {
	return func(pod *corev1.Pod) {
		container := &pod.Spec.Containers[0]
		container.SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
		container.VolumeMounts[0].MountPropagation = new(corev1.MountPropagationBidirectional)
		container.TerminationMessagePath = path
	}
}

func distinctClaims(count int) kit.PodOption {
	return func(pod *corev1.Pod) {
		for i := range count {
			kit.Mount(fmt.Sprint("claim-", i), fmt.Sprint("/claims/", i))(pod)
		}
	}
}

func TestPolicyDeniesTheTrapsAndNoValidPod(t *testing.T) {
	e := kit.Parallel(t).Needs("ValidatingAdmissionPolicy", "1.30")
	applyPolicy(e, e.Read("deploy/admission-policy.yaml"))
	again := kit.Mount("db", "/again")
	asInit := func(pod *corev1.Pod) {
		pod.Spec.InitContainers, pod.Spec.Containers = pod.Spec.Containers, []corev1.Container{{Name: "later", Image: kit.Busybox}}
	}
	oneEntry := func(pod *corev1.Pod) { pod.Spec.Containers[0].VolumeMounts[1].Name = pod.Spec.Volumes[0].Name }
	emptyDir := func(pod *corev1.Pod) { pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{} }
	for name, c := range map[string]struct {
		options []kit.PodOption
		refusal string
	}{
		"claim listed twice":            {[]kit.PodOption{again}, "claim db " + policyListedTwice},
		"twice in an init container":    {[]kit.PodOption{again, asInit}, policyListedTwice},
		"twice among 200":               {[]kit.PodOption{distinctClaims(200), again}, policyListedTwice},
		"message under the mount":       {[]kit.PodOption{bidirectionalWithMessage("/data/log")}, policyLeaksMount},
		"untidy path, init container":   {[]kit.PodOption{bidirectionalWithMessage("//data/./a/log"), asInit}, policyLeaksMount},
		"one claim":                     {},
		"one entry mounted twice":       {options: []kit.PodOption{again, oneEntry}},
		"message elsewhere":             {options: []kit.PodOption{bidirectionalWithMessage("")}},
		"message beside the mount":      {options: []kit.PodOption{bidirectionalWithMessage("/database/log")}},
		"message that leaves the mount": {options: []kit.PodOption{bidirectionalWithMessage("/data/../log")}},
		"message under a deeper mount":  {options: []kit.PodOption{bidirectionalWithMessage("/data/a/log"), kit.Mount("other", "/data/a")}},
		"message under no claim":        {options: []kit.PodOption{bidirectionalWithMessage("/data/log"), emptyDir, kit.Mount("other", "/other")}},
		"600 claims":                    {options: []kit.PodOption{distinctClaims(600), bidirectionalWithMessage("/log")}},
		"3000 claims":                   {options: []kit.PodOption{distinctClaims(3000)}},
	} {
		if admitted, answer := policyVerdict(e, c.options...); admitted != (c.refusal == "") || !strings.Contains(answer, c.refusal) {
			t.Errorf("%s: admitted %v: %s", name, admitted, answer)
		}
	}
}

func TestPolicyFromTheChartCanOnlyWarn(t *testing.T) {
	e := kit.Parallel(t).Needs("ValidatingAdmissionPolicy", "1.30")
	applyPolicy(e, helmRelease(e, "template", chartDir, "--set", "admissionPolicy=warn", "--show-only", "templates/admission-policy.yaml"))
	if admitted, answer := policyVerdict(e, bidirectionalWithMessage("/data/log")); !admitted || !strings.Contains(answer, policyLeaksMount) {
		t.Errorf("admitted %v: %s", admitted, answer)
	}
}

func TestHelpersPassThePolicyWhateverTheTemplate(t *testing.T) {
	e := kit.Parallel(t).Needs("ValidatingAdmissionPolicy", "1.30")
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "tools"}}
	template := corev1.Pod{Spec: corev1.PodSpec{
		Volumes: []corev1.Volume{{Name: "a", VolumeSource: claim}, {Name: "b", VolumeSource: claim}},
		Containers: []corev1.Container{{
			Name: "helper-pod", TerminationMessagePath: "/a/log", SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			VolumeMounts: []corev1.VolumeMount{
				{Name: "a", MountPath: "/a", MountPropagation: new(corev1.MountPropagationBidirectional)}, {Name: "b", MountPath: "/b"},
			},
		}},
	}}
	e.Install(kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", "true"))
	applyPolicy(e, e.Read("deploy/admission-policy.yaml"))
	e.CreateClaim("tools", kit.On(kit.Node2), func(claim *corev1.PersistentVolumeClaim) { claim.Namespace = e.System })
	e.Kubectl("wait", "--namespace", e.System, "--for=jsonpath={.status.phase}=Bound", "--timeout=3m", "pvc/tools")
	e.Reconfigure(map[string]string{"helperPod.yaml": kit.JSON(template), "setup": `ls /a /b && mkdir "$VOL_DIR"`})
	if pv := e.Provision("db", kit.Node2); !e.Exists(kit.Node2, kit.DirOf(pv)) {
		t.Error("setup did not run")
	}
}
