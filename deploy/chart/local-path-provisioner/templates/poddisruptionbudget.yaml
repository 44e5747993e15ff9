{{- $budget := .Values.podDisruptionBudget | default dict }}
{{- if $budget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "local-path.metadata" (list . (include "local-path.fullname" .)) | nindent 2 }}
spec:
  {{- with include "local-path.text" $budget.minAvailable }}
  minAvailable: {{ . }}
  {{- else }}
  maxUnavailable: {{ include "local-path.text" $budget.maxUnavailable | default "1" }}
  {{- end }}
  {{- with $budget.unhealthyPodEvictionPolicy }}
  unhealthyPodEvictionPolicy: {{ . }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "local-path.selector" . | nindent 6 }}
{{- end }}
