apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: index
spec:
  storageClassName: fast
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 128Mi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: blobs
spec:
  storageClassName: bulk
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 128Mi
---
apiVersion: v1
kind: Pod
metadata:
  name: several-disks
spec:
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -ec, 'date >>/index/log; date >>/blobs/log']
      volumeMounts:
        - name: index
          mountPath: /index
        - name: blobs
          mountPath: /blobs
  volumes:
    - name: index
      persistentVolumeClaim:
        claimName: index
    - name: blobs
      persistentVolumeClaim:
        claimName: blobs
