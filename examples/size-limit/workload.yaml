apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: size-limit
spec:
  storageClassName: size-limit
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 16Mi
---
# Succeeds only if it cannot write 32 MiB.
apiVersion: v1
kind: Pod
metadata:
  name: size-limit
spec:
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -ec, 'date >>/data/log; sync /data/log; ! dd if=/dev/urandom of=/data/big bs=1M count=32 conv=fsync']
      volumeMounts:
        - name: data
          mountPath: /data
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: size-limit
