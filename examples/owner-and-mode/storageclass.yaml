apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: owner-and-mode
  annotations:
    defaultVolumeType: local
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
parameters:
  userPattern: "{{ .PVC.Annotations.owner }}"
  groupPattern: "2000"
  permPattern: "0750"
