# With Immediate binding the copy is made at once, and on the source's node, which is quickest; the pod then follows the volume.
# With WaitForFirstConsumer nothing would be copied until the claim has a pod.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: clone
  annotations:
    defaultVolumeType: local
provisioner: rancher.io/local-path
volumeBindingMode: Immediate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: copy
spec:
  storageClassName: clone
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 128Mi
  dataSource:
    kind: PersistentVolumeClaim
    name: original
---
apiVersion: v1
kind: Pod
metadata:
  name: copy
spec:
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -ec, 'cat /data/log']
      volumeMounts:
        - name: data
          mountPath: /data
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: copy
