apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: owner-and-mode
  annotations:
    owner: "1000"
spec:
  storageClassName: owner-and-mode
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 128Mi
---
apiVersion: v1
kind: Pod
metadata:
  name: owner-and-mode
spec:
  restartPolicy: Never
  securityContext:
    runAsUser: 1000
    runAsGroup: 2000
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -ec, 'date >>/data/log']
      volumeMounts:
        - name: data
          mountPath: /data
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: owner-and-mode
