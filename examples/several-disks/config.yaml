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
      fast:
        nodePathMap:
          - node: DEFAULT_PATH_FOR_NON_LISTED_NODES
            paths: [/mnt/ssd/volumes]
      bulk:
        nodePathMap:
          # Of several paths, a volume gets the one with the most space available.
          - nodeSelector: {example.com/disks: many}
            paths: [/mnt/hdd1/volumes, /mnt/hdd2/volumes, /mnt/hdd3/volumes]
          - node: DEFAULT_PATH_FOR_NON_LISTED_NODES
            paths: [/mnt/hdd1/volumes, /mnt/hdd2/volumes]
