# What `export` needs. Whoever may create pods in this namespace can read any node's disk, so guard this account as the controller's.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: local-path-backup
  namespace: local-path-storage
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: local-path-backup
rules:
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list]}
  # By these an export finds a workload's claims, the pods to pause, and how long they may be paused.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: local-path-backup
  namespace: local-path-storage
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: local-path-backup
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: local-path-backup}
subjects:
  - {kind: ServiceAccount, name: local-path-backup, namespace: local-path-storage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: local-path-backup
  namespace: local-path-storage
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: local-path-backup}
subjects:
  - {kind: ServiceAccount, name: local-path-backup, namespace: local-path-storage}
