apiVersion: v1
kind: Pod
metadata: {name: reader, labels: {role: reader}}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1000}
  containers:
    - name: main
      image: busybox:stable
      command: [cat, /data/greeting]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: one}}]
