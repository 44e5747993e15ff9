# The chart's values from which deploy/generate makes the plain manifests.
plainManifest: true
serviceAccount:
  name: local-path-provisioner-service-account
storageClass:
  provisionerName: rancher.io/local-path
  defaultVolumeType: local
resources:
  requests:
    cpu: 10m
    memory: 48Mi
