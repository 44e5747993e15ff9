# Helm values that take over from the provisioner that k3s bundles. See docs/migration.md.

# These names differ from k3s's own, so that k3s neither rewrites nor removes our objects.
fullnameOverride: local-path-storage
configmap:
  name: local-path-storage-config

storageClass:
  name: local-path
  provisionerName: rancher.io/local-path
  defaultClass: true
  defaultVolumeType: local
nodePathMap:
  - node: DEFAULT_PATH_FOR_NON_LISTED_NODES
    paths: [/var/lib/rancher/k3s/storage]
priorityClassName: system-node-critical
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}
