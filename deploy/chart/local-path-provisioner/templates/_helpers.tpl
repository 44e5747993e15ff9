{{/*
After `helm upgrade --reuse-values` from another chart, any of our values may be absent.
So nested ones are read as (.Values.a).b, and defaults that matter are repeated in the templates.

.Values.plainManifest is set by deploy/generate alone. It gives objects the names and the selector that
installs from a manifest have, which cannot change in place.
*/}}

{{- define "local-path.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "local-path.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* The full name with a suffix, in 63 characters. Takes (list $ suffix). */}}
{{- define "local-path.suffixed" -}}
{{ include "local-path.fullname" (first .) | trunc (sub 62 (len (last .)) | int) | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "local-path.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "local-path.provisioner" -}}
{{ (.Values.storageClass).provisionerName | default (printf "cluster.local/%s" (include "local-path.fullname" .)) }}
{{- end }}

{{/* The provisioner's second name, which a CSIDriver can have: rancher.io/local-path becomes local-path.rancher.io. */}}
{{- define "local-path.driver" -}}
{{- $name := include "local-path.provisioner" . }}
{{- $driver := ternary (splitList "/" $name | reverse | join ".") (print "capacity." $name) (contains "/" $name) | lower }}
{{- if and (le (len $driver) 63) (regexMatch "^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$" $driver) }}{{ $driver }}
{{- else }}local-path-{{ sha256sum $name | trunc 12 }}.cluster.local
{{- end }}
{{- end }}

{{- define "local-path.configmap" -}}
{{ (.Values.configmap).name | default "local-path-config" }}
{{- end }}

{{- define "local-path.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary (include "local-path.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{- define "local-path.selector" -}}
{{- if .Values.plainManifest -}}
app: local-path-provisioner
{{- else -}}
app.kubernetes.io/name: {{ include "local-path.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
{{- end }}

{{/* commonLabels as text, less the selector's keys, so that no other pod can match the controller's selector. */}}
{{- define "local-path.commonLabels" -}}
{{- range $key, $value := omit (.Values.commonLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
{{ $key | quote }}: {{ include "local-path.text" $value | quote }}
{{- end }}
{{- end }}

{{- define "local-path.labels" -}}
{{- $labels := include "local-path.selector" . | fromYaml }}
{{- if not .Values.plainManifest }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" .Release.Service }}
{{- $_ = set $labels "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_") }}
{{- end }}
{{- merge $labels (include "local-path.commonLabels" . | fromYaml) | toYaml }}
{{- end }}

{{/* Name, namespace and labels of a namespaced object. Takes (list $ name). */}}
{{- define "local-path.metadata" -}}
name: {{ last . | toYaml }}
namespace: {{ include "local-path.namespace" (first .) | toYaml }}
labels:
  {{- include "local-path.labels" (first .) | nindent 2 }}
{{- end }}

{{/* A scalar as text, and null as nothing. Helm reads numbers as floats, and would print a large one as 1e+06. */}}
{{- define "local-path.text" -}}
{{- if kindIs "float64" . }}{{ toJson . }}{{ else if not (kindIs "invalid" .) }}{{ . }}{{ end }}
{{- end }}

{{- define "local-path.registry" -}}
{{ with (.Values.privateRegistry).registryUrl }}{{ trimSuffix "/" . }}/{{ end }}
{{- end }}

{{- define "local-path.image" -}}
{{ include "local-path.registry" . }}{{ .Values.image.repository }}:{{ include "local-path.text" .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Empty unless helpers have an image of their own. */}}
{{- define "local-path.helperImage" -}}
{{- $image := .Values.helperImage | default dict }}
{{- if or $image.repository $image.tag }}
{{- include "local-path.registry" . }}{{ $image.repository | default "busybox" }}{{ with $image.tag }}:{{ include "local-path.text" . }}{{ end }}
{{- end }}
{{- end }}

{{- define "local-path.registrySecret" -}}
{{- if (.Values.defaultSettings).registrySecret }}{{ .Values.defaultSettings.registrySecret }}
{{- else if (.Values.privateRegistry).registryUser }}{{ include "local-path.suffixed" (list . "registry") }}
{{- end }}
{{- end }}

{{- define "local-path.pullSecrets" -}}
{{- $secrets := .Values.imagePullSecrets | default list }}
{{- with include "local-path.registrySecret" . }}{{ $secrets = append $secrets (dict "name" .) }}{{ end }}
{{- with $secrets }}{{ uniq . | toYaml }}{{ end }}
{{- end }}

{{/* The classes to make, as a map from name to the values of storageClass. */}}
{{- define "local-path.classes" -}}
{{- $classes := dict }}
{{- range $name, $config := .Values.storageClassConfigs | default (dict .Values.storageClass.name .Values) }}
{{- $class := ($config).storageClass | default dict }}
{{- if ne (toString $class.create) "false" }}{{ $_ := set $classes $name $class }}{{ end }}
{{- end }}
{{- toJson $classes }}
{{- end }}

{{/* The name of the backup's CronJob, which may have 52 characters, and of its account. */}}
{{- define "local-path.backupName" -}}
{{ include "local-path.fullname" . | trunc 45 | trimSuffix "-" }}-backup
{{- end }}

{{/* Gives the backup's account the ClusterRole and the Role of a name. Takes (list $ name). */}}
{{- define "local-path.backupBindings" -}}
{{- $root := first . }}
{{- $name := last . }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ include "local-path.namespace" $root | toYaml }}
  {{- end }}
  labels:
    {{- include "local-path.labels" $root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "local-path.backupName" $root }}
    namespace: {{ include "local-path.namespace" $root | toYaml }}
{{- end }}
{{- end }}
