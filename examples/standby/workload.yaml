apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: standby
  annotations:
    # Keep a copy on another node, and sync it this often.
    local.path.provisioner/standby: 10s
    # Fail over once the node has the out-of-service taint, or is deleted. Without this, only `kubectl local-path failover` does.
    local.path.provisioner/failover: fenced
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 128Mi
---
# A failover deletes the pod on the dead node. The StatefulSet makes the next, which starts on the standby's.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: standby
spec:
  selector:
    matchLabels:
      app: standby
  template:
    metadata:
      labels:
        app: standby
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: busybox:1.37
          command: [sh, -ec, 'while true; do date >>/data/log; sleep 1; done']
          volumeMounts:
            - name: data
              mountPath: /data
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: standby
