# Made by deploy/generate from the chart. To change it for good, change the chart.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: local-path-provisioner-backup
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: local-path-provisioner-backup
  labels:
    app: local-path-provisioner
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Patch records a backup.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  # To find the controller's settings, the claims that belong together, and the pods to pause.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: local-path-provisioner-backup
  labels:
    app: local-path-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: local-path-provisioner-backup
subjects:
  - kind: ServiceAccount
    name: local-path-provisioner-backup
    namespace: local-path-storage
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: local-path-provisioner-backup
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
rules:
  # For helper pods. Whoever may create pods here can read any node's disk, so guard this account as the controller's.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: local-path-provisioner-backup
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: local-path-provisioner-backup
subjects:
  - kind: ServiceAccount
    name: local-path-provisioner-backup
    namespace: local-path-storage
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: local-path-provisioner-backup
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 72000
      template:
        metadata:
          # The controller's Service and disruption budget must not select these pods.
          labels:
            app.kubernetes.io/component: backup
            app.kubernetes.io/name: local-path-provisioner-backup
        spec:
          serviceAccountName: local-path-provisioner-backup
          restartPolicy: Never
          # A job that is stopped has its helper pod and its scratch claim to remove.
          terminationGracePeriodSeconds: 120
          securityContext:
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile:
              type: RuntimeDefault
          tolerations:
            - effect: NoSchedule
              key: node.kubernetes.io/disk-pressure
              operator: Exists
            - effect: NoSchedule
              key: node-role.kubernetes.io/control-plane
              operator: Exists
          priorityClassName: system-cluster-critical
          initContainers:
            - name: plugin
              image: local-path-provisioner:dev
              imagePullPolicy: IfNotPresent
              command: [sh, -ec, 'cp "$(command -v local-path-provisioner)" /plugin/']
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop:
                  - ALL
                readOnlyRootFilesystem: true
              volumeMounts:
                - {name: plugin, mountPath: /plugin}
          containers:
            - name: backup
              image: restic/restic:0.18.1
              imagePullPolicy: IfNotPresent
              command: [/plugin/local-path-provisioner, backups, run, "--provisioner-name=$(PROVISIONER_NAME)"]
              terminationMessagePolicy: FallbackToLogsOnError
              envFrom:
                # Without the Secret, the job says so on each claim. A pod that needed it would wait in silence.
                - secretRef: {name: local-path-backup, optional: true}
              env:
                - name: POD_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.name
                - name: POD_UID
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.uid
                - name: BACKUP_DRILL_INTERVAL
                  value: 168h
                - name: BACKUP_KEEP
                  value: daily=7,monthly=6,weekly=4
                - name: BACKUP_KEEP_LAST
                  value: "3"
                - name: PROVISIONER_NAME
                  value: rancher.io/local-path
                - name: RESTIC_CACHE_DIR
                  value: /tmp/cache
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop:
                  - ALL
                readOnlyRootFilesystem: true
              volumeMounts:
                - {name: plugin, mountPath: /plugin, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: plugin, emptyDir: {}}
            - {name: tmp, emptyDir: {}}
