groups:
  - name: local-path-provisioner
    rules:
      - alert: LocalPathProvisioningStuck
        expr: max by (job) (local_path_oldest_unfinished_seconds{job="local-path-provisioner-metrics", action="create"}) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A claim has waited {{ $value | humanizeDuration }} for its volume.
          description: The events of the Pending claim give the cause.
      # The controller never gets a claim whose pod is not scheduled, so this reads kube-state-metrics.
      - alert: LocalPathPodWaitsForClaim
        expr: >-
          max by (namespace, pod, persistentvolumeclaim) (kube_pod_spec_volumes_persistentvolumeclaims_info)
          and on (namespace, pod) kube_pod_status_phase{phase="Pending"} == 1
          and on (namespace, persistentvolumeclaim) kube_persistentvolumeclaim_status_phase{phase="Pending"} == 1
          and on (namespace, persistentvolumeclaim) (
            kube_persistentvolumeclaim_info and on (storageclass) kube_storageclass_info{provisioner=~"rancher.io/local-path"}
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pod {{ $labels.namespace }}/{{ $labels.pod }} has no volume for its claim {{ $labels.persistentvolumeclaim }}.
          description: The events of the pod and of the claim give the cause.
      - alert: LocalPathDeletionStuck
        expr: max by (job) (local_path_oldest_unfinished_seconds{job="local-path-provisioner-metrics", action="delete"}) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A volume has waited {{ $value | humanizeDuration }} to be deleted.
          description: The events of the Released PV give the cause.
      - alert: LocalPathConfigRejected
        expr: min by (job) (local_path_config_valid{job="local-path-provisioner-metrics"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last edit of the configuration was rejected.
          description: The last good version is in force, but a restarted controller would not start. The ConfigMap's events list the problems.
      - alert: LocalPathNoLeader
        expr: absent(local_path_leader{job="local-path-provisioner-metrics"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No controller is at work, or none is scraped.
          description: Volumes in use are not affected, but none is made or deleted.
      - alert: LocalPathVolumeMissing
        expr: max by (namespace, persistentvolumeclaim) (local_path_volume_disk_state{job="local-path-provisioner-metrics", state="Missing"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The data of claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is not on its node.
          description: Its disk may not be mounted, and its pods may be running on an empty directory. The claim's events say what to do.
      - alert: LocalPathDisksAhead
        expr: max by (namespace, persistentvolumeclaim) (local_path_volume_disk_state{job="local-path-provisioner-metrics", state="Outdated"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has a newer copy than the one that its PV names.
          description: "`kubectl local-path copies` lists the copies, and `kubectl local-path promote` adopts one."
      - alert: LocalPathSnapshotScheduleBehind
        expr: max by (namespace, persistentvolumeclaim) (local_path_snapshot_overdue_seconds{job="local-path-provisioner-metrics"}) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A scheduled snapshot of claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has been due for {{ $value | humanizeDuration }}.
          description: "`kubectl local-path snapshots` and the claim's events give the cause. The last good snapshots are kept."
      # The age is +Inf while a claim has no whole standby.
      - alert: LocalPathStandbyStale
        expr: >-
          max by (namespace, persistentvolumeclaim) (
            local_path_standby_age_seconds{job="local-path-provisioner-metrics"} > local_path_standby_max_age_seconds
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The standby of claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is too old, or is not whole.
          description: The claim does not fail over by itself meanwhile. `kubectl local-path volumes` gives the age, and the claim's events the cause.
      # A claim that has never been backed up counts from its creation, and the controller reports this whether or not the job starts.
      - alert: LocalPathBackupOverdue
        expr: max by (namespace, persistentvolumeclaim) (local_path_backup_overdue_seconds{job="local-path-provisioner-metrics"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The backup of claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has been overdue for {{ $value | humanizeDuration }}.
          description: "`kubectl local-path backups` gives the cause of a failure. If it gives none, see whether the CronJob's pods start."
      # The job's second try gets the time to put it right.
      - alert: LocalPathBackupFailed
        expr: max by (namespace, persistentvolumeclaim) (local_path_backup_failed{job="local-path-provisioner-metrics"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The last backup of claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has failed.
          description: "`kubectl local-path backups` gives the cause. The claim's earlier backups are kept."
      - alert: LocalPathBackupDrillFailed
        expr: max by (namespace, persistentvolumeclaim) (local_path_backup_drill_failed{job="local-path-provisioner-metrics"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The backup of claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has not passed its drill.
          description: "`kubectl local-path backups` gives the cause. Until a drill passes, that backup may not restore."
      - alert: LocalPathVolumeNearlyFull
        expr: >-
          max by (namespace, persistentvolumeclaim) (
            local_path_volume_used_bytes{job="local-path-provisioner-metrics"} / local_path_volume_requested_bytes
          ) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} uses {{ $value | humanizePercentage }} of its request.
          description: Raise the claim's request, or remove data.
      - alert: LocalPathDiskNearlyFull
        expr: >-
          min by (node, path) (
            local_path_base_free_bytes{job="local-path-provisioner-metrics"} / local_path_base_total_bytes
          ) <= 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.node }} has {{ $value | humanizePercentage }} free."
          description: "`kubectl local-path disks` shows what fills it."
      # Both trends must agree, so that one large write that has ended does not fire it for hours.
      - alert: LocalPathDiskFullWithinADay
        expr: >-
          max by (node, path) (
            predict_linear(local_path_base_free_bytes{job="local-path-provisioner-metrics"}[6h], 86400) < 0
            and predict_linear(local_path_base_free_bytes{job="local-path-provisioner-metrics"}[1h], 86400) < 0
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.node }} will be full within a day."
          description: "`kubectl local-path disks` shows what fills it."
