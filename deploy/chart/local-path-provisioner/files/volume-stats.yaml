# The relabelling in deploy/monitoring renames the kubelet's series to kubelet_own_volume_stats_*.
# These rules give them their names back for each claim that the provisioner has no figures for, such as another driver's.
groups:
  - name: local-path-volume-stats
    rules:
      - record: kubelet_volume_stats_capacity_bytes
        expr: kubelet_own_volume_stats_capacity_bytes unless on (namespace, persistentvolumeclaim) local_path_volume_used_bytes
      - record: kubelet_volume_stats_used_bytes
        expr: kubelet_own_volume_stats_used_bytes unless on (namespace, persistentvolumeclaim) local_path_volume_used_bytes
      - record: kubelet_volume_stats_available_bytes
        expr: kubelet_own_volume_stats_available_bytes unless on (namespace, persistentvolumeclaim) local_path_volume_used_bytes
      - record: kubelet_volume_stats_inodes
        expr: kubelet_own_volume_stats_inodes unless on (namespace, persistentvolumeclaim) local_path_volume_used_bytes
      - record: kubelet_volume_stats_inodes_used
        expr: kubelet_own_volume_stats_inodes_used unless on (namespace, persistentvolumeclaim) local_path_volume_used_bytes
      - record: kubelet_volume_stats_inodes_free
        expr: kubelet_own_volume_stats_inodes_free unless on (namespace, persistentvolumeclaim) local_path_volume_used_bytes
