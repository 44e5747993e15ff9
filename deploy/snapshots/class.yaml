apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: local-path
  annotations:
    snapshot.storage.kubernetes.io/is-default-class: "true"
driver: rancher.io/local-path
deletionPolicy: Delete
