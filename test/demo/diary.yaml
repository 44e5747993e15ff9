apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: diary
  annotations: {local.path.provisioner/standby: 2s}
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 128Mi}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: diary}
spec:
  selector: {matchLabels: {app: diary}}
  template:
    metadata: {labels: {app: diary}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000}
      containers:
        - name: main
          image: busybox:stable
          command: [sh, -c, 'while true; do echo "$(date +%T) written on $NODE" >>/data/diary; sleep 1; done']
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: diary}}]
