# Needs ALLOW_QUOTAS=true on the controller, and a base path on XFS or ext4 with project quotas, or on btrfs with quotas.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: size-limit
  annotations:
    defaultVolumeType: local
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  enforceSize: "true"
