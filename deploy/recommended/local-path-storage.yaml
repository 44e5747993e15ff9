# Made by deploy/generate from the chart. To change it for good, change the chart.
---
apiVersion: v1
kind: Namespace
metadata:
  name: local-path-storage
  labels:
    # Helper pods mount a directory of their node, which no stricter level allows.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: local-path-provisioner-service-account
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: local-path-config
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
data:
  config.json: |
    {
      "nodePathMap": [
        {
          "node": "DEFAULT_PATH_FOR_NON_LISTED_NODES",
          "paths": [
            "/opt/local-path-provisioner"
          ]
        }
      ]
    }
  helperPod.yaml: |
    apiVersion: v1
    kind: Pod
    metadata:
      name: helper-pod
    spec:
      priorityClassName: system-node-critical
      containers:
        - name: helper-pod
  setup: |
    #!/bin/sh
    set -eu
    has() { command -v "$1" >/dev/null 2>&1; }
    fail() { printf '%s\n' "$1" >&2; exit 1; }

    if has local-path-provisioner; then
      exec local-path-provisioner volume create
    fi

    # Any other image: all that can be counted on is sh and mkdir.
    dir=${VOL_DIR:?}
    base=${VOL_BASE:-${dir%/*}}
    while [ "${#dir}" -gt "${#base}" ]; do
      [ ! -L "$dir" ] || fail "$dir is a symlink"
      dir=${dir%/*}
    done
    owner=${VOL_USER:-}${VOL_GROUP:+:$VOL_GROUP}
    if [ -n "$owner" ] && ! has chown; then
      fail "userPattern and groupPattern need chown, which the helper image lacks"
    fi
    if [ -n "${VOL_PERM:-}" ] && [ -d "$VOL_DIR" ] && ! has chmod; then
      fail "$VOL_DIR exists, so permPattern needs chmod, which the helper image lacks"
    fi
    mkdir -p "${VOL_DIR%/*}/"
    [ -d "$VOL_DIR" ] || mkdir -m "${VOL_PERM:-0777}" "$VOL_DIR"
    if [ -n "$owner" ]; then chown -- "$owner" "$VOL_DIR"; fi
    if has chmod; then chmod -- "${VOL_PERM:-0777}" "$VOL_DIR"; fi
  teardown: |
    #!/bin/sh
    set -eu
    has() { command -v "$1" >/dev/null 2>&1; }
    fail() { printf '%s\n' "$1" >&2; exit 1; }

    if has local-path-provisioner; then
      exec local-path-provisioner volume delete
    fi

    # Any other image: all that can be counted on is sh and rm.
    dir=${VOL_DIR:?}
    base=${VOL_BASE:-${dir%/*}}
    while [ "${#dir}" -gt "${#base}" ]; do
      [ ! -L "$dir" ] || fail "$dir is a symlink; nothing was removed"
      dir=${dir%/*}
    done
    # rm would empty whatever is mounted in the volume. The kernel's list spells a space \040.
    listed=$VOL_DIR
    while [ "${listed#* }" != "$listed" ]; do listed="${listed%% *}\\040${listed#* }"; done
    while read -r _ _ _ _ point _; do
      case $point/ in "$listed"/*) fail "$point is a mount point; unmount it on the node" ;; esac
    done </proc/self/mountinfo
    rm -rf "$VOL_DIR"
    dir=${VOL_DIR%/*}
    while [ "${#dir}" -gt "${#base}" ] && has rmdir && rmdir "$dir" 2>/dev/null; do dir=${dir%/*}; done
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local-path
  labels:
    app: local-path-provisioner
  annotations:
    defaultVolumeType: local
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
allowVolumeExpansion: true
parameters:
  archiveFor: 168h
  onDelete: archive
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: local-path-provisioner-role
  labels:
    app: local-path-provisioner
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
  # For standbys: the pods that a sync pauses or a drain evicts, and those that a failover leaves on the dead node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  # To tell when a node was last heard of.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: local-path-provisioner-bind
  labels:
    app: local-path-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: local-path-provisioner-role
subjects:
  - kind: ServiceAccount
    name: local-path-provisioner-service-account
    namespace: local-path-storage
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: local-path-provisioner-role
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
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
  # To have a drain wait for the switch to a standby.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: local-path-provisioner-bind
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: local-path-provisioner-role
subjects:
  - kind: ServiceAccount
    name: local-path-provisioner-service-account
    namespace: local-path-storage
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: local-path-provisioner
  namespace: local-path-storage
  labels:
    app: local-path-provisioner
spec:
  replicas: 2
  # There may be no further node for an extra replica.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app: local-path-provisioner
  template:
    metadata:
      labels:
        app: local-path-provisioner
    spec:
      serviceAccountName: local-path-provisioner-service-account
      priorityClassName: system-cluster-critical
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app: local-path-provisioner
            topologyKey: kubernetes.io/hostname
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
      containers:
        - name: local-path-provisioner
          image: local-path-provisioner:dev
          imagePullPolicy: IfNotPresent
          command:
            - local-path-provisioner
            - start
            - --configmap-name=local-path-config
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: ALLOW_MOVE
              value: "true"
            - name: HEALTH_PORT
              value: "8080"
            - name: LEADER_ELECT
              value: "true"
            - name: LOG_FORMAT
              value: text
            - name: PROVISIONER_NAME
              value: rancher.io/local-path
            - name: SERVICE_ACCOUNT_NAME
              value: local-path-provisioner-service-account
            - name: SNAPSHOTS
              value: "true"
            - name: STANDBY
              value: "true"
            - name: SURVEY_INTERVAL
              value: 10m
          ports:
            - name: health
              containerPort: 8080
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /health
              port: health
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            failureThreshold: 5
            httpGet:
              path: /ready
              port: health
            periodSeconds: 2
            timeoutSeconds: 5
          startupProbe:
            failureThreshold: 120
            httpGet:
              path: /health
              port: health
            periodSeconds: 1
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: local-path
  labels:
    app: local-path-provisioner
  annotations:
    snapshot.storage.kubernetes.io/is-default-class: "true"
driver: rancher.io/local-path
deletionPolicy: Delete
