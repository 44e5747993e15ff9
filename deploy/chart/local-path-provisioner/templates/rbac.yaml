{{- if .Values.rbac.create }}
{{- $role := include "local-path.fullname" . }}
{{- $binding := $role }}
{{- if .Values.plainManifest }}
{{- $role = "local-path-provisioner-role" }}
{{- $binding = "local-path-provisioner-bind" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- include "local-path.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
  # Update reschedules a claim.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, update]
  # Finishes an expansion.
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if or .Values.allowMove .Values.standby }}
  # For moves.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [patch]
  # For a move's plan: which claims belong together, and whether their pods can be evicted.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  {{- end }}
  {{- if or .Values.allowPause (.Values.backup).enabled }}
  # For the pods that a clone pauses.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- end }}
  {{- if .Values.snapshots }}
  # For snapshots, and the pods that they pause.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots/status, volumesnapshotcontents/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # For schedules: which claims belong together.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
  {{- end }}
  {{- if .Values.standby }}
  # For standbys: the pods that a sync pauses or a drain evicts, and those that a failover leaves on the dead node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  # To tell when a node was last heard of.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  {{- end }}
  {{- if .Values.watchPods }}
  # For pods with spec.nodeName or several claims.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.capacityScheduling }}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get]
  {{- end }}
  {{- if .Values.allowRecreate }}
  # For onNodeLoss: recreate.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "local-path.metadata" (list . $role) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  # To quote the kubelet on a helper that does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  {{- if .Values.capacityScheduling }}
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list, watch, create, patch, delete]
  {{- end }}
  {{- if .Values.standby }}
  # To have a drain wait for the switch to a standby.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, delete]
  {{- end }}
  {{- if ne (toString .Values.leaderElect) "false" }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $binding }}
  {{- if eq $kind "Role" }}
  namespace: {{ include "local-path.namespace" $ | toYaml }}
  {{- end }}
  labels:
    {{- include "local-path.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ include "local-path.serviceAccount" $ }}
    namespace: {{ include "local-path.namespace" $ | toYaml }}
{{- end }}
{{- end }}
