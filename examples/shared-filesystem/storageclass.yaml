apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: shared-filesystem
  annotations:
    defaultVolumeType: local
provisioner: rancher.io/local-path
volumeBindingMode: Immediate
