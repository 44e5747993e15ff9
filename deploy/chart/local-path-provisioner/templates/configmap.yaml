{{- define "local-path.storage" -}}
{{- if .sharedFileSystemPath }}{{ pick . "sharedFileSystemPath" | toJson }}
{{- else }}{{ dict "nodePathMap" (.nodePathMap | default list) | toJson }}
{{- end }}
{{- end }}

{{- define "local-path.config" -}}
{{- $config := include "local-path.storage" (dict "sharedFileSystemPath" .Values.sharedFileSystemPath "nodePathMap" .Values.nodePathMap) | fromJson }}
{{- with .Values.storageClassConfigs }}
{{- $classes := dict }}
{{- range $name, $class := . }}{{ $_ := set $classes $name (include "local-path.storage" ($class | default dict) | fromJson) }}{{ end }}
{{- $config = dict "storageClassConfigs" $classes }}
{{- end }}
{{- range $key := list "cmdTimeoutSeconds" "setupCommand" "teardownCommand" }}
{{- with index $.Values $key }}{{ $_ := set $config $key . }}{{ end }}
{{- end }}
{{- toPrettyJson $config }}
{{- end }}

{{- define "local-path.helperPod" -}}
{{- $pod := (.Values.configmap).helperPod | default dict -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $pod.name | default "helper-pod" | toYaml }}
  {{- with include "local-path.commonLabels" . | trim }}
  labels:
    {{- . | nindent 4 }}
  {{- end }}
  {{- with $pod.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $pod.priorityClassName }}
  priorityClassName: {{ toYaml . }}
  {{- end }}
  {{- with $pod.tolerations }}
  tolerations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: helper-pod
      {{- with include "local-path.helperImage" . }}
      image: {{ quote . }}
      imagePullPolicy: IfNotPresent
      {{- end }}
      {{- with (.Values.helperPod).resources }}
      resources:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with (.Values.helperPod).securityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end -}}

apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "local-path.metadata" (list . (include "local-path.configmap" .)) | nindent 2 }}
data:
  config.json: |
    {{- include "local-path.config" . | nindent 4 }}
  helperPod.yaml: |
    {{- include "local-path.helperPod" . | nindent 4 }}
  {{- range $script := list "setup" "teardown" }}
  {{ $script }}: |
    {{- get ($.Values.configmap | default dict) $script | default ($.Files.Get (print "files/" $script)) | trim | nindent 4 }}
  {{- end }}
