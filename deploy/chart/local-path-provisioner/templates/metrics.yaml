{{- $metrics := .Values.metrics | default dict }}
{{- $name := include "local-path.suffixed" (list . "metrics") }}
{{- $labels := include "local-path.labels" . | fromYaml }}
{{- if and ($metrics.volumeStats).enabled (has (toString .Values.surveyInterval) (list "<nil>" "" "0" "0s")) }}
{{- fail "metrics.volumeStats needs surveyInterval, such as 10m" }}
{{- end }}
{{- range $value, $kind := dict "serviceMonitor" "ServiceMonitor" "alerts" "PrometheusRule" }}
{{- if and (index $metrics $value).enabled (not ($.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" $kind))) }}
{{- /* `helm template` knows no CRD, and must render all the same. It finds no namespace either. */}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- fail (printf "metrics.%s needs the Prometheus Operator, and the cluster lacks its CRD for %s. Install the operator first, or set metrics.%s.enabled=false; with metrics.service.enabled=true any Prometheus can scrape the controller" $value $kind $value) }}
{{- end }}
{{- end }}
{{- end }}
{{- if or ($metrics.service).enabled ($metrics.serviceMonitor).enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "local-path.metadata" (list . $name) | nindent 2 }}
  {{- with ($metrics.service).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "local-path.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ (.Values.health).port | default 8080 }}
      targetPort: health
{{- end }}

{{- if ($metrics.serviceMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ include "local-path.namespace" . | toYaml }}
  labels:
    {{- merge (dict) ($metrics.serviceMonitor.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "local-path.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $metrics.serviceMonitor.interval | default "30s" }}
      # Keeps a volume's own namespace label.
      honorLabels: true
{{- end }}

{{- if ($metrics.alerts).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ include "local-path.namespace" . | toYaml }}
  labels:
    {{- merge (dict) ($metrics.alerts.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  {{- $provisioners := printf "%s|%s" (include "local-path.provisioner" .) (include "local-path.driver" .) }}
  {{- .Files.Get "files/alerts.yaml" | replace "local-path-provisioner-metrics" $name | replace "rancher.io/local-path" $provisioners | trim | nindent 2 }}
{{- end }}

{{- if and ($metrics.volumeStats).enabled ($metrics.serviceMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "local-path.suffixed" (list . "volume-stats") }}
  namespace: {{ include "local-path.namespace" . | toYaml }}
  labels:
    {{- merge (dict) (($metrics.alerts).labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/volume-stats.yaml" | trim | nindent 2 }}
{{- end }}

{{- if ($metrics.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "local-path.suffixed" (list . "dashboard") }}
  namespace: {{ include "local-path.namespace" . | toYaml }}
  labels:
    {{- merge (dict) ($metrics.dashboard.labels | default (dict "grafana_dashboard" "1")) $labels | toYaml | nindent 4 }}
data:
  local-path-provisioner.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
