# Made by deploy/generate from the chart. To change it for good, change the chart.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: local-path-provisioner-backup-drill
  labels:
    app: local-path-provisioner
rules:
  # For the PV of a scratch claim.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: local-path-provisioner-backup-drill
  labels:
    app: local-path-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: local-path-provisioner-backup-drill
subjects:
  - kind: ServiceAccount
    name: local-path-provisioner-backup
    namespace: local-path-storage
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: local-path-provisioner-backup-drill
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
rules:
  # For a scratch claim.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, delete]
  # A helper reports a disk's free space in its log.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: local-path-provisioner-backup-drill
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: local-path-provisioner-backup-drill
subjects:
  - kind: ServiceAccount
    name: local-path-provisioner-backup
    namespace: local-path-storage
