# What kind's own provisioner has. deploy/generate makes the manifest in this folder from these values.
storageClass:
  name: standard
  defaultClass: true
  defaultVolumeType: hostPath
# /var is a volume of the node's container, and /opt is not.
nodePathMap:
  - node: DEFAULT_PATH_FOR_NON_LISTED_NODES
    paths: [/var/local-path-provisioner]
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}
