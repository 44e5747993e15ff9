# --- Images

image:
  repository: local-path-provisioner
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# The image that setup and teardown run in. Empty: the controller's own. A tag alone means busybox.
helperImage:
  repository: ""
  tag: ""

# For the controller and its helpers, as a list of {name: SECRET}.
imagePullSecrets: []

privateRegistry:
  # Put before both images.
  registryUrl: ""
  # With a user, the chart makes a pull secret.
  registryUser: ""
  registryPasswd: ""

defaultSettings:
  # That secret's name. Without registryUser, the name of one that exists.
  registrySecret: ""

# --- Where volumes go

# Each entry has a node or a nodeSelector, and paths. No paths means no volumes there.
nodePathMap:
  - node: DEFAULT_PATH_FOR_NON_LISTED_NODES
    paths: [/opt/local-path-provisioner]

# A path that is mounted on every node. Replaces nodePathMap.
sharedFileSystemPath: ""

storageClass:
  create: true
  name: local-path
  # Empty: cluster.local/<full name>. Volumes record it, so never change it on an install that has any.
  provisionerName: ""
  defaultClass: false
  # hostPath or local. Prefer local for a new install.
  defaultVolumeType: hostPath
  reclaimPolicy: Delete
  volumeBindingMode: WaitForFirstConsumer
  allowVolumeExpansion: true
  allowedTopologies: []
  mountOptions: []
  annotations: {}
  # The class's parameters. Kubernetes does not let them change in place: delete the class first.
  # nodePath: /mnt/ssd/volumes
  # pathPattern: "{{ .PVC.Namespace }}/{{ .PVC.Name }}"
  # allowUnsafePathPattern: false
  # userPattern: "1000"
  # groupPattern: "1000"
  # permPattern: "0770"
  # nodeAffinityKey: kubernetes.io/hostname
  # requireBasePath: true
  # enforceSize: true          # needs allowQuotas
  # subvolume: true            # needs btrfs
  # requireRoom: true
  # onDelete: archive
  # archiveFor: 168h
  # onNodeLoss: recreate       # needs allowRecreate
  # allowSingleNodeSharing: true

# Several classes, in place of the three values above; only storageClass.provisionerName still counts.
storageClassConfigs: {}
#  fast:
#    storageClass: {defaultVolumeType: local, requireBasePath: true}
#    nodePathMap:
#      - nodeSelector: {disk: ssd}
#        paths: [/mnt/ssd/volumes]
#  shared:
#    storageClass: {volumeBindingMode: Immediate}
#    sharedFileSystemPath: /mnt/nfs/volumes

# --- Helper pods

configmap:
  name: local-path-config
  # Scripts. Empty: the default ones.
  setup: ""
  teardown: ""
  helperPod:
    name: helper-pod
    # Has no effect: helpers run in the controller's namespace.
    namespaceOverride: ""
    annotations: {}
    tolerations: []
    # Creates and read-only helpers are critical only on a node under pressure, where every helper is.
    priorityClassName: system-node-critical

helperPod:
  resources: {}
  # Of the helper's container, such as seLinuxOptions.
  securityContext: {}

# Programs in the helper image that run in place of the scripts.
setupCommand: ""
teardownCommand: ""
# Null: 120.
cmdTimeoutSeconds: null

# --- Controller. Null leaves a setting at the controller's default.

replicaCount: 1
leaderElect: true
# How long a Node object must stay gone before its volumes are given up, such as 10m.
nodeGoneGrace: null
helpersPerNode: null
# "pod" starts a helper pod for each operation. "resident" keeps one root pod on each node that has work,
# which is much quicker. With a helperImage of your own, scripts still get a pod each.
helperMode: null
# How long a resident helper stays without work, such as 1h. Null: for ever.
helperIdle: null
# How often to measure volumes, such as 30m. Null: never.
surveyInterval: null
# Lets the step that sets a size limit (enforceSize) run with SYS_ADMIN.
allowQuotas: false
# Lets the controller delete claims and pods in every namespace, for onNodeLoss: recreate.
allowRecreate: false
# For `kubectl local-path move` and `evacuate`. Lets the controller list and evict pods in every namespace.
allowMove: false
# Lets a clone or an export freeze the pods of its source for a moment, so that the copy of a busy database is consistent.
# Helpers then mount the node's cgroups, and the controller may list pods in every namespace.
allowPause: false
# Serves VolumeSnapshots and their schedules, and implies allowPause. It needs the VolumeSnapshot CRDs. A rollback also needs allowMove.
snapshots: false
# The default VolumeSnapshotClass, which is made if snapshots is true.
snapshotClass:
  create: true
  # Empty: that of the first StorageClass that the chart makes, or else the release's full name.
  name: ""
  deletionPolicy: Delete
