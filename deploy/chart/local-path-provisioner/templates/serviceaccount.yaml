{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "local-path.metadata" (list . (include "local-path.serviceAccount" .)) | nindent 2 }}
{{- with include "local-path.pullSecrets" . }}
imagePullSecrets:
  {{- . | nindent 2 }}
{{- end }}
{{- end }}
