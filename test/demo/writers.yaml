apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: one}
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 128Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: writer-one, labels: {role: writer}}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1000}
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, 'echo "written by $HOSTNAME" >/data/greeting']
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: one}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: two}
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 128Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: writer-two, labels: {role: writer}}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1000}
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, 'echo "written by $HOSTNAME" >/data/greeting']
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: two}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: three}
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 128Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: writer-three, labels: {role: writer}}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1000}
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, 'echo "written by $HOSTNAME" >/data/greeting']
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: three}}]