# How many snapshots a claim may have. Null: 64.
snapshotsPerClaim: null
# How long a snapshot waits after another has paused the same claim's pods. Null: 30s.
snapshotPauseGap: null
# Keeps a copy on another node of each claim that has the annotation local.path.provisioner/standby, and fails over to it. It implies allowMove
# and allowPause, lets the controller watch and delete pods in every namespace, and runs at least two replicas on different nodes.
standby: false
# Tells the scheduler each node's available space, for classes that are made from now on. A claim that fits nowhere stays Pending.
capacityScheduling: false
# Makes the volumes of pods that have a spec.nodeName, and finds room for all of a pod's claims at once.
# Lets the controller read pods in every namespace.
watchPods: false
workerThreads: null
provisioningRetryCount: null
deletionRetryCount: null
debug: false
# text or json.
logFormat: text
extraArgs: []
extraEnv: []

health:
  # Whether the pod has probes. The port serves /metrics either way.
  enabled: true
  port: 8080
  # Fields of a probe, laid over the default ones.
  startupProbe: {}
  livenessProbe: {}
  readinessProbe: {}

# runAsNonRoot is left out for user 0, and allowPrivilegeEscalation for a container with privileges.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
hostUsers: true
resources: {}
podAnnotations: {}
nodeSelector: {}
# The controller is needed most when a disk is full, also if the cluster has no other node.
tolerations:
  - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
affinity: {}
# The kubelet evicts any pod that is not critical from a node whose disk is full.
priorityClassName: system-cluster-critical

podDisruptionBudget:
  enabled: false
  # With neither: maxUnavailable 1. With both: minAvailable.
  maxUnavailable: null
  minAvailable: null
  unhealthyPodEvictionPolicy: ""

rbac:
  create: true
serviceAccount:
  create: true
  # Empty: the full name, or "default" if none is created.
  name: ""

# --- Backups

# A CronJob that saves claims with restic. It implies allowPause. docs/reference/backups.md says what its account may do.
backup:
  enabled: false
  schedule: "30 2 * * *"
  # Such as Europe/Berlin. Empty: that of the cluster's controller manager. Needs Kubernetes 1.25.
  timeZone: ""
  # A Secret in the provisioner's namespace, with RESTIC_REPOSITORY, RESTIC_PASSWORD and the credentials of the store.
  secret: local-path-backup
  # This cluster's name in the repository. Give each cluster that shares one its own, and a rebuilt cluster its old one.
  cluster: local-path
  # Which claims are saved, together with the other claims of their pods. Empty: all.
  namespaces: []
  # For the claims' labels, such as "tier=db".
  selector: ""
  # Each volume keeps its last backups, and the first backup of so many hours, days, weeks and months.
  retention: {last: 3, hourly: 0, daily: 7, weekly: 4, monthly: 6}
  # Also stores a copy that a database may not recover from. Otherwise that fails the job.
  allowInconsistent: false
  # The age at which a claim's last backup is overdue, for the metric and the alert.
  maxAge: 36h
  # Restores a new backup into a scratch claim, checks it, and removes it again.
  drill: false
  # How long after a passed drill a claim gets the next. 0: at each run.
  drillInterval: 168h
  # Any image with restic 0.17 or later on its PATH.
  image:
    repository: restic/restic
    tag: 0.18.1
    pullPolicy: IfNotPresent
  activeDeadlineSeconds: 72000
  resources: {}
  # For a repository in a directory, or a CA's certificate.
  extraVolumes: []
  extraVolumeMounts: []
  extraEnv: []
  podAnnotations: {}
  # Laid over the controller's.
  podSecurityContext: {}
  # Empty: the controller's. The job has its tolerations too.
  nodeSelector: {}
  # Null: the controller's, so that it also runs on a node whose disk is full.
  priorityClassName: null

# --- Optional objects

# warn or deny, for pods whose volumes the kubelet would mishandle. Empty: no policy. Needs Kubernetes 1.30.
admissionPolicy: ""

metrics:
  service:
    enabled: false
    annotations: {}
  # These two need the Prometheus Operator. The ServiceMonitor brings the Service with it.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # Publishes kubelet_volume_stats_* for each claim, for stock dashboards and alerts. It needs surveyInterval.
  # With the ServiceMonitor comes a PrometheusRule, with the labels of `alerts`, that keeps the kubelet's series for other drivers' claims.
  volumeStats:
    enabled: false
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# --- Names

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
commonLabels: {}
