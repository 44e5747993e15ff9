# Values for the chart kube-prometheus-stack, which put the kubelet's series about volumes aside for the provisioner's. See docs/monitoring.md.
kubelet:
  serviceMonitor:
    metricRelabelings:
      - action: replace
        sourceLabels: [__name__]
        regex: kubelet_volume_stats_((capacity|used|available)_bytes|inodes|inodes_used|inodes_free)
        targetLabel: __name__
        replacement: kubelet_own_volume_stats_$1
