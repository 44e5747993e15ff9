replicaCount: 1
image: {repository: local-path-provisioner, tag: dev, pullPolicy: IfNotPresent}
helperImage: {repository: busybox, tag: latest}
privateRegistry: {registryUrl: null}
storageClass: {create: true, name: local-path, defaultVolumeType: hostPath, reclaimPolicy: Delete, volumeBindingMode: WaitForFirstConsumer}
nodePathMap: []
rbac: {create: true}
serviceAccount: {create: true, name: null}
configmap:
  name: local-path-config
  setup: mkdir -p -m 0777 "${VOL_DIR:?}"
  teardown: rm -rf "${VOL_DIR:?}"
