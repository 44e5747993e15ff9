apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: journal
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: journal
  template:
    metadata:
      labels:
        app: journal
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: busybox:1.37
          command: [sh, -ec, 'while true; do date >>/data/log; sleep 60; done']
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: local-path
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 128Mi
