package config

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func withTemplate(text string) Files { return Files{Template: File{Name: KeyTemplate, Data: text}} }

func TestHardenedTemplateIsReadAsKubernetesReadsIt(t *testing.T) {
	const text = `
apiVersion: v1
kind: Pod
metadata: {name: mine, labels: {a: b}, annotations: {c: true}, creationTimestamp: null}
spec:
  priorityClassName: high
  imagePullSecrets: [{name: secret}]
  tolerations: [{operator: Exists, tolerationSeconds: 5}]
  securityContext: {runAsUser: 1000, fsGroup: 0, seLinuxOptions: {level: "s0-s0:c0.c1023"}}
  Containers:
  - name: work
    image: busybox
    env: [{name: A, value: 1}]
    resources: {limits: {cpu: 0.5, memory: 64Mi}}
    securityContext: {runAsUser: 0, privileged: false, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}`
	var want corev1.Pod
	if err := yaml.Unmarshal([]byte(text), &want); err != nil {
		t.Fatal(err)
	}
	v := mustBuild(t, withTemplate(text))
	if !reflect.DeepEqual(v.Template, &want) {
		t.Errorf("got %v\nwant %v", v.Template, &want)
	}
	wantLines(t, v.Warnings)
}

func TestNumbersInATemplateAreTextAsWritten(t *testing.T) {
	v := mustBuild(t, withTemplate(`{"spec": {"containers": [{"image": null, "args": [1.10, 0.123456789012, 12345678901234567890, false]}]}}`))
	if c := v.Template.Spec.Containers[0]; c.Image != "" || !reflect.DeepEqual(c.Args, []string{"1.10", "0.123456789012", "12345678901234567890", "false"}) {
		t.Errorf("got image %q, args %q", c.Image, c.Args)
	}
}

func TestTemplateGetsNamesAndWarnsOfMisplacedKeys(t *testing.T) {
	v := mustBuild(t, withTemplate("name: stray\nspec: {toleration: [], containers: [{image: busybox}]}"))
	if v.Template.Name != "helper-pod" || v.Template.Spec.Containers[0].Name != "helper-pod" {
		t.Errorf("got %v", v.Template)
	}
	wantLines(t, v.Warnings, "name: unknown key", "spec.toleration: unknown key, ignored (did you mean tolerations?)")
}

func TestUnsafeTemplateNeedsTheFlag(t *testing.T) {
	specs := map[string]string{"containers: [{name: a}, {name: b}]": "spec.containers:"}
	for field, place := range map[string]string{
		"initContainers: [{name: a}]":               "initContainers",
		"ephemeralContainers: [{name: a}]":          "ephemeralContainers",
		"volumes: [{name: a, hostPath: {path: /}}]": "volumes",
		"hostNetwork: true":                         "hostNetwork",
		"HOSTPID: true":                             "hostPID",
		"hostIPC: true":                             "hostIPC",
		"nodeName: a":                               "nodeName",
		"serviceAccountName: a":                     "serviceAccountName",
		"serviceAccount: a":                         "serviceAccount",
		"securityContext: {runAsUser: 0}":           "securityContext.runAsUser",
		"securityContext: {runAsGroup: 0}":          "securityContext.runAsGroup",
		"securityContext: {sysctls: [{name: a.b}]}": "securityContext.sysctls",
	} {
		specs["containers: [{}], "+field] = "spec." + place + ":"
	}
	for field, place := range map[string]string{
		"volumeMounts: [{name: data, mountPath: /data}]": "volumeMounts",
		"envFrom: [{secretRef: {name: a}}]":              "envFrom",
		"env: [{name: A, valueFrom: {}}, {name: B}]":     "env",
		"lifecycle: {}":                                     "lifecycle",
		"livenessProbe: {httpGet: {port: 80}}":              "livenessProbe",
		"readinessProbe: {}":                                "readinessProbe",
		"startupProbe: {}":                                  "startupProbe",
		"securityContext: {privileged: true}":               "securityContext.privileged",
		"securityContext: {allowPrivilegeEscalation: true}": "securityContext.allowPrivilegeEscalation",
		"securityContext: {capabilities: {add: [CHOWN]}}":   "securityContext.capabilities.add",
	} {
		specs["containers: [{"+field+"}]"] = "spec.containers[0]." + place + ":"
	}
	for spec, place := range specs {
		t.Run(place, func(t *testing.T) {
			files := withTemplate("spec: {" + spec + "}")
			_, err := files.Build(false)
			wantProblems(t, err, place)
			if v, err := files.Build(true); err != nil || len(v.Warnings) > 0 {
				t.Errorf("with the flag: %v, %v", v, err)
			}
		})
	}
}

func TestBrokenTemplateIsRefusedEvenWithTheFlag(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    "helperPod.yaml: is empty",
		"kind: Pod":                           "spec.containers: needs a container",
		"spec: {containers: [null]}":          "spec.containers[0]: is null",
		"kind: Job\nspec: {containers: [{}]}": "kind: must be Pod",
		"metadata: {name: My_Pod}\nspec: {containers: [{}]}":          "metadata.name: ",
		"metadata: {labels: {a: b c}}\nspec: {containers: [{}]}":      "metadata.labels: ",
		"spec: {containers: [{resources: {limits: {memory: 1 GB}}}]}": `spec.containers[0].resources.limits.memory: "1 GB"`,
	} {
		t.Run(want, func(t *testing.T) {
			_, err := withTemplate(text).Build(true)
			wantProblems(t, err, want)
		})
	}
}
