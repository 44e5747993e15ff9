apiVersion: v1
kind: ConfigMap
metadata:
  name: local-path-config
  namespace: local-path-storage
data:
  config.json: |
    nodePathMap:
      - node: DEFAULT_PATH_FOR_NON_LISTED_NODES
        paths: [/opt/local-path-provisioner]
    setupCommand: /volume-helper
    teardownCommand: /volume-helper
  helperPod.yaml: |
    apiVersion: v1
    kind: Pod
    metadata:
      name: helper-pod
    spec:
      priorityClassName: system-node-critical
      containers:
        - name: helper-pod
          # Built from the folder program.
          image: volume-helper:dev
          imagePullPolicy: IfNotPresent
