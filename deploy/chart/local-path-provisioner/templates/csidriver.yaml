{{- if .Values.capacityScheduling }}
# No driver runs. The scheduler heeds CSIStorageCapacity objects only for a provisioner that has this object, which also owns them.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "local-path.driver" . }}
  labels:
    {{- include "local-path.labels" . | nindent 4 }}
spec:
  attachRequired: false
  storageCapacity: true
{{- end }}
