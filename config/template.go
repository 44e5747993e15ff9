package config

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

const defaultHelperName = "helper-pod"

func parseTemplate(at place, f File, allowUnsafe bool) *corev1.Pod {
	pod := &corev1.Pod{}
	if !(decoder{scalarsAsText: true, maxValues: maxTemplateValues}).file(at, f, pod) {
		return pod
	}
	if pod.Kind != "" && !strings.EqualFold(pod.Kind, "Pod") {
		at.key("kind").problem("must be Pod, not %.80q", pod.Kind)
	}
	checkName(at.key("metadata").key("name"), &pod.Name, validation.IsDNS1123Subdomain)
	if _, err := labels.ValidatedSelectorFromSet(pod.Labels); err != nil {
		at.key("metadata").key("labels").problem("%.400q", err)
	}
	containers := at.key("spec").key("containers")
	if len(pod.Spec.Containers) == 0 {
		containers.problem("needs a container for the scripts to run in")
	} else {
		checkName(containers.index(0).key("name"), &pod.Spec.Containers[0].Name, validation.IsDNS1123Label)
	}
	if !allowUnsafe {
		refuse(at.key("spec"), unsafePodFields(&pod.Spec))
		for i := range pod.Spec.Containers {
			refuse(containers.index(i), unsafeContainerFields(&pod.Spec.Containers[i]))
		}
	}
	return pod
}

func checkName(at place, name *string, faults func(string) []string) {
	if *name == "" {
		*name = defaultHelperName
	}
	if len(faults(*name)) > 0 {
		at.problem("%.80q is not a valid name: use a short one of lower-case letters, digits and dashes", *name)
	}
}

// unsafeField is a field through which whoever edits the ConfigMap could give helpers more than a volume's directory.
type unsafeField struct {
	path, what string
	used       bool
}

func refuse(at place, fields []unsafeField) {
	for _, field := range fields {
		if field.used {
			at.key(field.path).problem("%s is allowed only with --allow-unsafe-helper-pod-template", field.what)
		}
	}
}

func unsafePodFields(spec *corev1.PodSpec) []unsafeField {
	security := spec.SecurityContext
	if security == nil {
		security = &corev1.PodSecurityContext{}
	}
	return []unsafeField{
		{"containers", "more than one container", len(spec.Containers) > 1},
		{"initContainers", "an init container", len(spec.InitContainers) > 0},
		{"ephemeralContainers", "an ephemeral container", len(spec.EphemeralContainers) > 0},
		{"volumes", "a volume", len(spec.Volumes) > 0},
		{"hostNetwork", "a host namespace", spec.HostNetwork},
		{"hostPID", "a host namespace", spec.HostPID},
		{"hostIPC", "a host namespace", spec.HostIPC},
		{"nodeName", "naming a node", spec.NodeName != ""},
		{"serviceAccountName", "naming an account", spec.ServiceAccountName != ""},
		{"serviceAccount", "naming an account", spec.DeprecatedServiceAccount != ""},
		{"securityContext.sysctls", "a sysctl", len(security.Sysctls) > 0},
		{"securityContext.runAsUser", "user 0", is(security.RunAsUser, 0)},
		{"securityContext.runAsGroup", "group 0", is(security.RunAsGroup, 0)},
	}
}

func unsafeContainerFields(c *corev1.Container) []unsafeField {
	security := c.SecurityContext
	if security == nil {
		security = &corev1.SecurityContext{}
	}
	valueFrom := false
	for _, env := range c.Env {
		valueFrom = valueFrom || env.ValueFrom != nil
	}
	return []unsafeField{
		{"volumeMounts", "a volume mount", len(c.VolumeMounts) > 0},
		{"envFrom", "envFrom", len(c.EnvFrom) > 0},
		{"env", "valueFrom", valueFrom},
		{"lifecycle", "a lifecycle hook", c.Lifecycle != nil},
		{"livenessProbe", "a probe", c.LivenessProbe != nil},
		{"readinessProbe", "a probe", c.ReadinessProbe != nil},
		{"startupProbe", "a probe", c.StartupProbe != nil},
		{"securityContext.privileged", "a privileged container", is(security.Privileged, true)},
		{"securityContext.allowPrivilegeEscalation", "privilege escalation", is(security.AllowPrivilegeEscalation, true)},
		{"securityContext.capabilities.add", "an added capability", security.Capabilities != nil && len(security.Capabilities.Add) > 0},
	}
}

func is[T comparable](field *T, value T) bool {
	return field != nil && *field == value
}
