{{- if and (.Values.backup).enabled (.Values.backup).drill .Values.rbac.create }}
{{- $name := print (include "local-path.backupName" .) "-drill" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "local-path.labels" . | nindent 4 }}
rules:
  # For the PV of a scratch claim.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "local-path.metadata" (list . $name) | nindent 2 }}
rules:
  # For a scratch claim.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, delete]
  # A helper reports a disk's free space in its log.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
{{- include "local-path.backupBindings" (list . $name) }}
{{- end }}
