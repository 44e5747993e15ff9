# A value for every setting of the chart. Each text that starts with "my" must turn up in what the chart makes.
nameOverride: my-name
fullnameOverride: my-full-name
namespaceOverride: my-namespace
commonLabels: {team: my-team, app.kubernetes.io/name: clash}
replicaCount: 3
image: {repository: my-repository, tag: my-tag, pullPolicy: Never}
helperImage: {repository: my-helper-repository, tag: my-helper-tag}
imagePullSecrets: [{name: my-pull-secret}]
defaultSettings: {registrySecret: my-registry-secret}
privateRegistry: {registryUrl: my.example.test, registryUser: user, registryPasswd: 'pa"ss'}
nodePathMap: [{node: my-node, paths: [/my-path]}, {nodeSelector: {disk: my-disk}, paths: []}]
storageClass:
  name: my-class
  provisionerName: my.example.test/provisioner
  defaultClass: true
  defaultVolumeType: local
  reclaimPolicy: Retain
  volumeBindingMode: Immediate
  allowVolumeExpansion: false
  allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [my-zone]}]}]
  mountOptions: [my-option]
  annotations: {note: my-class-note}
  nodePath: /my-node-path
  pathPattern: "my-{{ .PVName }}"
  allowUnsafePathPattern: true
  nodeAffinityKey: my-key
  userPattern: 1000000
  groupPattern: 0
  permPattern: "0770"
  requireBasePath: true
  enforceSize: true
  requireRoom: "true"
  onDelete: archive
  archiveFor: 168h
  onNodeLoss: recreate
  allowSingleNodeSharing: true
configmap:
  name: my-config
  setup: my-setup
  teardown: "my-teardown\r\n\r\n  second line\r\n"
  helperPod:
    name: my-helper
    namespaceOverride: ignored
    annotations: {note: my-helper-note}
    tolerations: [{key: my-helper-taint, operator: Exists}]
    priorityClassName: my-helper-priority
helperPod:
  resources: {limits: {memory: 33Mi}}
  securityContext: {seLinuxOptions: {level: my-level}}
setupCommand: /my-setup-command
teardownCommand: /my-teardown-command
cmdTimeoutSeconds: 77
nodeGoneGrace: 11m
helpersPerNode: 5
helperMode: resident
helperIdle: 13m
surveyInterval: 12m
allowQuotas: true
allowRecreate: true
allowMove: true
allowPause: true
watchPods: true
capacityScheduling: true
workerThreads: 7
provisioningRetryCount: 0
deletionRetryCount: 9
debug: true
logFormat: json
extraArgs: [--my-argument]
extraEnv: [{name: EXTRA, value: my-variable}]
health:
  port: 9090
  startupProbe: {httpGet: {path: /my-startup}}
  livenessProbe: {tcpSocket: {port: my-port}}
  readinessProbe: {periodSeconds: 41}
podAnnotations: {note: my-pod-note}
podSecurityContext: {fsGroup: 42}
securityContext: {runAsUser: 43}
hostUsers: false
resources: {limits: {memory: 44Mi}}
nodeSelector: {pool: my-pool}
tolerations: [{key: my-taint, operator: Exists}]
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: my-topology}]}}
priorityClassName: my-priority
podDisruptionBudget: {enabled: true, minAvailable: 50%, unhealthyPodEvictionPolicy: AlwaysAllow}
serviceAccount: {name: my-account}
admissionPolicy: warn
metrics:
  service: {enabled: true, annotations: {note: my-service-note}}
  serviceMonitor: {enabled: true, interval: 45s, labels: {release: my-monitor}}
  alerts: {enabled: true, labels: {release: my-rules}}
  dashboard: {enabled: true, labels: {folder: my-folder}}
