apiVersion: v1
kind: ConfigMap
metadata:
  name: local-path-config
  namespace: local-path-storage
data:
  config.json: |
    storageClassConfigs:
      local-path:
        nodePathMap:
          - node: DEFAULT_PATH_FOR_NON_LISTED_NODES
            paths: [/opt/local-path-provisioner]
      shared-filesystem:
        # Every node must have the same filesystem mounted here.
        sharedFileSystemPath: /mnt/shared/volumes
