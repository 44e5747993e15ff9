{{- if .Values.plainManifest }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}
  labels:
    # Helper pods mount a directory of their node, which no stricter level allows.
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
