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
  setup: |
    #!/bin/sh
    set -eu
    local-path-provisioner volume create
    # Backup tools pass over a directory that holds this file.
    echo "Signature: 8a477f597d28d172789f06886806bc55" >"$VOL_DIR/CACHEDIR.TAG"
  teardown: |
    #!/bin/sh
    set -eu
    local-path-provisioner volume delete
    echo "$(date -u +%FT%TZ) $VOL_DIR" >>"$VOL_BASE/deleted.log"
